"""Layer, instance, group and RMS normalisation."""

from autotune.families.common.items import OpenclItems
from autotune.families.common.reductions import LayerNormItems


class LayerNorm(LayerNormItems, OpenclItems):
    pass
