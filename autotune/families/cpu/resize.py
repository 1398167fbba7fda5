"""Resizing, with vectors along the channels."""

from autotune.families.common.images import ResizeItems
from autotune.families.common.items import CpuItems


class Resize(ResizeItems, CpuItems):
    pass
