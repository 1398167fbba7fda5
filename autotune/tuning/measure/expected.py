"""Random operands for a problem, and what a correct kernel may make of them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from autotune.ops import Array, Problem
from autotune.ops.halves import HALF_ROUNDING, LARGEST_HALF

ROUNDING = 2e-6  # sixteen units in the last place of fp32

Sample = tuple[Mapping[str, Array], Mapping[str, Array]]
"""Inputs, and the outputs that they should give."""


def random_operands(problem: Problem, seed: int = 0) -> list[Array]:
    """Inputs of both signs and no smaller than a quarter, and weights scaled so that results are about 1."""
    generator, operands = np.random.default_rng(seed), []
    for index, shape in enumerate(problem.operands):
        values = np.asarray(generator.random(shape, np.float32) * 2.5 - 1.25, np.float32)
        values += np.copysign(np.float32(0.25), values)
        if problem.flops and (index == 1 or index in problem.weights):
            values *= problem.operator.terms(problem) ** -0.5
        operands.append(values)
    own = len(problem.own_operands)
    return [*problem.operator.suited(problem, operands[:own]), *operands[own:]]


@dataclass(frozen=True)
class Expected:
    """The float64 result, and how far from it each fp32 value may lie for a plain sum."""

    values: Array
    slack: Array

    @staticmethod
    def of(problem: Problem, operands: list[Array], halves: bool = False) -> "Expected":
        """With `halves`, the operands are exact in fp16, and the result is rounded to it."""
        own = len(problem.own_operands)
        wide = [operand.astype(np.float64) for operand in operands]
        with np.errstate(all="ignore"):
            core = problem.bare.reference(*wide[:own])
            # Rounding errors add up as a random walk. The tail may then magnify them, as 1/x does near zero, so it
            # is applied to both ends of the range.
            error = ROUNDING * (4 + problem.operator.terms(problem) ** 0.5) * (np.abs(core) + _typical(core))
            values, low, high = (problem.apply_tail(core + shift, wide[own:]) for shift in (0, -error, error))
            slack = np.maximum(np.abs(low - values), np.abs(high - values))
            slack += (2 * HALF_ROUNDING if halves else 4 * ROUNDING) * (np.abs(values) + _typical(values))
            judged = np.isfinite(slack) & (np.abs(values) < (LARGEST_HALF if halves else 1e30))
            return Expected(
                np.where(judged, values, 0).astype(np.float32), np.where(judged, slack, np.nan).astype(np.float32)
            )

    def mismatch(self, result: Array, error_factor: float = 1) -> str:
        """Why the result is wrong, or nothing. Values that are infinite, undefined or at a pole are not judged."""
        with np.errstate(all="ignore"):
            wrong = ~(np.abs(result - self.values) <= self.slack * np.float32(error_factor))
        if not wrong.any() or not (wrong := wrong & ~np.isnan(self.slack)).any():
            return ""
        where = tuple(map(int, np.argwhere(wrong)[0])) if wrong.ndim else ()
        return (
            f"wrong values: {wrong.sum()} of them, such as {result[where]:.6g} for {self.values[where]:.6g} at {where}"
        )


def relative_error(found: Mapping[str, Array], expected: Mapping[str, Array]) -> float:
    """The largest relative L2 error of any output, over the values that the reference defines."""
    errors = [0.0]
    for name, values in expected.items():
        defined = np.abs(values) < 1e30
        error = np.linalg.norm(found[name][defined] - values[defined]) / (np.linalg.norm(values[defined]) + 1e-30)
        errors.append(float(error) if np.isfinite(error) else math.inf)
    return max(errors)


def _typical(values: Array) -> float:
    sample = np.abs(values.ravel()[:: values.size // 4096 | 1])
    sample = sample[np.isfinite(sample) & (sample > 0)]
    return float(np.median(sample)) if sample.size else 1.0
