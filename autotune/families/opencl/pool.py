"""Maximum and average pooling."""

from autotune.families.common.windows import OpenclWindows, PoolWindows


class Pool(PoolWindows, OpenclWindows):
    pass
