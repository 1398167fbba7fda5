"""Compares a result with its float64 reference."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from autotune.ops import Array, format_shape

EPSILON = float(np.finfo(np.float32).eps)
_FLUSHED = float(np.finfo(np.float32).tiny)  # kernels take anything smaller for zero


@dataclass(frozen=True)
class Judgement:
    failure: str = ""
    error: float = 0
    """Relative L2, over the values that are finite on both sides."""
    of_tolerance: float = 0
    """The largest share of its tolerance that one of those values used."""

    def __or__(self, other: "Judgement") -> "Judgement":
        worst = max(self.error, other.error), max(self.of_tolerance, other.of_tolerance)
        return Judgement(self.failure or other.failure, *worst)


def rounding(terms: Any) -> Any:
    """The error of an fp32 sum in any order, as a share of the sum of its terms' magnitudes. It is a random walk."""
    return EPSILON * (4 + np.sqrt(terms))


def compare(found: Any, expected: Array, slack: Any, *places: Array, least_norm: float = 0) -> Judgement:
    """An integer, a NaN or an infinity must be met exactly. Values whose slack is NaN are not judged.

    `places` are the rows and columns of values that come as a list. The error is relative to at least `least_norm`.
    """
    found = np.asarray(found)
    if found.shape != expected.shape:
        return Judgement(f"the result is {format_shape(found.shape)}, not {format_shape(expected.shape)}")
    with np.errstate(all="ignore"):
        gaps = np.abs(found.astype(np.float64) - expected)
        if expected.dtype.kind != "f":  # float64 cannot tell large integers apart
            gaps = np.maximum(gaps, found != expected)
        shares, judged = gaps / (slack + _FLUSHED), ~np.isnan(slack)
        same = (found == expected) | (np.isnan(found) & np.isnan(expected))
        wrong, finite = judged & ~same & ~(shares <= 1), judged & np.isfinite(gaps)
        error = np.linalg.norm(gaps[finite]) / max(float(np.linalg.norm(expected[finite])), least_norm, _FLUSHED)
    figures = float(error), float(shares[finite].max(initial=0))
    if not wrong.any():
        return Judgement("", *figures)
    worst = np.unravel_index(np.where(wrong, np.nan_to_num(shares, nan=np.inf), 0).argmax(), wrong.shape)
    form = ".8g" * (expected.dtype.kind == "f")
    example = f"{found[worst].item():{form}} for {expected[worst].item():{form}}"
    if not wrong.ndim:
        return Judgement(f"the result is {example}", *figures)
    where = ", ".join(str(index) for index in ([axis[worst] for axis in places] or worst))
    return Judgement(f"{wrong.sum()} of {wrong.size} values are wrong, such as {example} at ({where})", *figures)
