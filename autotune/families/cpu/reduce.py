"""Reductions."""

from autotune.families.common.items import CpuItems
from autotune.families.common.reductions import ReduceItems


class Reduce(ReduceItems, CpuItems):
    pass
