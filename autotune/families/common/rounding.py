"""Weights of fp32 as the terms of a narrow tile (`rounding.h`), with a scale for each output."""

from typing import Any

import numpy as np

from autotune.families.common.dots import DOTS, OnDots
from autotune.families.space import Config
from autotune.ops import Array


def largest_norm(norm: int, depth: int) -> float:
    """What a row's norm may be scaled to, so that it is at most `norm` when rounded, however it was summed."""
    return float((norm - depth**0.5 / 2) / (1.0001 + depth * 2**-24))


def _largest_four(rows: Array) -> Array:
    """Of the sums of one sign that the tile `fours` makes in 16 bits: two neighbours, from each of two steps."""
    rows = np.pad(rows, ((0, 0), (0, -rows.shape[1] % 8)))
    signed, sizes = (x[:, ::2] + x[:, 1::2] for x in (rows, abs(rows)))
    signed, sizes = (np.add(*x.reshape(len(rows), -1, 2, 2).transpose(2, 0, 1, 3)) for x in (signed, sizes))
    return (abs(signed) + sizes).max((1, 2)) / 2


def rounded(matrices: Array, dot: str) -> tuple[Array, Array]:
    """(..., depth) as whole numbers, and what 1 stands for in each row. That is not finite where a weight is not."""
    rows = matrices.reshape(-1, depth := matrices.shape[-1])
    with np.errstate(all="ignore"):
        largest = np.maximum(rows.max(1), -rows.min(1))
        rows = rows / np.maximum(largest, np.finfo(np.float32).tiny)[:, None]
        rows[~np.isfinite(largest)] = 0
        levels: Any = np.full_like(largest, 127)
        if DOTS[dot].terms == 2:
            levels = np.minimum(largest_norm(65535, depth) / np.sqrt(np.einsum("ij,ij->i", rows, rows)), 32767)
        elif dot == "fours":  # 255 × 128 fits, and rounding adds up to 2
            levels = np.minimum(126 / _largest_four(rows), 127)
        rows *= levels[:, None]
        steps = np.where(np.isfinite(largest), largest / levels, np.nan).astype(np.float32)
    return np.rint(rows, out=rows).reshape(matrices.shape), steps.reshape(matrices.shape[:-1])


def by_panel(values: Array, width: int) -> Array:
    """(matrix, output) floats as (matrix, panel, 1, width) words."""
    padded = np.pad(values.astype(np.float32), ((0, 0), (0, -values.shape[1] % width)))
    return padded.view(np.int32).reshape(len(values), -1, 1, width)


class Rounding(OnDots):
    """A family that rounds the factors of a product of floats. A wider format than a problem's serves it too."""

    formats: tuple[str, ...] = ("int16", "int8")

    def format_of(self, config: Config) -> str:
        return "int8" if DOTS[config["dot"]].terms == 4 else "int16"
