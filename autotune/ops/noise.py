"""Random inputs for a model."""

from collections.abc import Mapping

import numpy as np

from autotune.ops.dtypes import FP32, find_dtype
from autotune.ops.problem import Array
from autotune.ops.shapes import Shape


def noise(shapes: Mapping[str, Shape], types: Mapping[str, object], seed: int) -> dict[str, Array]:
    """Normal noise; for an input of whole numbers 0 and 1, which are valid as indices and as a mask."""
    generator = np.random.default_rng(seed)
    normal = {name: generator.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    for name, x in normal.items():
        dtype = find_dtype(types.get(name, FP32))
        normal[name] = dtype.convert(x if dtype.is_float else x > -1)
    return normal
