"""What converters pass around: tensors by name, and constants."""

from typing import NamedTuple

import numpy as np

from autotune.ops import Array
from autotune.ops.dims import are_fixed
from autotune.ops.dtypes import FP32, DType

Value = str | Array
"""A tensor of the graph by name, or a constant in its own type, so that integers stay exact. One that
holds open sizes is an array of objects."""


class Span(NamedTuple):
    """A `range` that may have open sizes."""

    start: int
    size: int
    step: int = 1


def holds_sizes(x: Value | None) -> bool:
    return isinstance(x, np.ndarray) and x.dtype == object and not are_fixed(*x.flat)


def held(dtype: DType) -> DType:
    return FP32 if dtype.is_narrow_float else dtype


def is_zero(x: Value) -> bool:
    return not isinstance(x, str) and not x.any()
