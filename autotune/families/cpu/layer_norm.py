"""Layer, instance, group and RMS normalisation."""

from autotune.families.common.items import CpuItems
from autotune.families.common.reductions import LayerNormItems


class LayerNorm(LayerNormItems, CpuItems):
    pass
