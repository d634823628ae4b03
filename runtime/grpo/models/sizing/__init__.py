"""Estimates what a run needs from a model's config and file headers, without torch."""
