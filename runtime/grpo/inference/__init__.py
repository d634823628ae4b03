"""The inference role: vLLM or a small transformers engine, behind the same routes."""
