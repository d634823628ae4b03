"""What a workload checks before any weights load: the models' configs, and every prompt."""
