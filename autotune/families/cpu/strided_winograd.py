"""Winograd convolution of windows with a stride, by their phases."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from autotune.families.common import toom_cook
from autotune.families.common.patches import FEWEST_CHANNELS, LONGEST_WINDOW, Window, patch_facts
from autotune.families.common.products import Product, pack_panels
from autotune.families.constraints import ceil_div
from autotune.families.cpu.winograd import Winograd, is_paired, paired_points
from autotune.families.space import Columns, Facts
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem
from autotune.ops.dtypes import FP32

MOST_STACKED = 64  # channels, so that a patch of them stays in the L1 cache


def _is_stacked(problem: Problem) -> bool:
    return bool(problem.shapes[0][1] < FEWEST_CHANNELS)


def _pack(weights: Array, points: tuple[int, int], strides: tuple[int, int], width: int) -> Array:
    outputs, inputs, kh, kw = weights.shape
    both = np.kron(*(toom_cook.by_phase(*axis).weights for axis in zip(points, (kh, kw), strides, strict=True)))
    panels = pack_panels(weights.transpose(2, 3, 1, 0).reshape(-1, outputs), width)
    return both.astype(np.float32) @ panels.reshape(len(panels), kh * kw, inputs * width)


def _pack_paired(weights: Array, points: tuple[int, int], strides: tuple[int, int], vectors: int, lanes: int) -> Array:
    return paired_points(_pack(weights, points, strides, vectors * lanes), vectors, lanes)


def _pack_stacked(weights: Array, points: tuple[int, int], strides: tuple[int, int], width: int) -> Array:
    """Its channels run over (phase of the rows, channel, phase of the columns)."""
    (outputs, inputs, kh, kw), (sh, sw) = weights.shape, strides
    padded = np.pad(weights, ((0, 0), (0, 0), (0, -kh % sh), (0, -kw % sw)))
    phases = padded.reshape(outputs, inputs, -1, sh, ceil_div(kw, sw), sw).transpose(0, 3, 1, 5, 2, 4)
    return _pack(phases.reshape(outputs, -1, *phases.shape[4:]), points, (1, 1), width)


class StridedWinograd(Winograd):
    widens_bytes = False
    example = "conv2d 1x32x28x28 out_channels=64 kernel=3 stride=2 padding=1"

    def applies(self, problem: Problem) -> bool:
        if problem.op != "conv2d" or problem["stride"] == (1, 1) or problem["groups"] > 1:
            return False
        axes = list(zip(problem["kernel"], problem["stride"], strict=True))
        if problem["dilation"] != (1, 1) or not all(taps > stride or taps == stride == 1 for taps, stride in axes):
            return False
        product, windows = self.product(problem), self.windows(problem)
        return (
            min(product.inputs, product.outputs) >= FEWEST_CHANNELS
            and all(window.taps <= LONGEST_WINDOW and window.stride <= 2 for window in windows)
            and (product.inputs <= MOST_STACKED or not _is_stacked(problem))
        )

    def windows(self, problem: Problem) -> tuple[Window, ...]:
        axes = zip(problem["kernel"], problem["stride"], strict=True)
        return tuple(Window(ceil_div(*axis)) if _is_stacked(problem) else Window(*axis) for axis in axes)

    def product(self, problem: Problem) -> Product:
        product = Product.of(problem)
        return (
            replace(product, inputs=product.inputs * math.prod(problem["stride"])) if _is_stacked(problem) else product
        )

    def facts(self, problem: Problem) -> Facts:
        rows, columns = windows = self.windows(problem)
        return {
            **patch_facts(problem, windows),
            "sh": rows.stride,
            "sw": columns.stride,
            "can_pair": self.can_pair(problem),
        }

    def input_cycles(self, problem: Problem, c: Columns) -> Any:
        return super().input_cycles(problem, c) + _is_stacked(problem) * 0.7 * self.product(problem).inputs

    def transforms(self, spec: KernelSpec, axis: str, count: int, window: Window) -> None:
        if window.stride == 1:
            super().transforms(spec, axis, count, window)
            return
        matrices = toom_cook.by_phase(count, window.taps, window.stride)
        spec.macro(f"INPUT_{axis}(out, in)", toom_cook.plain_code(matrices.input))
        spec.macro(f"OUTPUT_{axis}(out, in)", toom_cook.plain_code(matrices.output))

    def weights(self, spec: KernelSpec, width: int) -> None:
        problem, points = spec.problem, (spec.config["ah"], spec.config["aw"])
        if _is_stacked(problem):
            spec.fix(STACKED=problem.shapes[0][1])
        arguments = spec.layer.operands[1], points, problem["stride"]
        if is_paired(spec.config):
            spec.pack("w", _pack_paired, *arguments, spec.config["nv"], spec.config["lanes"])
        else:
            spec.pack("w", _pack_stacked if _is_stacked(problem) else _pack, *arguments, width, dtype=FP32)
