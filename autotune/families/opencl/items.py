"""The families whose kernels are independent items, as `common/items.py` describes."""

from autotune.families.common.attention import RotaryItems
from autotune.families.common.elementwise import ElementwiseItems, PadItems
from autotune.families.common.gather import GatherItems
from autotune.families.common.images import DepthToSpaceItems, InterleaveItems, ResizeItems
from autotune.families.common.items import OpenclItems
from autotune.families.common.reductions import LayerNormItems, RangeItems, ReduceItems, SoftmaxItems
from autotune.families.common.scalar import ScalarItems
from autotune.families.common.scan import ScanItems


class Elementwise(ElementwiseItems, OpenclItems):
    """Activations, broadcast arithmetic, copies and transposes."""


class Scalar(ScalarItems, OpenclItems):
    """Integers, booleans, fp64 and casts."""


class Scan(ScanItems, OpenclItems):
    """Running sums, scatters and `nonzero`."""


class Pad(PadItems, OpenclItems):
    """Padding."""


class Gather(GatherItems, OpenclItems):
    """Gather."""


class Reduce(ReduceItems, OpenclItems):
    """Reductions."""


class ByteRange(RangeItems, OpenclItems):
    """The range of a dynamic quantisation."""


class Softmax(SoftmaxItems, OpenclItems):
    """Softmax."""


class LayerNorm(LayerNormItems, OpenclItems):
    """Layer, instance, group and RMS normalisation."""


class Rotary(RotaryItems, OpenclItems):
    """Rotary embeddings."""


class Interleave(InterleaveItems, OpenclItems):
    """A channel shuffle of two groups."""


class DepthToSpace(DepthToSpaceItems, OpenclItems):
    """Depth to space, with vectors along the channels."""


class Resize(ResizeItems, OpenclItems):
    """Resizing, with vectors along the channels."""
