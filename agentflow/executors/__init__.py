"""Where tasks and checks run: on this machine, or on remote workers."""
