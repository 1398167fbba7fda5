"""Convolutions and matmuls as one product, and windows that slide over each channel alone."""

import math

import numpy as np

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.launch import Launch
from autotune.families.common.cpu_products import CpuProduct, describe_zeros, scratch_row
from autotune.families.common.products import describe_product, is_pointwise, is_windowed
from autotune.families.common.windows import CpuWindows, DepthwiseWindows, PoolWindows
from autotune.families.constraints import ceil_div
from autotune.families.space import Columns, Facts
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem
from autotune.ops.arithmetic import is_vector
from autotune.ops.dtypes import INT16, UINT16


class Pointwise(CpuProduct):
    """1×1 convolution and matmul."""

    def applies(self, problem: Problem) -> bool:
        return is_pointwise(problem)

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        self.blocks(spec, describe_product(spec, windowed=False))
        return spec.on_threads()


class Selected(Pointwise):
    """1×1 convolution of some of the input's channels."""

    def applies(self, problem: Problem) -> bool:
        return problem.op == "selected_conv2d"


class Preactivated(CpuProduct):
    """1×1 convolution of relu(x · scale + shift)."""

    operators = ("preact_conv2d",)

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        product = describe_product(spec, windowed=False)
        row = scratch_row(product.inputs)
        spec.sizes(SCRATCH_ROW=row)
        return spec.on_threads(scratch=self.blocks(spec, product) * row)


class Direct(CpuProduct):
    """Any convolution, as a product whose rows are found by pointer."""

    tap_cycles = 2.5

    def applies(self, problem: Problem) -> bool:
        return is_windowed(problem)

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        product = describe_product(spec, windowed=True)
        describe_zeros(spec, product.inputs)
        self.blocks(spec, product)
        return spec.on_threads()


class Depthwise(DepthwiseWindows, CpuWindows):
    """Depthwise convolution, alone or as sibling branches."""


class Pool(PoolWindows, CpuWindows):
    """Maximum and average pooling."""


class BytePool(CpuWindows):
    """Max pooling of bytes, which it does not widen."""

    has_generic_kernels = False
    example = "max_pool2d 1x64x56x56 kernel=3 stride=2 padding=1 dtype=uint8"

    def has_types(self, problem: Problem) -> bool:
        return problem.dtype.is_byte

    def applies(self, problem: Problem) -> bool:
        return problem.op == "max_pool2d" and not problem.post

    def facts(self, problem: Problem) -> Facts:
        return {**super().facts(problem), "channels": ceil_div(problem.shapes[0][1], 4)}

    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        in_parts = problem.shapes[0][1] < 4 * c["lanes"]
        return super().estimate(problem, device, c) * np.where(in_parts, 2.5, 0.9)  # else nothing is converted

    def weights(self, spec: KernelSpec) -> None:
        dtype = spec.problem.dtype
        spec.fix(BYTE=dtype.c, LEAST=dtype.limits.min, LARGER_ON_X86='"vpmaxsb"' if dtype.limits.min else '"vpmaxub"')

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        self.prepare(spec)
        spec.macro("X_FROM(place, n)", "load_bytes(place, X_STEP, n)")
        spec.macro("STORE(value, p, c, n)", "store_bytes(y + Y_AT(p) + (c) * Y_STEP, Y_STEP, value, n)")
        return spec.on_threads()


class ByteAverage(PoolWindows, CpuWindows):
    """Average pooling of bytes, with sums of 16 bits."""

    has_generic_kernels = False
    example = "avg_pool2d 1x192x35x35 kernel=3 stride=1 padding=1 dtype=uint8"

    def has_types(self, problem: Problem) -> bool:
        return problem.dtype.is_byte and is_vector(problem)

    def applies(self, problem: Problem) -> bool:
        return problem.op == "avg_pool2d" and problem.shapes[0][1] >= 8 and math.prod(problem["kernel"]) <= 256

    def facts(self, problem: Problem) -> Facts:
        return {**super().facts(problem), "channels": problem.shapes[0][1] // 2}

    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        return super().estimate(problem, device, c) * (1 if problem.orders[0][-1] == 1 else 3)

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        self.prepare(spec)
        spec.fix(BYTE=spec.problem.dtype.c, SUM_TYPE=(INT16 if spec.problem.dtype.limits.min else UINT16).c)
        spec.macro("X_FROM(place, n)", "load_shorts(place, X_STEP)")
        return spec.on_threads()
