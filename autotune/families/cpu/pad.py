"""Padding."""

from autotune.families.common.elementwise import PadItems
from autotune.families.common.items import CpuItems


class Pad(PadItems, CpuItems):
    pass
