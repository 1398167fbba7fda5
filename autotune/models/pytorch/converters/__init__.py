"""Converters by the name of their ATen operator. Importing a module registers its own."""

from autotune.models.pytorch.call import converts as CONVERTERS
from autotune.models.pytorch.converters import elementwise, movement, products, recurrent, reductions, windows

__all__ = ["CONVERTERS", "elementwise", "movement", "products", "recurrent", "reductions", "windows"]
