"""The families that slide a window over each channel alone."""

from autotune.families.common.windows import DepthwiseWindows, OpenclWindows, PoolWindows


class Depthwise(DepthwiseWindows, OpenclWindows):
    """Depthwise convolution, alone or as sibling branches."""


class Pool(PoolWindows, OpenclWindows):
    """Maximum and average pooling."""
