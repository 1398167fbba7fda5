"""Resizing, with vectors along the channels."""

from autotune.families.common.images import ResizeItems
from autotune.families.common.items import OpenclItems


class Resize(ResizeItems, OpenclItems):
    pass
