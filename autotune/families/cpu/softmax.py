"""Softmax."""

from autotune.families.common.items import CpuItems
from autotune.families.common.reductions import SoftmaxItems


class Softmax(SoftmaxItems, CpuItems):
    pass
