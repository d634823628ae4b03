"""The HTTP server and client behind every role, with their limits and retries."""
