"""Maximum and average pooling."""

from autotune.families.common.windows import CpuWindows, PoolWindows


class Pool(PoolWindows, CpuWindows):
    pass
