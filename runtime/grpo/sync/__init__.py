"""Weight sync. A mode has one file, which holds the end of the trainer and that of the replica."""
