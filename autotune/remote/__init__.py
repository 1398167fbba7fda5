"""Boards and phones that have no Python, through `ssh` or `adb` and a small native runner."""
