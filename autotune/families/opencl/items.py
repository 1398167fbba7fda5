"""The families whose kernels are independent items, as `common/items.py` describes."""

from autotune.families.common.attention import RotaryItems
from autotune.families.common.elementwise import ElementwiseItems, PadItems
from autotune.families.common.gather import GatherItems
from autotune.families.common.images import DepthToSpaceItems, InterleaveItems, ResizeItems
from autotune.families.common.items import Frame, OpenclItems
from autotune.families.common.scalar import ScalarItems
from autotune.families.common.scan import RankingItems, ScanItems
from autotune.families.opencl.halves import describe_halves, half_error, half_facts
from autotune.families.space import Config, Facts
from autotune.families.spec import KernelSpec
from autotune.ops import Problem


class Elementwise(ElementwiseItems, OpenclItems):
    """Activations, broadcast arithmetic, copies and transposes."""

    def facts(self, problem: Problem) -> Facts:
        return half_facts(problem)

    def error_factor(self, config: Config) -> float:
        return half_error(config)

    def operands(self, spec: KernelSpec, frame: Frame) -> None:
        super().operands(spec, frame)
        describe_halves(spec)


class Scalar(ScalarItems, OpenclItems):
    """Integers, booleans, fp64 and casts."""


class Scan(ScanItems, OpenclItems):
    """Running sums, scatters and `nonzero`."""


class Ranking(RankingItems, OpenclItems):
    """`top_k` and `suppress`."""


class Pad(PadItems, OpenclItems):
    """Padding."""


class Gather(GatherItems, OpenclItems):
    """Gather."""


class Rotary(RotaryItems, OpenclItems):
    """Rotary embeddings."""


class Interleave(InterleaveItems, OpenclItems):
    """A channel shuffle of two groups."""


class DepthToSpace(DepthToSpaceItems, OpenclItems):
    """Depth to space, with vectors along the channels."""


class Resize(ResizeItems, OpenclItems):
    """Resizing, with vectors along the channels."""
