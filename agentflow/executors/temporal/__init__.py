"""Runs tasks and checks on other machines, through Temporal and a git remote."""
