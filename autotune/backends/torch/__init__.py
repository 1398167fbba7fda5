"""Torch as a backend. Importing any module of this package imports torch."""
