"""Trained weights on disk: checkpoints, adapters and models, and how one becomes another."""
