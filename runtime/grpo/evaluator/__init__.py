"""The role that takes the trainer's place in `grpo eval`."""
