"""Names the refs that keep a run's work once no branch holds it."""

import re

# It is one level down, or git would take refs/agentflow/RUN for the branch agentflow/RUN.
SAVED = "refs/agentflow/saved/"


def saved_ref(name: str, commit: str = "") -> str:
    """The ref for a branch after `clean`, or for one commit of it. `agentflow/` is optional."""
    return SAVED + re.sub("^agentflow[/-]", "", name) + (commit and f"-at-{commit[:10]}")
