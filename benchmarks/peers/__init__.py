"""Trains a workload with another library, in the way that peers.yaml describes."""
