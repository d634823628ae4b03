"""Starts stock vLLM, and spares it work for each token. The gate and the worker's extension serve both engines."""
