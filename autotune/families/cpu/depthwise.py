"""Depthwise convolution, alone or as sibling branches."""

from autotune.families.common.windows import CpuWindows, DepthwiseWindows


class Depthwise(DepthwiseWindows, CpuWindows):
    pass
