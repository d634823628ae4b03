"""Reads images, and lets them stand in the text of a message."""
