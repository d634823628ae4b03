"""Frozen models, off the trainer's path: the KL term's reference, and reward models."""
