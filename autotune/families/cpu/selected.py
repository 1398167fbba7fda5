"""1×1 convolution of some of the input's channels."""

from autotune.families.cpu.pointwise import Pointwise
from autotune.ops import Problem


class Selected(Pointwise):
    def applies(self, problem: Problem) -> bool:
        return problem.op == "selected_conv2d"
