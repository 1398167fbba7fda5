"""Convolutions and matmuls as one product, and windows that slide over each channel alone."""

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.launch import Launch
from autotune.families.common.cpu_products import CpuProduct, describe_zeros, scratch_row
from autotune.families.common.products import describe_product, is_pointwise, is_windowed
from autotune.families.common.windows import CpuWindows, DepthwiseWindows, PoolWindows
from autotune.families.spec import KernelSpec
from autotune.ops import Problem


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
