"""Choosing and running: the picker, the planner and the session. Nothing here searches."""
