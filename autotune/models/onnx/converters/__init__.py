"""A converter for each ONNX operator that ours can express. Importing a module registers its converters."""

from autotune.models.onnx.call import CONVERTERS
from autotune.models.onnx.converters import elementwise, movement, products, reductions, resize, values, windows

__all__ = ["CONVERTERS", "elementwise", "movement", "products", "reductions", "resize", "values", "windows"]
