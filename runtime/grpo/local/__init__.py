"""The launcher that starts a plan as processes on this machine."""
