# Settings for agentflow in this repository. All are optional: uncomment what you need.
# Keys do not go here: see .env.example. `agentflow validate` checks this file.

protect: []                   # Paths that no task may change, such as [migrations/].
# count: 4                    # Workers at once.
# model: ollama:qwen3:8b      # [PROVIDER:]NAME. By default, NVIDIA's fallback list.
# check: pytest -q            # Must pass before a change merges. By default it is detected.
# setup: pip install -e .     # Installs a worktree's dependencies. By default it is detected.
# max_tokens: 2000000         # A hard budget for each run.

# Roles that the supervisor can give tasks to. `agentflow templates` lists whole teams.
# review: reviewer
# agents:
#   reviewer:
#     description: Reads a change for faults.
#     prompt: Send a change back for wrong behaviour or a missing test, and name the line.
#     tools: [read, grep]
