"""The routes of atroposlib 0.4.0, at the edge of the rollout API."""
