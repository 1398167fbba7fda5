"""Depth to space, with vectors along the channels."""

from autotune.families.common.images import DepthToSpaceItems
from autotune.families.common.items import OpenclItems


class DepthToSpace(DepthToSpaceItems, OpenclItems):
    pass
