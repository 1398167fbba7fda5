"""Image operators whose items are one pixel's vector of channels."""

import math
from dataclasses import replace

import numpy as np

from autotune.families.common.items import Frame, Items
from autotune.families.spec import KernelSpec
from autotune.graph.layers import Layer
from autotune.ops import Array, Problem
from autotune.ops.dims import FixedSizeError, are_fixed
from autotune.ops.operators.resize import resize_taps, tap_count

PIXELS, CHANNELS = (0, 2, 3), (1,)


def pixel_count(problem: Problem) -> int:
    return math.prod(problem.result[axis] for axis in PIXELS)


def of_one_image(problem: Problem) -> Problem:
    """For a table, which is the same whatever the batch."""
    batch, *rest = problem.shapes[0]
    return problem.bare if are_fixed(batch) else replace(problem.bare, shapes=((1, *rest),))


class InterleaveItems(Items):
    operators: tuple[str, ...] = ("interleave",)
    widens_bytes = True

    def frame(self, layer: Layer, along: str) -> Frame:
        return Frame(PIXELS, CHANNELS, pixel_count(layer.problem), layer.problem.shapes[0][1], 5)

    def operands(self, spec: KernelSpec, frame: Frame) -> None:
        for name, view in zip("xz", spec.layer.operands, strict=False):
            spec.read(name, view, PIXELS, CHANNELS)
        spec.write(PIXELS, CHANNELS, unit=frame.columns)


class DepthToSpaceItems(Items):
    operators: tuple[str, ...] = ("depth_to_space",)

    def frame(self, layer: Layer, along: str) -> Frame:
        problem = layer.problem
        return Frame(PIXELS, CHANNELS, pixel_count(problem), problem.result[1], 4, problem["channels_first"])

    def operands(self, spec: KernelSpec, frame: Frame) -> None:
        problem, x = spec.problem, spec.layer.operands[0]
        (rows, columns), (top, left) = problem["block"], problem["start"]
        channel_step, phase_step = (rows * columns, 1) if problem["channels_first"] else (1, frame.columns)
        spec.read_image(x.sliced(1, 0, frame.columns, channel_step), unit=phase_step)
        spec.define(BLOCK_ROWS=rows, BLOCK_COLUMNS=columns, TOP=top, LEFT=left)
        spec.sizes(OH=problem.result[2], OW=problem.result[3], PHASE_STEP=phase_step * x.strides[1])
        spec.write(PIXELS, CHANNELS)


def resize_offsets(problem: Problem, *strides: int) -> Array:
    return np.concatenate([resize_taps(problem, axis)[0] * stride for axis, stride in enumerate(strides)], axis=None)


def resize_weights(problem: Problem) -> Array:
    return np.concatenate([resize_taps(problem, axis)[1] for axis in (0, 1)], axis=None)


def _describe_positions(spec: KernelSpec) -> None:
    """For `resize_taps.h`."""
    problem, coordinates, rounding = spec.problem, spec.problem["coordinates"], spec.problem["rounding"]
    is_plain = not (problem["antialias"] or problem["exclude_outside"] or problem["steps"])
    if not is_plain or coordinates not in ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"):
        raise FixedSizeError("a resize of its kind reads a table that depends on its sizes")
    spec.fix(FINDS_TAPS=1, ALIGNS_CORNERS=coordinates == "align_corners")
    spec.fix(
        STARTS_LONE_PIXEL=coordinates == "pytorch_half_pixel", ROUNDS_DOWN=rounding in ("floor", "round_prefer_ceil")
    )
    spec.define_number("NUDGE", 0.5 + 1e-6 if rounding.startswith("round") else 0)
    spec.define_number("SHIFT", 0.5 * coordinates.endswith("half_pixel"))
    spec.define_number("CUBIC_A", problem["cubic_a"])
    for name, scale in zip(("ROW_SCALE", "COLUMN_SCALE"), problem["scales"] or (0, 0), strict=True):
        spec.define_number(name, scale)


class ResizeItems(Items):
    operators: tuple[str, ...] = ("resize",)

    def frame(self, layer: Layer, along: str) -> Frame:
        problem = layer.problem
        taps = tap_count(problem, 0) * tap_count(problem, 1)
        gathers = taps * (layer.operands[0].strides[1] not in (0, 1)) + 2 * (layer.result.strides[1] not in (0, 1))
        return Frame(PIXELS, CHANNELS, pixel_count(problem), problem.result[1], 4 + 2 * taps, gathers)

    def operands(self, spec: KernelSpec, frame: Frame) -> None:
        problem, x = spec.problem, spec.layer.operands[0]
        spec.read_image(x)
        if are_fixed(*x.shape[2:], *problem["size"], *x.strides[2:]):
            spec.table("offsets", resize_offsets, of_one_image(problem), *x.strides[2:])
            spec.pack("weights", resize_weights, of_one_image(problem))
        else:
            _describe_positions(spec)
        spec.define(ROW_TAPS=tap_count(problem, 0), COLUMN_TAPS=tap_count(problem, 1))
        spec.sizes(OH=problem.result[2], OW=problem.result[3])
        spec.write(PIXELS, CHANNELS)
