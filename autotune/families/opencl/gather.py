"""Gather."""

from autotune.families.common.gather import GatherItems
from autotune.families.common.items import OpenclItems


class Gather(GatherItems, OpenclItems):
    pass
