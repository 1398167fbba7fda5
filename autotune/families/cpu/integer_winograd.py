"""Winograd convolution of bytes, in 16-bit terms, with exact sums."""

from functools import cache
from typing import Any

import numpy as np

from autotune.families.common import toom_cook
from autotune.families.common.cpu_products import step_cycles
from autotune.families.common.dots import OnBytes, in_steps, trait, weight_totals
from autotune.families.common.patches import Patches
from autotune.families.common.products import Product
from autotune.families.constraints import ceil_div
from autotune.families.space import Columns, Config
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem
from autotune.ops.dtypes import INT8, INT32, UINT8

MOST_TAPS = 9  # the transformed weights of a larger window pass 16 bits


def _pack(weights: Array, rows: int, columns: int, width: int, patch: int, dot: str) -> Array:
    """[panel][point][step][width], a panel at a time, since the transform is done in floats."""
    outputs, inputs, kh, kw = weights.shape
    axes = (toom_cook.whole_transforms(*axis).weights for axis in ((rows, kh), (columns, kw)))
    both, packed = (
        np.kron(*axes).astype(np.float32),
        np.empty((ceil_div(outputs, width), rows * columns * width * patch // 2), np.int32),
    )
    for index, panel in enumerate(packed):
        taps = weights[index * width : (index + 1) * width].reshape(-1, kh * kw).astype(np.float32)
        panel[:] = in_steps((both @ taps.T).reshape(len(both), -1, inputs), width, patch, dot)
    return packed


@cache
def _factors(kernel: tuple[int, int], rows: int, columns: int) -> tuple[list[int], int]:
    """Each point's factor modulo 2^32, and the power of two that they leave the sums multiplied by."""
    down, across = toom_cook.whole_transforms(rows, kernel[0]), toom_cook.whole_transforms(columns, kernel[1])
    denominator = down.denominator * across.denominator
    shift = (denominator & -denominator).bit_length() - 1
    inverse = pow(denominator >> shift, -1, 1 << 32)
    return [a * b * inverse % (1 << 32) for a in down.factors for b in across.factors], shift


def _chunks(problem: Problem, rows: int, columns: int) -> int:
    """Into how many runs the input channels go, so that the largest sum of each fits in the bits that are left."""
    product, shift = Product.of(problem), _factors(problem["kernel"], rows, columns)[1]
    largest_pair = 2 * product.taps * 128 * (128 if problem.dtypes[1] is INT8 else 255)
    return int(ceil_div(ceil_div(product.inputs, 2), ((1 << 31 - shift) - 1) // largest_pair))


class IntegerWinograd(OnBytes, Patches):
    example = "conv2d 1x64x28x28 out_channels=64 kernel=3 padding=1 dtype=uint8,int8,uint8"
    terms_in_word = 2

    def applies(self, problem: Problem) -> bool:
        return super().applies(problem) and Product.of(problem).taps <= MOST_TAPS

    def error_factor(self, config: Config) -> float:
        return 1

    def chunks(self, problem: Problem, c: Any) -> Any:
        shapes, places = np.unique(c["ah"] * 16 + c["aw"], return_inverse=True)
        return np.array([_chunks(problem, *divmod(int(shape), 16)) for shape in shapes])[places].reshape(
            np.shape(c["ah"])
        )

    def tile_cycles(self, product: Product, c: Columns) -> Array:
        step = step_cycles(c["mr"], c["nv"]) * trait(c["dot"], "cycles")
        return c["ah"] * c["aw"] * (product.inputs / 2 * step + c["mr"] * c["nv"] + 15)

    def weight_floats(self, problem: Problem, config: Any) -> Any:
        return config["ah"] * config["aw"] * problem["out_channels"] * problem.shapes[0][1] // 2

    def transforms(self, count: int, window: int) -> toom_cook.Transforms:
        return toom_cook.whole_transforms(count, window)

    def weights(self, spec: KernelSpec, width: int) -> None:
        problem, config, weights = spec.problem, spec.config, spec.layer.operands[1]
        points = config["ah"], config["aw"]
        (factors, shift), chunks = _factors(problem["kernel"], *points), _chunks(problem, *points)
        steps = ceil_div(problem.shapes[0][1], 2 * chunks)
        axes = (self.transforms(*axis).input for axis in zip(points, problem["kernel"], strict=True))
        spec.fix(FACTORS=", ".join(f"{factor}u" for factor in factors), SHIFT=shift, CHUNKS=chunks)
        spec.fix(GAIN=np.kron(*axes).sum(), CENTRE=128 * (problem.dtype is UINT8), X_TYPE=problem.dtype.c)
        spec.fix(KEEPS_SUMS=not problem.post, ZERO_POINT="*zero" if spec.less_zero else 0)
        spec.sizes(STEPS=steps)
        spec.pack("w", _pack, weights, *points, width, 2 * steps * chunks, config["dot"], dtype=INT32)
        spec.pack("totals", weight_totals, weights, 1, width, dtype=INT32)
