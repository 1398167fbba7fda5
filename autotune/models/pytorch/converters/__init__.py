"""Converters by the name of their ATen operator."""

from autotune.models.pytorch.call import converts

CONVERTERS = converts.filled(__name__)
