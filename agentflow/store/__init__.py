"""What a run keeps on disk: its events, its checkpoints and its mail from other processes."""
