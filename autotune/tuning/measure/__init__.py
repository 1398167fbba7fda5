"""Compiles, verifies and times candidates, in worker processes that may crash or hang."""
