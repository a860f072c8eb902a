"""Does one task: its worktree, shell and checkpoints, and the turns that its agents take."""
