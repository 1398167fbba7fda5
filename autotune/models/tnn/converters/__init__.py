"""TNN's layers in our operators. Importing a module adds its converters to the table."""

from autotune.models.tnn.converters import elementwise, movement, norms, products, windows
from autotune.models.tnn.converters.table import converts as CONVERTERS

__all__ = ["CONVERTERS", "elementwise", "movement", "norms", "products", "windows"]
