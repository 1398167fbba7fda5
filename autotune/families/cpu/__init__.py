"""Families of C kernels. Estimates are in cycles."""
