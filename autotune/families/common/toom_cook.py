"""The three matrices of a one-dimensional Winograd convolution, and the code that applies them.

With A points and a window of R, A - R + 1 outputs are  output @ ((weights @ g) * (input @ d)).  The points are 0,
pairs ±p, and infinity, so the rows for a pair share an even and an odd part. An odd count has half of its last pair.
"""

from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from math import gcd, lcm

import numpy as np
from numpy.polynomial import polynomial

from autotune.families.spec import literal
from autotune.ops import Array

# Points on both sides of 1 keep the powers balanced, which more than halves the rounding error of 1 and 2.
_PAIRS = {3: (1,), 4: (1,), 5: (1, 0.5), 6: (0.625, 1.5), 8: (0.5, 1, 2), 10: (0.375, 0.75, 1.25, 2.5)}
_WHOLE_PAIRS = (1, 2, 0.5)  # these give the smallest whole numbers


@dataclass(frozen=True, eq=False)
class Transforms:
    input: Array
    weights: Array
    output: Array


@dataclass(frozen=True, eq=False)
class WholeTransforms(Transforms):
    """Of whole numbers. Each point's product is still to be multiplied by its factor over the denominator."""

    factors: list[int]
    denominator: int


@cache
def transforms(count: int, window: int, pairs: tuple[float, ...] = ()) -> Transforms:
    if count == 1:
        return Transforms(*[np.ones((1, 1))] * 3)
    points = np.array([0, *(sign * point for point in pairs or _PAIRS[count] for sign in (1, -1))][: count - 1], float)
    others = [polynomial.polyfromroots(np.delete(points, index)) for index in range(len(points))]
    scales = np.array([polynomial.polyval(point, other) for point, other in zip(points, others, strict=True)])

    def evaluation(terms: int) -> Array:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    return Transforms(
        input=np.array([*(np.append(other, 0) for other in others), polynomial.polyfromroots(points)]).round(12),
        weights=evaluation(window) / np.append(scales, 1)[:, None],
        output=evaluation(count - window + 1).T,
    )


@cache
def by_phase(count: int, window: int, stride: int) -> Transforms:
    """For a window with a stride: each phase of the input has its own points, and the outputs sum over the phases."""
    outputs = (count - window) // stride + 1
    whole = Transforms(np.zeros((count, count)), np.zeros((count, window)), np.zeros((outputs, count)))
    for phase in range(stride):
        own, taps = slice(phase, None, stride), len(range(phase, window, stride))
        direct = Transforms(np.eye(outputs), np.ones((outputs, 1)), np.eye(outputs))
        part = transforms(outputs + taps - 1, taps) if taps > 1 else direct
        whole.input[own, own], whole.weights[own, own], whole.output[:, own] = part.input, part.weights, part.output
    return whole


@cache
def whole_transforms(count: int, window: int) -> WholeTransforms:
    real = transforms(count, window, _WHOLE_PAIRS[: count // 2 - 1])
    matrices, factors = [], [Fraction(1)] * count
    for matrix in (real.input, real.weights, real.output.T):
        rows = [[Fraction(value).limit_denominator(1 << 16) for value in row] for row in matrix]
        units = [Fraction(gcd(*(x.numerator for x in row)), lcm(*(x.denominator for x in row))) for row in rows]
        if matrix is real.weights:  # so that no row takes a negation
            units = [-unit if row[0] < 0 else unit for row, unit in zip(rows, units, strict=True)]
        matrices.append(np.array([[int(x / unit) for x in row] for row, unit in zip(rows, units, strict=True)]))
        factors = [factor * unit for factor, unit in zip(factors, units, strict=True)]
    denominator = lcm(*(factor.denominator for factor in factors))
    return WholeTransforms(
        matrices[0], matrices[1], matrices[2].T, [int(x * denominator) for x in factors], denominator
    )


def _number(factor: float) -> str:
    return f"({factor})" if isinstance(factor, int) else literal(factor)


def _sum(terms: list[tuple[float, str]]) -> str:
    """Terms with a factor of 1 come first, so that each of the others is one multiply-add."""
    ordered = sorted((term for term in terms if term[0]), key=lambda term: abs(term[0]) != 1)
    return "(" + " + ".join(name if factor == 1 else f"{_number(factor)} * {name}" for factor, name in ordered) + ")"


def _even_and_odd(terms: list[tuple[float, str]], point: float) -> list[tuple[float, str]]:
    """The terms as two sums that are the same for a point and for its negative, so the compiler computes them once."""
    return [(1, _sum(terms[::2])), (point, _sum([(round(factor / point, 9), name) for factor, name in terms[1::2]]))]


def whole_code(matrix: Array) -> str:
    """For the inputs or the weights of `whole_transforms`."""
    lines = []
    for index, row in enumerate(matrix.tolist()):
        terms = [(factor, f"in[{j}]") for j, factor in enumerate(row)]
        if 0 < index < len(matrix) - 1:
            unit = gcd(*row[1::2]) * (1 if row[1] > 0 else -1)
            terms = [(1, _sum(terms[::2])), (unit, _sum([(factor // unit, name) for factor, name in terms[1::2]]))]
        lines.append(f"out[{index}] = {_sum(terms)}")
    return ", ".join(lines)


def plain_code(matrix: Array) -> str:
    sums = (_sum([(factor, f"in[{j}]") for j, factor in enumerate(row)]) for row in matrix.tolist())
    return ", ".join(f"out[{index}] = {terms}" for index, terms in enumerate(sums))


def input_code(matrix: Array) -> str:
    lines = []
    for index, row in enumerate(matrix):
        terms = [(float(factor), f"in[{j}]") for j, factor in enumerate(row)]
        if 0 < index < len(matrix) - 1:
            terms = _even_and_odd(terms, terms[-3][0])
        lines.append(f"out[{index}] = {_sum(terms)}")
    return ", ".join(lines)


def weight_code(matrix: Array) -> tuple[list[float], str]:
    """Each point's constant factor, and the code for the rest: the window's polynomial at that point."""
    factors, lines = [], []
    for index, row in enumerate(matrix):
        factors.append(float(row[np.flatnonzero(row)[0]]))
        terms = [(round(float(value) / factors[-1], 9), f"in[{j}]") for j, value in enumerate(row)]
        if 0 < index < len(matrix) - 1:
            terms = _even_and_odd(terms, terms[1][0])
        lines.append(f"out[{index}] = {_sum(terms)}")
    return factors, ", ".join(lines)


def output_code(matrix: Array) -> str:
    lines, last = [], matrix.shape[1] - 1
    for index, row in enumerate(matrix.tolist()):
        terms = [(row[j], f"(in[{j}] {'+-'[index % 2]} in[{j + 1}])") for j in range(1, last, 2)]
        lines.append(f"out[{index}] = {_sum([*terms, *((row[j], f'in[{j}]') for j in {0, last})])}")
    return ", ".join(lines)
