"""Reads TNN's `.tnnproto` text. The weights, which are in a `.tnnmodel`, are not read."""
