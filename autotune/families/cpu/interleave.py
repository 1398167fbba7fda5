"""A channel shuffle of two groups."""

from autotune.families.common.images import InterleaveItems
from autotune.families.common.items import CpuItems


class Interleave(InterleaveItems, CpuItems):
    pass
