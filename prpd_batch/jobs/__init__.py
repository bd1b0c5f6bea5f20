"""The use cases. Each is a Python function and a command."""
