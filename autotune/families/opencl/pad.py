"""Padding."""

from autotune.families.common.elementwise import PadItems
from autotune.families.common.items import OpenclItems


class Pad(PadItems, OpenclItems):
    pass
