"""Softmax."""

from autotune.families.common.items import OpenclItems
from autotune.families.common.reductions import SoftmaxItems


class Softmax(SoftmaxItems, OpenclItems):
    pass
