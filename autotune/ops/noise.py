"""Random inputs for a model."""

from collections.abc import Iterable, Mapping

import numpy as np

from autotune.ops.dtypes import FP32, find_dtype
from autotune.ops.problem import Array, Precondition
from autotune.ops.shapes import Shape


def noise(
    shapes: Mapping[str, Shape], types: Mapping[str, object], seed: int, rules: Iterable[Precondition]
) -> dict[str, Array]:
    """Normal noise; for an input of whole numbers 0 and 1, which are valid as indices and as a mask.
    Where the model's `rules` admit only one of them, as for a divisor, it is that one."""
    refused = {value for rule in rules for value in (0, 1) if rule.fails(np.array(value))}
    least = -np.inf if refused == {0} else np.inf if refused == {1} else -1
    generator = np.random.default_rng(seed)
    normal = {name: generator.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    for name, x in normal.items():
        dtype = find_dtype(types.get(name, FP32))
        normal[name] = dtype.convert(x if dtype.is_float else x > least)
    return normal
