"""ncnn's layers in our operators. Importing a module adds its converters to the table."""

from autotune.models.ncnn.converters import elementwise, movement, norms, products, sequences, windows
from autotune.models.ncnn.converters.table import converts as CONVERTERS

__all__ = ["CONVERTERS", "elementwise", "movement", "norms", "products", "sequences", "windows"]
