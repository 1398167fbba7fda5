"""Depthwise convolution of bytes, with exact sums in int32."""

import numpy as np

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.launch import Launch
from autotune.families.common.windows import CpuWindows, is_depthwise
from autotune.families.constraints import ceil_div
from autotune.families.space import Columns, Config, Facts
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem
from autotune.ops.arithmetic import is_vector, reads_bytes
from autotune.ops.dtypes import FP32, INT8, INT32
from autotune.ops.window import slides


def _by_vector(values: Array, lanes: int) -> Array:
    """(channel, word) as [vector][word][lane]. The last vector overlaps its neighbour, as in `columns.h`."""
    starts = np.minimum(np.arange(0, len(values), lanes), max(len(values) - lanes, 0))
    return np.take(values, starts[:, None] + np.arange(lanes), 0, mode="clip").mT.ravel()


def pack_taps(weights: Array, lanes: int, terms: int, phases: int) -> Array:
    channels, _, rows, columns = weights.shape
    taps, stacked = weights[:, 0].astype(f"i{4 // terms}"), rows - (rows % terms == 1)
    above = np.pad(taps[:, :stacked], ((0, 0), (0, -stacked % terms), (0, 0)))
    abreast = [
        np.pad(taps[:, stacked:], ((0, 0), (0, 0), (phase, -columns % terms - phase))) for phase in range(phases)
    ]
    parts = above.reshape(channels, -1, terms, columns).mT, *abreast
    return _by_vector(np.hstack([part.reshape(channels, -1) for part in parts]).copy().view(np.int32), lanes)


def pack_totals(weights: Array, lanes: int) -> Array:
    return _by_vector(weights.sum((2, 3), np.int32), lanes)


class IntegerDepthwise(CpuWindows):
    example = "conv2d 1x144x28x28 out_channels=144 kernel=3 padding=1 groups=144 dtype=uint8,int8,uint8"
    has_generic_kernels = False
    does_every_multiplication = False  # by the peak of floats

    def peak_factor(self, config: Config) -> float:
        return 4 if config["dot"] == "bytes" else 2

    def has_types(self, problem: Problem) -> bool:
        return reads_bytes(problem) and is_vector(problem)

    def applies(self, problem: Problem) -> bool:
        return is_depthwise(problem)

    def facts(self, problem: Problem) -> Facts:
        return {**super().facts(problem), "weights_are_bytes": problem.dtypes[1] is INT8}

    def features(self, config: Config) -> tuple[str, ...]:
        return () if config["dot"] == "pairs" else ("vnni",)

    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        """Against the same tile in floats. Without x86's instructions a word takes more operations than its taps."""
        return super().estimate(problem, device, c) * (0.7 if device.lanes > 4 else 1.5)

    def weights(self, spec: KernelSpec) -> None:
        problem, lanes, weights = spec.problem, spec.config["lanes"], spec.layer.operands[1]
        terms, (_, columns) = 4 if spec.config["dot"] == "bytes" else 2, slides(problem)
        phases = terms if columns.stride == 1 and columns.kernel % terms == 1 else 1
        spec.pack("w", pack_taps, weights, lanes, terms, phases, dtype=INT32)
        spec.pack("totals", pack_totals, weights, lanes, dtype=INT32)
        spec.define(FLIP=0x80 * (problem.dtype is INT8), ZERO_POINT="*zero" if spec.less_zero else 0)
        spec.define(KEEPS_SUMS=not problem.post, PHASES=phases, HAS_ZERO=bool(spec.less_zero) or problem.dtype is INT8)

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        self.prepare(spec)
        (_, step, _, pixel), (_, columns) = spec.layer.operands[0].strides, slides(spec.problem)
        reach = (spec.config["mr"] - 1) * columns.stride + columns.span
        return spec.on_threads(
            scratch=ceil_div(reach * abs(pixel) + (spec.config["lanes"] + 1) * abs(step), FP32.bytes)
        )
