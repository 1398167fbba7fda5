"""Random inputs for a model."""

from collections.abc import Mapping

import numpy as np

from autotune.ops.problem import Array
from autotune.ops.shapes import Shape


def noise(shapes: Mapping[str, Shape], types: Mapping[str, str], seed: int) -> dict[str, Array]:
    """Normal noise; for an input of whole numbers 0 and 1, which are valid as indices and as a mask."""
    generator = np.random.default_rng(seed)
    normal = {name: generator.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    whole = {name for name, kind in types.items() if np.dtype(kind).kind != "f"}
    return {name: np.asarray(x > -1, np.float32) if name in whole else x for name, x in normal.items()}
