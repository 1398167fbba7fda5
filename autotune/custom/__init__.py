"""The user's own operators and families: from a kernel file, or from Python functions."""
