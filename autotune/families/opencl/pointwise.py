"""1×1 convolution and matmul."""

from autotune.families.common.opencl_products import OpenclProduct
from autotune.families.common.products import is_pointwise
from autotune.ops import Problem


class Pointwise(OpenclProduct):
    def applies(self, problem: Problem) -> bool:
        return is_pointwise(problem)
