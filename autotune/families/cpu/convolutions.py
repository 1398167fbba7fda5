"""Convolutions and matmuls as one product, and windows that slide over each channel alone."""

import math

import numpy as np

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.launch import Launch
from autotune.families.common import costs
from autotune.families.common.cpu_products import CpuProduct, describe_zeros, is_streamed, scratch_row
from autotune.families.common.products import describe_product, describe_window, is_pointwise, is_windowed
from autotune.families.common.windows import CpuWindows, DepthwiseWindows, PoolWindows
from autotune.families.constraints import ceil_div
from autotune.families.space import Columns, Facts
from autotune.families.spec import KernelSpec
from autotune.graph.storage import FEW_CHANNELS
from autotune.ops import Array, Problem
from autotune.ops.arithmetic import is_vector
from autotune.ops.dtypes import INT16, UINT16
from autotune.ops.operators.window import slides


class Pointwise(CpuProduct):
    """1×1 convolution and matmul."""

    def applies(self, problem: Problem) -> bool:
        return is_pointwise(problem)

    def facts(self, problem: Problem) -> Facts:
        facts = super().facts(problem)
        return {**facts, "is_streamed": is_streamed(problem, facts["inputs"])}

    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        return super().estimate(problem, device, c) * np.where(c.get("streams", 1) > 1, 0.9, 1)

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

    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        """On Arm, gcc widens a whole row of bytes before it multiplies, and so spills a long tile."""
        spills = (device.instruction_set == "neon" and problem.dtype.is_byte) & (c["mr"] > 8)
        return super().estimate(problem, device, c) * np.where(spills, 1.2, 1)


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


class ByteRowAverage(PoolWindows, CpuWindows):
    """Average pooling of bytes with few channels, such as an image's, whose vectors follow the rows."""

    has_generic_kernels = False
    example = "avg_pool2d 1x3x224x224 kernel=3 stride=2 padding=1 dtype=uint8"

    def has_types(self, problem: Problem) -> bool:
        return problem.dtype.is_byte and is_vector(problem)

    def applies(self, problem: Problem) -> bool:
        if problem.op != "avg_pool2d" or problem.shapes[0][1] > FEW_CHANNELS or math.prod(problem["kernel"]) > 256:
            return False
        return problem["count_include_pad"] and not problem["ceil_mode"] and problem["dilation"] == (1, 1)

    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        (batch, channels, height, width), (rows, columns), lanes = problem.result, slides(problem), c["lanes"]
        load, store = (1 if order[-1] == 3 else lanes / 3 for order in problem.orders)
        cycles = ceil_div(width, lanes) * (columns.kernel * load + store + len(problem.post) + 4.0)
        cycles += ceil_div(columns.size, lanes) * rows.kernel + 20
        return costs.on_threads(c, ceil_div(batch * height, c["threads"] * c["grain"]) * channels * cycles)

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        x, (rows, columns), (batch, channels, *_) = spec.layer.operands[0], slides(spec.problem), spec.problem.result
        pixel = channels if x.strides[1::2] == (1, channels) else 1
        describe_window(spec)
        spec.read_image(x)
        spec.define(CHANNELS=channels, PIXEL=pixel, LOAD_BYTES=f"load_{x.dtype}")
        spec.sizes(ROWS=batch * rows.steps, COLUMNS=columns.steps)
        spec.write((0, 1, 2), (3,))
        return spec.on_threads(scratch=(columns.before + columns.size + columns.after) * pixel)
