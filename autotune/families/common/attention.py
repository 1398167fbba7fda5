"""What the kernels of attention and of rotary embeddings are told on either backend."""

import math

from autotune.families.common.items import Frame, Items
from autotune.families.space import Facts
from autotune.families.spec import KernelSpec
from autotune.graph.layers import Layer
from autotune.graph.view import View
from autotune.ops import Problem
from autotune.ops.operators.attention import pair_parts


def _for_each_head(view: View, batch: list[int]) -> View:
    """With two axes for the heads: its own, and those of the queries that share each."""
    *leading, groups, rows, columns = view.shape
    shared = view.reshaped((*leading, groups, 1, rows, columns))
    assert shared, "an axis of 1 never needs a copy"
    return shared.expanded((*batch[:-1], groups, 1 if groups == batch[-1] else batch[-1] // groups, rows, columns))


class AttentionOperands:
    """A kernel has MATRICES of LENGTH queries and COUNT keys, both DEPTH wide, and values that are WIDTH wide.
    An operand's `_AT` is where a matrix begins, and its `_ROW` the distance between rows."""

    operators: tuple[str, ...] = ("attention",)

    def facts(self, problem: Problem) -> Facts:
        *matrices, length, depth = problem.shapes[0]
        count, width = problem.shapes[2][-2:]
        return {"matrices": math.prod(matrices), "length": length, "count": count, "depth": depth, "width": width}

    def describe_operands(self, spec: KernelSpec) -> None:
        problem, (*batch, length, _) = spec.problem, spec.problem.result
        queries, keys, values, scale, *mask = spec.layer.operands[: len(problem.own_operands)]
        scores = (*batch, length, keys.shape[-2])
        views = {"queries": queries, "keys": _for_each_head(keys, batch), "values": _for_each_head(values, batch)}
        views |= {"gain": scale.expanded(scores), "bias": (mask[0] if mask else scale).expanded(scores)}
        for name, view in views.items():
            *matrices, rows, columns = range(len(view.shape))
            spec.read(name, view, matrices, (columns,))
            spec.sizes(**{f"{name.upper()}_ROW": view.strides[rows]})
        spec.sizes(**{name.upper(): size for name, size in self.facts(problem).items()})
        spec.define(CAUSAL=problem["causal"], GUARDED=problem["guarded"])
        spec.define(HAS_BIAS=bool(mask), GAIN_VARIES=scale.shape[-2:] != (1, 1))
        spec.write(range(len(batch) + 1), (len(batch) + 1,))


class RotaryItems(Items):
    operators: tuple[str, ...] = ("rotary",)

    def frame(self, layer: Layer, along: str) -> Frame:
        *leading, width = layer.result.shape
        rows = tuple(axis for axis in layer.result.order if axis != len(leading))
        return Frame(rows, (len(leading),), math.prod(leading), width // 2, 12)

    def operands(self, spec: KernelSpec, frame: Frame) -> None:
        shape = (*spec.problem.result[:-1], frame.columns)
        for name, view in zip(("x", "cosines", "sines"), spec.layer.operands, strict=False):
            first, second = pair_parts(spec.problem, view.shape[-1])
            firsts = view.sliced(len(shape) - 1, 0, frame.columns, first.step).expanded(shape)
            apart = second.start * view.strides[-1]
            spec.read(name, firsts, frame.row_axes, frame.column_axes, unit=second.start)
            spec.sizes(**{f"{name.upper()}_APART": apart})
        spec.define(INTERLEAVED=spec.problem["interleaved"])
        spec.write(frame.row_axes, frame.column_axes, unit=frame.columns)
