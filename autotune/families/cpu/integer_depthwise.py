"""Depthwise convolution of bytes, with exact sums in int32."""

import numpy as np

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.launch import Launch
from autotune.families.common.dots import DOTS, OnBytes
from autotune.families.common.windows import CpuWindows, branches_of, is_depthwise
from autotune.families.constraints import ceil_div
from autotune.families.space import Columns, Facts
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem
from autotune.ops.arithmetic import keeps_sums
from autotune.ops.dtypes import FP32, INT8, INT32


def _by_vector(values: Array, channels: int, lanes: int, vectors: int) -> Array:
    """(branch and channel, word) as [branch][vector][word][lane]. The last tile overlaps its neighbour, as in
    `columns.h`."""
    width = lanes * vectors
    starts = np.minimum(np.arange(0, channels, width), max(channels - width, 0))
    places = (starts[:, None] + np.arange(width)).reshape(-1, lanes)
    return np.take(values.reshape(-1, channels, values.shape[1]), places, 1, mode="clip").mT.ravel()


def pack_taps(weights: Array, channels: int, lanes: int, vectors: int, terms: int, phases: int) -> Array:
    rows, columns = weights.shape[2:]
    taps, stacked = weights.reshape(-1, rows, columns).astype(f"i{4 // terms}"), rows - (rows % terms == 1)
    above = np.pad(taps[:, :stacked], ((0, 0), (0, -stacked % terms), (0, 0)))
    abreast = [
        np.pad(taps[:, stacked:], ((0, 0), (0, 0), (phase, -columns % terms - phase))) for phase in range(phases)
    ]
    parts = above.reshape(len(taps), -1, terms, columns).mT, *abreast
    words = np.hstack([part.reshape(len(taps), -1) for part in parts]).copy().view(np.int32)
    return _by_vector(words, channels, lanes, vectors)


def pack_totals(weights: Array, channels: int, lanes: int, vectors: int) -> Array:
    return _by_vector(weights.sum((2, 3), np.int32).reshape(-1, 1), channels, lanes, vectors)


class IntegerDepthwise(OnBytes, CpuWindows):
    example = "conv2d 1x144x28x28 out_channels=144 kernel=3 padding=1 groups=144 dtype=uint8,int8,uint8"

    def applies(self, problem: Problem) -> bool:
        return is_depthwise(problem) or problem.op == "depthwise_branches"

    def facts(self, problem: Problem) -> Facts:
        return {**super().facts(problem), "weights_are_bytes": problem.dtypes[1] is INT8}

    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        """Against the same tile in floats. Without x86's instructions a word takes more operations than its taps."""
        channels = problem.shapes[0][1]
        overlap = ceil_div(channels, c["nv"] * c["lanes"]) * c["nv"] / ceil_div(channels, c["lanes"])
        return super().estimate(problem, device, c) * overlap * c["nv"] ** -0.1 * (0.8 if device.lanes > 4 else 1.5)

    def weights(self, spec: KernelSpec) -> None:
        problem, weights = spec.problem, spec.layer.operands[1]
        layout = problem.shapes[0][1], spec.config["lanes"], spec.config["nv"]
        terms, (_, columns) = DOTS[spec.config["dot"]].terms, branches_of(problem)[0]
        phases = terms if columns.stride == 1 and columns.kernel % terms == 1 else 1
        spec.pack("w", pack_taps, weights, *layout, terms, phases, dtype=INT32)
        spec.pack("totals", pack_totals, weights, *layout, dtype=INT32)
        spec.define(FLIP=0x80 * (problem.dtype is INT8), ZERO_POINT="*zero" if spec.less_zero else 0)
        spec.define(KEEPS_SUMS=keeps_sums(problem), PHASES=phases)
        spec.fix(WRITES_WHOLE_VECTORS=spec.layer.result.strides[1] == 1 and layout[0] >= layout[1])
        spec.define(HAS_ZERO=bool(spec.less_zero) or problem.dtype is INT8)

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        self.prepare(spec)
        _, step, _, pixel = spec.layer.operands[0].strides
        reach = max((spec.config["mr"] - 1) * slide.stride + slide.span for _, slide in branches_of(spec.problem))
        return spec.on_threads(
            scratch=ceil_div(reach * abs(pixel) + (spec.config["lanes"] + 1) * (abs(step) or 1), FP32.bytes)
        )
