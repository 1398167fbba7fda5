"""What references on millions of values need to be quick, and numpy lacks."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

BLOCK = 1 << 14  # values: a few arrays of them fit the L2 cache, and the allocator reuses their memory
_STEPS, _LARGEST, _DEGREE = 512, 28, 6  # of erfc's table: rows for each unit, the first x where it is 0, and terms


def in_blocks(function: Callable[..., Any], *arrays: Any, dtype: Any = np.float64) -> np.ndarray:
    """An elementwise function of arrays that broadcast, with its intermediate values in the cache."""
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    types = [np.asarray(array).dtype for array in arrays]
    with np.nditer([*arrays, None], flags, op_dtypes=[*types, dtype], buffersize=BLOCK) as blocks:
        for *parts, result in blocks:
            result[...] = function(*parts)
        return blocks.operands[-1]


@cache
def _taylor_table() -> np.ndarray:
    """As terms × points. The nth derivative of erfc is (−1)ⁿ · 2/√π · Hₙ₋₁(x) · exp(−x²), with Hermite's H."""
    x = np.arange(-_LARGEST * _STEPS, _LARGEST * _STEPS + 1) / _STEPS
    factors = [(-1) ** n * 2 / math.sqrt(math.pi) / math.factorial(n) for n in range(1, _DEGREE + 1)]
    derivatives = np.polynomial.hermite.hermvander(x, _DEGREE - 1) * factors * np.exp(-x * x)[:, None]
    return np.vstack([list(map(math.erfc, x)), derivatives.T])


def _series(x: np.ndarray, *, from_one: bool) -> np.ndarray:
    """erfc, or with `from_one` erf, from the nearest point of the table."""
    x = x.astype(np.float64).clip(-_LARGEST, _LARGEST)
    nearest, table = np.rint(x * _STEPS), _taylor_table()
    with np.errstate(invalid="ignore"):  # a NaN takes any row, and stays in the step
        rows, step = nearest.astype(np.intp) + _LARGEST * _STEPS, x - nearest / _STEPS
    change = np.zeros_like(x)
    for terms in table[:0:-1]:
        change += terms.take(rows, mode="clip")
        change *= step
    start = table[0].take(rows, mode="clip")
    return 1 - start - change if from_one else start + change


def erfc(x: np.ndarray) -> np.ndarray:
    return in_blocks(lambda part: _series(part, from_one=False), x, dtype=x.dtype)


def erf(x: np.ndarray) -> np.ndarray:
    return in_blocks(lambda part: _series(part, from_one=True), x, dtype=x.dtype)
