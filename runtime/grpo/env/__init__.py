"""The env role: data, rewards, and the worker that turns a task into a scored group."""
