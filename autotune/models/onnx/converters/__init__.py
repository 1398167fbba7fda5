"""A converter for each ONNX operator that ours can express. Importing a module registers its converters."""

from autotune.models.onnx.call import converts as CONVERTERS
from autotune.models.onnx.converters import (
    elementwise,
    indexing,
    logic,
    movement,
    products,
    recurrent,
    reductions,
    resize,
    values,
    windows,
)

__all__ = [
    "CONVERTERS",
    "elementwise",
    "indexing",
    "logic",
    "movement",
    "products",
    "recurrent",
    "reductions",
    "resize",
    "values",
    "windows",
]
