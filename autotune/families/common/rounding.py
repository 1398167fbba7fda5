"""Weights of fp32 as the terms of a narrow tile (`rounding.h`), with a scale for each output."""

from typing import Any

import numpy as np

from autotune.families.common.dots import DOTS, OnDots
from autotune.families.space import Config
from autotune.ops import Array

HALF_NORM = 240  # whose square leaves fp16 room for the errors of a sum


def largest_norm(dot: str, depth: int, whole: int = 32767) -> float:
    """What a row's norm may be scaled to, so that it is at most `whole` when rounded, however it was summed."""
    return HALF_NORM if DOTS[dot].floats else float((whole - depth**0.5 / 2) / (1.0001 + depth * 2**-24))


def _bf16(values: Array) -> Array:
    bits = values.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)


def _largest_four(rows: Array) -> Array:
    """Of the sums of one sign that the tile `fours` makes in 16 bits: two neighbours, from each of two steps."""
    rows = np.pad(rows, ((0, 0), (0, -rows.shape[1] % 8)))
    signed, sizes = (x[:, ::2] + x[:, 1::2] for x in (rows, abs(rows)))
    signed, sizes = (np.add(*x.reshape(len(rows), -1, 2, 2).transpose(2, 0, 1, 3)) for x in (signed, sizes))
    return (abs(signed) + sizes).max((1, 2)) / 2


def _largest_terms(rows: Array, dot: str) -> Any:
    """What the largest weight of each row becomes. In `rows` it is 1."""
    if DOTS[dot].terms == 2:
        norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))
        return np.minimum(largest_norm(dot, rows.shape[1], 65535) / norms, 127 if dot == "widened" else 32767)
    if dot == "fours":  # 255 × 128 fits in 16 bits, and rounding adds up to 2
        return np.minimum(126 / _largest_four(rows), 127)
    return np.full(len(rows), 127, np.float32)


def rounded(matrices: Array, dot: str, *, splits: bool = False) -> tuple[Array, Array]:
    """(..., depth) as whole numbers or the bits of floats, and what 1 stands for in each row: NaN where a weight is not
    finite. With `splits`, a row goes on with the terms of what the first ones leave out."""
    rows, floats = matrices.reshape(-1, matrices.shape[-1]), DOTS[dot].floats
    with np.errstate(all="ignore"):
        steps = np.maximum(np.maximum(rows.max(1), -rows.min(1)), 2.0**-100)
        is_finite = np.isfinite(steps)
        if floats and dot != "fmla16":  # a power of two, so that weights which came from 16 bits stay as they were
            steps = np.ldexp(np.float32(1), np.frexp(steps)[1] - 4)
        rows = rows / steps[:, None]
        rows[~is_finite] = 0
        if not floats or dot == "fmla16":
            rows *= (largest := _largest_terms(rows, dot))[:, None]
            steps /= largest
    if floats == "bf16":
        terms = np.hstack([first := _bf16(rows), _bf16(rows - first)]) if splits else _bf16(rows)
        terms = terms.view(np.int32) >> 16
    else:
        terms = rows.astype(np.float16).view(np.int16) if floats else np.rint(rows, out=rows)
    return terms.reshape(*matrices.shape[:-1], -1), np.where(is_finite, steps, np.nan).reshape(matrices.shape[:-1])


def by_panel(values: Array, width: int) -> Array:
    """(matrix, output) floats as (matrix, panel, 1, width) words."""
    padded = np.pad(values.astype(np.float32), ((0, 0), (0, -values.shape[1] % width)))
    return padded.view(np.int32).reshape(len(values), -1, 1, width)


class Rounding(OnDots):
    """A family that rounds the factors of a product of floats."""

    def format_of(self, config: Config) -> str:
        dot = DOTS[config["dot"]]
        return "bf16x3" if config.get("splits") else dot.floats or f"int{8 * dot.weight_bytes}"

    def peak_factor(self, config: Config) -> float:
        return super().peak_factor(config) / (3 if config.get("splits") else 1)
