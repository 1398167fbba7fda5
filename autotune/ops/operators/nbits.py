"""The product of floats and weights of a few bits, which stay packed."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from autotune.ops.attributes import integer
from autotune.ops.dtypes import FP32, UINT8, DType
from autotune.ops.problem import Array, Operator, Problem
from autotune.ops.shapes import Shape

BITS = (2, 4, 8)
_ROWS_AT_ONCE = 1024  # so that temporaries stay small


def unpacked(codes: Array, bits: int) -> Array:
    """Along the last axis, from each byte's low bits up."""
    fields = codes[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (2**bits - 1)
    return fields.reshape(*codes.shape[:-1], -1)


def packed(values: Array, bits: int, length: int, least: int = 0) -> Array:
    """Rows of integers of a byte each, less `least`, with zeros after them up to `length`."""
    fields = 8 // bits
    codes = np.zeros((len(values), length // fields), np.uint8)
    for first, field in product(range(0, len(values), _ROWS_AT_ONCE), range(fields)):
        rows = slice(first, first + _ROWS_AT_ONCE)
        part = values.view(np.uint8)[rows, field::fields] - np.uint8(least % 256)
        codes[rows, : part.shape[1]] |= (part & 2**bits - 1) << field * bits
    return codes


class MatmulNbits(Operator):
    """`x @ w.T` for the shape MxKxN, where w is (code − zero point) · scale, with one of each for a `block` of a row.

    The operands are x, the codes (N, blocks, bytes of a block), the scales (N, blocks), and if `dtype` has a fourth
    type, the zero points (N, blocks). Without those the zero point is 2^(bits − 1).
    """

    attributes = {"bits": integer(4), "block": integer(32)}
    plain = True
    weights = (1, 2, 3)
    example = "1x1024x1024 dtype=fp32,uint8,fp32"

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        self.require(len(shapes) == 1 and len(shapes[0]) == 3, "takes the shape MxKxN")
        self.require(attributes["bits"] in BITS, "takes weights of 2, 4 or 8 bits")
        self.require(attributes["block"] % 16 == 0, "needs a block that is a multiple of 16")
        return shapes

    def given(self, operands: Sequence[Shape]) -> tuple[tuple[Shape, ...], dict[str, Any]]:
        return ((*operands[0], operands[1][0]),), {}

    def check_types(self, dtypes: Sequence[DType]) -> None:
        fits = tuple(dtypes[:3]) == (FP32, UINT8, FP32) and set(dtypes[3:]) <= {UINT8, FP32}
        self.require(fits, "needs dtype=fp32,uint8,fp32, and then uint8 or fp32 if it has zero points")

    def operands(self, problem: Problem) -> tuple[Shape, ...]:
        (rows, depth, outputs), block = problem.shapes[0], problem["block"]
        blocks = outputs, -(-depth // block)
        return (rows, depth), (*blocks, block * problem["bits"] // 8), *[blocks] * (1 + (len(problem.dtypes) == 4))

    def result(self, problem: Problem) -> Shape:
        return problem.shapes[0][::2]

    def terms(self, problem: Problem) -> int:
        return problem.shapes[0][1]

    def flops(self, problem: Problem) -> int:
        rows, depth, outputs = problem.shapes[0]
        return 2 * rows * depth * outputs

    def suited(self, problem: Problem, operands: Sequence[Array]) -> Sequence[Array]:
        (x, codes, scales, *zeros), middle = operands, 2 ** (problem["bits"] - 1)
        return x, codes, scales / middle, *(zero % middle + middle // 2 for zero in zeros)

    def reference(self, problem: Problem, *operands: Array) -> Array:
        (x, *weights), bits = operands, problem["bits"]
        parts = []
        for first in range(0, problem.result[1], _ROWS_AT_ONCE):
            codes, scales, *zeros = (values[first : first + _ROWS_AT_ONCE] for values in weights)
            zero = zeros[0][..., None] if zeros else 2 ** (bits - 1)
            steps = unpacked(codes.astype(np.uint8, copy=False), bits).astype(x.dtype) - zero
            parts.append(x @ (steps * scales[..., None]).reshape(len(codes), -1)[:, : x.shape[1]].T)
        return np.concatenate(parts, 1)
