"""Families of OpenCL kernels. Estimates are in cycles of one compute unit."""
