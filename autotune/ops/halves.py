"""fp16 values among fp32 ones. Memory is counted in floats, so two halves make a word."""

import numpy as np

from autotune.ops.problem import Array

LARGEST_HALF = 65504
HALF_ROUNDING = 2**-11


def rounded(values: Array) -> Array:
    with np.errstate(over="ignore"):
        return values.astype(np.float16).astype(np.float32)


def as_words(values: Array) -> Array:
    halves = np.zeros(values.size + values.size % 2, np.float16)
    with np.errstate(over="ignore", invalid="ignore"):
        halves[: values.size] = values.ravel()
    return halves.view(np.float32)
