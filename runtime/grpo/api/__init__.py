"""The Python API, which the commands call. Each part imports what it needs when it runs, so that it starts fast."""
