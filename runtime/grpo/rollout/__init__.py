"""The rollout API: the one coordinator of a run. It never imports torch."""
