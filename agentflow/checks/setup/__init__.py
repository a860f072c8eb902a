"""Installs a worktree's dependencies, and decides which hosts that may reach."""
