"""The families whose kernels are independent items, as `common/items.py` describes."""

from autotune.backends.cpu.device import CpuDevice
from autotune.families.common.attention import RotaryItems
from autotune.families.common.batched import BatchedItems
from autotune.families.common.elementwise import ElementwiseItems, PadItems
from autotune.families.common.gather import GatherItems
from autotune.families.common.images import DepthToSpaceItems, InterleaveItems, ResizeItems
from autotune.families.common.items import CpuItems, Frame
from autotune.families.common.reductions import LayerNormItems, RangeItems, ReduceItems, SoftmaxItems
from autotune.families.common.scalar import ScalarItems
from autotune.families.common.scan import RankingItems, ScanItems
from autotune.families.constraints import ceil_div
from autotune.families.space import Columns
from autotune.families.spec import KernelSpec
from autotune.graph.view import View
from autotune.ops import Array, Problem


def _are_runs_of_bytes(spec: KernelSpec, frame: Frame, *views: View) -> bool:
    """Whether the columns are adjacent bytes in each view, and their count is a constant."""
    steps = {step for view in views for _, step in view.runs(frame.column_axes)}
    return steps == {1} and all(view.dtype.is_byte for view in views) and not spec.is_open("COLUMNS")


class Elementwise(ElementwiseItems, CpuItems):
    """Activations, broadcast arithmetic, copies and transposes."""

    def operands(self, spec: KernelSpec, frame: Frame) -> None:
        super().operands(spec, frame)
        problem, lanes, x = spec.problem, spec.config["lanes"], spec.layer.operands[0].expanded(spec.problem.result)
        if _are_runs_of_bytes(spec, frame, spec.layer.result) and not frame.gathers and frame.columns >= 2 * lanes:
            counts = range(min(frame.columns // lanes, 4), 1, -1)
            spec.fix(SEVERAL=min(counts, key=lambda count: ceil_div(frame.columns, count * lanes) * (count + 0.5)))
            spec.fix(MOVES_BYTES=problem.op == "copy" and not problem.post and _are_runs_of_bytes(spec, frame, x))


class Scalar(ScalarItems, CpuItems):
    """Integers, booleans, fp64 and casts."""


class Scan(ScanItems, CpuItems):
    """Running sums, scatters and `nonzero`."""


class Ranking(RankingItems, CpuItems):
    """`top_k` and `suppress`."""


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

    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        """On Arm an input cannot come from memory, so there is a load for each multiply-add."""
        return super().estimate(problem, device, c) * (1.5 if device.instruction_set == "neon" else 1)


class Rotary(RotaryItems, CpuItems):
    """Rotary embeddings."""


class Interleave(InterleaveItems, CpuItems):
    """A channel shuffle of two groups."""

    def operands(self, spec: KernelSpec, frame: Frame) -> None:
        super().operands(spec, frame)
        views = (*spec.layer.operands, spec.layer.result)
        if not spec.problem.post and frame.columns >= 16 and _are_runs_of_bytes(spec, frame, *views):
            spec.fix(MOVES_BYTES=1)


class DepthToSpace(DepthToSpaceItems, CpuItems):
    """Depth to space, with vectors along the channels."""


class Resize(ResizeItems, CpuItems):
    """Resizing, with vectors along the channels."""
