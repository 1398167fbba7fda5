"""Any convolution."""

from autotune.families.common.opencl_products import OpenclProduct
from autotune.families.common.products import is_windowed
from autotune.ops import Problem


class Direct(OpenclProduct):
    def applies(self, problem: Problem) -> bool:
        return is_windowed(problem)
