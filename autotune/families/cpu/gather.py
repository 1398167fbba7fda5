"""Gather."""

from autotune.families.common.gather import GatherItems
from autotune.families.common.items import CpuItems


class Gather(GatherItems, CpuItems):
    pass
