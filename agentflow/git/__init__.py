"""Git: the repository, the worktrees of its tasks, and what happens to their results."""
