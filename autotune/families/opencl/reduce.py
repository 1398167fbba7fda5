"""Reductions."""

from autotune.families.common.items import OpenclItems
from autotune.families.common.reductions import ReduceItems


class Reduce(ReduceItems, OpenclItems):
    pass
