"""Families that call torch. They are plain data: only running one imports torch."""
