"""TNN's layers in our operators."""

from autotune.models.tnn.converters.table import converts

CONVERTERS = converts.filled(__name__)
