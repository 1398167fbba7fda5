"""Winograd convolution of bytes, in 16-bit terms, with exact sums."""

from functools import cache
from typing import Any

import numpy as np

from autotune.backends.cpu.device import CpuDevice
from autotune.families.common import toom_cook
from autotune.families.common.dots import OnBytes, dot_step_cycles, in_steps, weight_offsets, weight_totals
from autotune.families.common.patches import Patches, Window
from autotune.families.common.products import Product
from autotune.families.constraints import ceil_div
from autotune.families.space import Columns, Config
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem
from autotune.ops.dtypes import INT8, INT32, UINT8

MOST_TAPS = 9  # the transformed weights of a larger window pass 16 bits
LEAN_STEPS = 64  # so that a row of points stays in the L1 cache


def _pack(weights: Array, points: tuple[int, int], width: int, steps: int, chunks: int, dot: str, lean: bool) -> Array:
    """As `integer_winograd.c` reads them. A panel at a time, since the transform is done in floats."""
    outputs, inputs, kh, kw = weights.shape
    if weights.dtype == np.int16:
        weight_offsets(weights, 1, 1)  # refuses any that are too large
    axes = (toom_cook.whole_transforms(*axis).weights for axis in zip(points, (kh, kw), strict=True))
    both = np.eye(kh * kw, dtype=np.float32) if lean else np.kron(*axes).astype(np.float32)
    shape = (chunks, steps, len(both)) if lean else (chunks, len(both), steps)
    packed = np.empty((ceil_div(outputs, width), *shape, 2 * width), weights.dtype if lean else np.int16)
    for index, panel in enumerate(packed):
        taps = weights[index * width : (index + 1) * width].reshape(-1, kh * kw).astype(np.float32)
        words = in_steps((both @ taps.T).reshape(len(both), -1, inputs), width, 2 * steps * chunks, dot)
        panel[:] = np.moveaxis(words.view(np.int16).reshape(len(both), chunks, steps, -1), 0, 2 if lean else 1)
    return packed.ravel().view(np.int32)


@cache
def _factors(kernel: tuple[int, int], rows: int, columns: int) -> tuple[list[int], int]:
    """Each point's factor modulo 2^32, and the power of two that they leave the sums multiplied by."""
    down, across = toom_cook.whole_transforms(rows, kernel[0]), toom_cook.whole_transforms(columns, kernel[1])
    denominator = down.denominator * across.denominator
    shift = (denominator & -denominator).bit_length() - 1
    inverse = pow(denominator >> shift, -1, 1 << 32)
    return [a * b * inverse % (1 << 32) for a in down.factors for b in across.factors], shift


def _chunks(problem: Problem, rows: int, columns: int, lean: int) -> int:
    """Into how many runs the input channels go, so that the largest sum of each fits in the bits that are left."""
    product, shift = Product.of(problem), _factors(problem["kernel"], rows, columns)[1]
    largest_pair = 2 * product.taps * 128 * (128 if problem.dtypes[1] is INT8 else 255)
    steps = ((1 << 31 - shift) - 1) // largest_pair
    return int(ceil_div(ceil_div(product.inputs, 2), min(steps, LEAN_STEPS) if lean else steps))


class IntegerWinograd(OnBytes, Patches):
    example = "conv2d 1x64x28x28 out_channels=64 kernel=3 padding=1 dtype=uint8,int8,uint8"
    terms_in_word = 2

    def applies(self, problem: Problem) -> bool:
        return super().applies(problem) and Product.of(problem).taps <= MOST_TAPS

    def error_factor(self, config: Config) -> float:
        return 1

    def chunks(self, problem: Problem, c: Any) -> Any:
        kinds, places = np.unique(np.stack([c["ah"], c["aw"], c["lean"]]).reshape(3, -1), axis=1, return_inverse=True)
        return np.array([_chunks(problem, *kind) for kind in kinds.T.tolist()])[places].reshape(np.shape(c["ah"]))

    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        """Only `pairs` has been timed beside the direct tiles, so the others keep a margin."""
        return super().estimate(problem, device, c) * np.where(c["dot"] == "pairs", 0.75, 1)

    def own_scratch(self, problem: Problem, config: Config) -> int:
        return int(config["lean"] * config["aw"] * (LEAN_STEPS * config["nv"] * config["lanes"] + 16))

    def panel_cycles(self, problem: Problem, c: Columns) -> Any:
        return c["lean"] * problem.shapes[0][1] / 2 * c["nv"] * c["ah"] * (1.5 * c["aw"] + 3)

    def tile_cycles(self, product: Product, device: CpuDevice, c: Columns) -> Array:
        step = dot_step_cycles(c, c["nv"])
        return c["ah"] * c["aw"] * (product.inputs / 2 * step + c["mr"] * c["nv"] + 15)

    def weight_floats(self, problem: Problem, config: Any) -> Any:
        each = np.where(
            config["lean"], Product.of(problem).taps * problem.dtypes[1].bytes, 2 * config["ah"] * config["aw"]
        )
        return each * problem["out_channels"] * problem.shapes[0][1] // 4

    def transforms(self, spec: KernelSpec, axis: str, count: int, window: Window) -> None:
        matrices = toom_cook.whole_transforms(count, window.taps)
        spec.macro(f"INPUT_{axis}(out, in)", toom_cook.whole_code(matrices.input))
        spec.macro(f"WEIGHTS_{axis}(out, in)", toom_cook.whole_code(matrices.weights))
        spec.macro(f"OUTPUT_{axis}(out, in)", toom_cook.output_code(matrices.output))

    def weights(self, spec: KernelSpec, width: int) -> None:
        problem, config, weights = spec.problem, spec.config, spec.layer.operands[1]
        points, lean = (config["ah"], config["aw"]), config["lean"]
        (factors, shift), chunks = _factors(problem["kernel"], *points), _chunks(problem, *points, lean)
        steps = ceil_div(problem.shapes[0][1], 2 * chunks)
        axes = (toom_cook.whole_transforms(*axis).input for axis in zip(points, problem["kernel"], strict=True))
        spec.fix(FACTORS=", ".join(f"{factor}u" for factor in factors), SHIFT=shift, CHUNKS=chunks)
        spec.fix(GAIN=np.kron(*axes).sum(), CENTRE=128 * (problem.dtype is UINT8), X_TYPE=problem.dtype.c)
        spec.fix(KEEPS_SUMS=not problem.post, ZERO_POINT="*zero" if spec.less_zero else 0, W_TYPE=weights.dtype.c)
        spec.sizes(STEPS=steps)
        spec.pack("w", _pack, weights, points, width, steps, chunks, config["dot"], lean, dtype=INT32)
        spec.pack("totals", weight_totals, weights, 1, width, dtype=INT32)
