"""Stores each weight once and narrow, with a recipe for each form in which a kernel reads it."""
