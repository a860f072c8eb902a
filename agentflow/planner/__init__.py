"""The supervisor: a LangGraph graph in which a model plans, waits for the work, and reviews it."""
