"""AgentOrk workflows, as flows that run in place."""
