"""Products of two computed operands."""

from autotune.families.common.batched import BatchedItems
from autotune.families.common.items import CpuItems


class Batched(BatchedItems, CpuItems):
    pass
