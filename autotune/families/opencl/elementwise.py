"""Activations, broadcast arithmetic, copies and transposes."""

from autotune.families.common.elementwise import ElementwiseItems
from autotune.families.common.items import OpenclItems


class Elementwise(ElementwiseItems, OpenclItems):
    pass
