"""Sparse operators on a caller's matrices: reading them, analysing their patterns once, and the calls themselves."""
