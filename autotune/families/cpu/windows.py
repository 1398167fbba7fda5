"""The families that slide a window over each channel alone."""

from autotune.families.common.windows import CpuWindows, DepthwiseWindows, PoolWindows


class Depthwise(DepthwiseWindows, CpuWindows):
    """Depthwise convolution, alone or as sibling branches."""


class Pool(PoolWindows, CpuWindows):
    """Maximum and average pooling."""
