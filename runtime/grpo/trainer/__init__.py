"""The trainer role: scored groups in; optimizer steps, weight syncs and outputs out."""
