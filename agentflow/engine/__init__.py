"""Takes a run from its start to its verdict: the scheduler, tasks, the merge queue and the gate."""
