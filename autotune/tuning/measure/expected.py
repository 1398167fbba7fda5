"""Random operands for a problem, and what a correct kernel may make of them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from autotune.ops import Array, Problem, Shape, TailOp
from autotune.ops.dtypes import BOOL, FP32, FP64, DType
from autotune.ops.numerics import in_blocks
from autotune.ops.problem import Elementwise

ROUNDING = 2e-6  # sixteen units in the last place of fp32
WIDEST = 16  # of the error factors in a narrow format
_STEPPED = ("round_div", "round", "floor", "ceil", "trunc", "less", "less_equal", "greater", "greater_equal")

Sample = tuple[Mapping[str, Array], Mapping[str, Array]]
"""Inputs, and the outputs that they should give."""


def random_operands(problem: Problem, seed: int = 0) -> list[Array]:
    """Inputs of both signs and no smaller than a quarter, and weights scaled so that results are about 1."""
    generator, operands = np.random.default_rng(seed), []
    for index, (shape, dtype) in enumerate(zip(problem.operands, problem.operand_types, strict=True)):
        values = np.asarray(generator.random(shape, np.float32) * 2.5 - 1.25, np.float32)
        values += np.copysign(np.float32(0.25), values)
        if problem.flops and (index == 1 or index in problem.weights):
            values *= problem.operator.terms(problem) ** -0.5
        operands.append(dtype.convert(values) if dtype.is_float else _random_integers(generator, shape, dtype))
    own = len(problem.own_operands)
    if problem.flops and problem.dtype.is_byte:
        if operands[1].dtype == np.int16:  # bytes less their zero point
            operands[1] = generator.integers(0, 256, operands[1].shape, np.int16) - generator.integers(
                256, dtype=np.int16
            )
        _as_in_a_network(operands[:own])
        if len(operands) > own and operands[own].dtype == np.float32:  # brings the sums into a byte's range
            operands[own] *= 0.04 * problem.operator.terms(problem) ** -0.5
    return [*problem.operator.suited(problem, operands[:own]), *operands[own:]]


def _as_in_a_network(factors: Sequence[Array]) -> None:
    """Draws most of a product's bytes towards their zero point, since a kernel may be quicker on small values. The
    first of each stay as they are, so that the whole range is checked."""
    x, w, *zero = factors
    quantiles = (np.arange(256) + 0.5) / 128 - 1
    laplace = -np.sign(quantiles) * np.log1p(-abs(quantiles))
    for values, table in ((x, 30 * laplace if not zero else 12 * laplace + zero[0].item()), (w, 20 * laplace)):
        if values.dtype.itemsize == 1 and values.size > 1000:
            limits, rest = np.iinfo(values.dtype), values.reshape(-1)[64:]
            rest[:] = np.rint(table).clip(limits.min, limits.max).astype(values.dtype)[rest.view(np.uint8)]


def _random_integers(generator: np.random.Generator, shape: Shape, dtype: DType) -> Array:
    """Half of them small, so that there are ties and zeros, and the others of any size."""
    if dtype.is_byte and math.prod(shape) > 1000:  # a quantised tensor, of which there may be millions
        return generator.integers(0, 256, shape, np.uint8).view(dtype.numpy)
    bits = generator.integers(-(2**63), 2**63, shape, np.int64) >> generator.integers(0, 64, shape)
    values = np.where(generator.random(shape) < 0.5, bits, generator.integers(-2, 4, shape))
    return np.asarray(values > 0 if dtype is BOOL else values).astype(dtype.numpy)


@dataclass(frozen=True)
class Expected:
    """The float64 result, and how far from it each value may lie for a plain sum. Integers have no slack."""

    values: Array
    slack: Array

    @staticmethod
    def of(problem: Problem, operands: list[Array], stored: DType = FP32) -> "Expected":
        """The operands are exact in the type `stored`, and the result is rounded to it."""
        own = len(problem.own_operands)
        wide = [x.astype(dtype.widest) for x, dtype in zip(operands, problem.operand_types, strict=True)]
        is_double = {dtype for dtype in problem.step_types if dtype.is_float} == {FP64}
        stored, kept, unit = (FP64, np.float64, ROUNDING * 2**-29) if is_double else (stored, np.float32, ROUNDING)
        rounding, largest = max(float(stored.limits.eps), 4 * unit), min(float(stored.limits.max), 1e30)
        with np.errstate(all="ignore"):
            core = problem.bare.reference(*wide[:own])
            exact, unsure = (core, False) if problem.is_fp32 else _with_doubts(problem, core, wide)
            if not problem.result_type.is_float:
                return Expected(exact, np.where(unsure, np.float32(np.nan), np.zeros(exact.shape, np.float32)))
            if not all(dtype.is_float for dtype in problem.step_types):
                problem, core = problem.bare, exact.astype(np.float64)
            tail = wide[own:][: len(problem.operands) - own]
            values = (
                in_blocks(lambda *parts: problem.apply_tail(parts[0], parts[1:]), core, *tail) if problem.post else core
            )
            # Rounding errors add up as a random walk.
            growth, rounding = (
                unit * (4 + problem.operator.terms(problem) ** 0.5),
                max(rounding, 1e-4 * bool(problem.arithmetic)),
            )
            least = growth * _typical(core) + (_format_error(problem, wide) if problem.arithmetic else 0)
            typical = _typical(values)

            def slack_of(core: Array, values: Array, unsure: Array, *tail: Array) -> Array:
                slack = _through_tail(problem, core, growth * np.abs(core) + least, values, tail)
                slack += rounding * (np.abs(values) + typical)
                return np.where(np.isfinite(slack) & ~unsure & (np.abs(values) < largest), slack, np.nan)

            slack = in_blocks(slack_of, core, values, unsure, *tail, dtype=kept)
            return Expected(in_blocks(lambda v, s: np.where(np.isnan(s), 0, v), values, slack, dtype=kept), slack)

    def mismatch(self, result: Array, error_factor: float = 1) -> str:
        """Why the result is wrong, or nothing. Values that are infinite, undefined or at a pole are not judged."""
        with np.errstate(all="ignore"):
            if self.values.dtype.kind != "f":
                wrong = np.asarray(result != self.values)
            else:
                wrong = ~(np.abs(result - self.values) <= self.slack * np.float32(error_factor))
        if not wrong.any() or not (wrong := wrong & ~np.isnan(self.slack)).any():
            return ""
        where = tuple(map(int, np.argwhere(wrong)[0])) if wrong.ndim else ()
        return f"wrong values: {wrong.sum()} of them, such as {result[where]!s} for {self.values[where]!s} at {where}"


def _through_tail(problem: Problem, core: Array, error: Array, values: Array, tail: Sequence[Array]) -> Array:
    """The tail may magnify an error, as 1/x does near zero, so it is applied to both ends of the range."""
    if not problem.post:
        return error
    # An error factor multiplies the slack, which a flat part of the tail would otherwise leave at 0.
    factors = (-1, 1, -WIDEST, WIDEST) if problem.arithmetic else (-1, 1)
    changes = (np.abs(problem.apply_tail(core + factor * error, tail) - values) / abs(factor) for factor in factors)
    return reduce(np.maximum, changes)


def _format_error(problem: Problem, operands: Sequence[Array]) -> float:
    """Seven standard deviations of what rounding both factors adds to a sum."""
    x, w, *others = operands
    if problem.op == "preact_conv2d":
        x = np.maximum(x * others[0] + others[1], 0)
    x, w = (values[np.isfinite(values)] for values in (x, w))
    terms, sizes = problem.operator.terms(problem), [np.sqrt(np.mean(values**2)) for values in (x, w)]
    steps = {
        "int16": (sizes[0] * terms**0.5 / 26000, sizes[1] * (terms**0.5 + 2) / 65535),
        "int8": (abs(x).max(initial=0) / 127, abs(w).max(initial=0) / 127),
        "bf16x3": (sizes[0] / 50000, sizes[1] / 50000),
        "bf16": (sizes[0] / 150, sizes[1] / 150),
        "fp16": (sizes[0] / 1200, sizes[1] / 1200),
    }[problem.arithmetic]
    return float(7 * np.hypot(steps[0] * sizes[1], steps[1] * sizes[0]) * (terms / 12) ** 0.5)


def _with_doubts(problem: Problem, core: Array, operands: Sequence[Array]) -> tuple[Array, Array]:
    """The result, and where it may differ since a fraction on the way was all but between two whole numbers."""
    own, unsure = len(problem.own_operands), np.zeros(problem.result, bool)
    links, value, rest = list(problem.post), core, iter(operands[own:])
    types = list(problem.step_types)
    if isinstance(problem.operator, Elementwise):
        parameters = tuple(attribute for _, attribute in problem.attributes)
        links, types = [TailOp(problem.operator, () if own == 2 else None, parameters), *links], [problem.dtype, *types]
        value, rest = operands[0], iter(operands[1:])
    values = problem.history(value)
    for link, before, after in zip(links, types, types[1:], strict=False):
        others = (*link.second(rest, values), *link.parameters)
        result = link.operator.apply_to(before, value, *others)
        if before.is_float and (not after.is_float or link.operator.name in _STEPPED):
            share = float(before.limits.eps) if before.is_narrow_float and value is not operands[0] else 1e-5
            doubt = share * np.abs(value) + (2e-3 if link.operator.name == "saturate" else 1e-5)
            low, high = (link.operator.apply_to(before, value + sign * doubt, *others) for sign in (-1, 1))
            unsure |= low != high
        values.append(value := result.astype(after.widest, copy=False))
    return np.broadcast_to(value, problem.result), unsure


def is_defined(reference: Array) -> Array:
    return np.abs(np.asarray(reference, np.float64)) < 1e30


def relative_error(found: Mapping[str, Array], expected: Mapping[str, Array]) -> float:
    """The largest relative L2 error of any output, over the values that the reference defines."""
    errors = [0.0]
    for name, given in expected.items():
        values = np.asarray(given, np.float64)
        defined = is_defined(values)
        error = np.linalg.norm(found[name][defined] - values[defined]) / (np.linalg.norm(values[defined]) + 1e-30)
        errors.append(float(error) if np.isfinite(error) else math.inf)
    return max(errors)


def _typical(values: Array) -> float:
    sample = np.abs(values.flat[:: values.size // 4096 | 1])
    sample = sample[np.isfinite(sample) & (sample > 0)]
    return float(np.median(sample)) if sample.size else 1.0
