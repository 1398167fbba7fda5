"""Reads TFLite (LiteRT) files."""
