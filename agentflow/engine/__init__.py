"""Runs a plan: planning, scheduling, the merge queue and the verdict."""
