"""What a run keeps on disk: its events, its checkpoints and the commands sent to it."""
