"""Train a language model with GRPO from one file."""
