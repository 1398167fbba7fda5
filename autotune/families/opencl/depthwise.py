"""Depthwise convolution, alone or as sibling branches."""

from autotune.families.common.windows import DepthwiseWindows, OpenclWindows


class Depthwise(DepthwiseWindows, OpenclWindows):
    pass
