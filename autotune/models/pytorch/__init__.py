"""Reads PyTorch modules, exported programs and `.pt2` files. Importing any module of this package imports torch."""
