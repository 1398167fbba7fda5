"""Convolutions and matmuls as one product."""

from autotune.families.common.opencl_products import OpenclProduct
from autotune.families.common.products import is_pointwise, is_windowed
from autotune.ops import Problem
from autotune.ops.arithmetic import keeps_sums


class Pointwise(OpenclProduct):
    """1×1 convolution and matmul."""

    def applies(self, problem: Problem) -> bool:
        return is_pointwise(problem)


class Selected(OpenclProduct):
    """1×1 convolution of some of the input's channels."""

    operators = ("selected_conv2d",)


class Preactivated(OpenclProduct):
    """1×1 convolution of relu(x · scale + shift)."""

    operators = ("preact_conv2d",)


class Direct(OpenclProduct):
    """Any convolution."""

    def applies(self, problem: Problem) -> bool:
        return is_windowed(problem) or (problem.op == "conv2d" and keeps_sums(problem) and not is_pointwise(problem))
