"""The HTTP APIs through which a user's program calls the model, with a file for each API."""
