"""The ways to enforce a sandbox's policy, one file for each."""
