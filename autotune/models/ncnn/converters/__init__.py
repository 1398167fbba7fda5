"""ncnn's layers in our operators."""

from autotune.models.ncnn.converters.table import converts

CONVERTERS = converts.filled(__name__)
