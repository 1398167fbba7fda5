"""fp16's range and rounding."""

import numpy as np

from autotune.ops.problem import Array

LARGEST_HALF = 65504
HALF_ROUNDING = 2**-11


def rounded(values: Array) -> Array:
    with np.errstate(over="ignore"):
        return values.astype(np.float16).astype(np.float32)
