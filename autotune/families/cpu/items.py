"""The families whose kernels are independent items, as `common/items.py` describes."""

from autotune.families.common.batched import BatchedItems
from autotune.families.common.elementwise import ElementwiseItems, PadItems
from autotune.families.common.gather import GatherItems
from autotune.families.common.images import DepthToSpaceItems, InterleaveItems, ResizeItems
from autotune.families.common.items import CpuItems
from autotune.families.common.reductions import LayerNormItems, RangeItems, ReduceItems, SoftmaxItems
from autotune.families.common.scalar import ScalarItems


class Elementwise(ElementwiseItems, CpuItems):
    """Activations, broadcast arithmetic, copies and transposes."""


class Scalar(ScalarItems, CpuItems):
    """Integers, booleans, fp64 and casts."""


class Pad(PadItems, CpuItems):
    """Padding."""


class Gather(GatherItems, CpuItems):
    """Gather."""


class Reduce(ReduceItems, CpuItems):
    """Reductions."""


class ByteRange(RangeItems, CpuItems):
    """The range of a dynamic quantisation."""


class Softmax(SoftmaxItems, CpuItems):
    """Softmax."""


class LayerNorm(LayerNormItems, CpuItems):
    """Layer, instance, group and RMS normalisation."""


class Batched(BatchedItems, CpuItems):
    """Products of two computed operands."""


class Interleave(InterleaveItems, CpuItems):
    """A channel shuffle of two groups."""


class DepthToSpace(DepthToSpaceItems, CpuItems):
    """Depth to space, with vectors along the channels."""


class Resize(ResizeItems, CpuItems):
    """Resizing, with vectors along the channels."""
