"""Activations, broadcast arithmetic, copies and transposes."""

from autotune.families.common.elementwise import ElementwiseItems
from autotune.families.common.items import CpuItems


class Elementwise(ElementwiseItems, CpuItems):
    pass
