"""Holds all that differs between the families of models that see images."""
