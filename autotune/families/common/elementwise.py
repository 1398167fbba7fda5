"""Elementwise operators, copies and padding: one item for each vector of the result."""

import math
from collections.abc import Sequence

import numpy as np

from autotune.families.common.items import Frame, Items
from autotune.families.spec import KernelSpec
from autotune.graph.layers import Layer
from autotune.graph.view import View
from autotune.ops import Array, Problem
from autotune.ops.dims import magnitude
from autotune.ops.operators.elementwise import ELEMENTWISE


def frame_along(axis: int | None, result: View, others: Sequence[View], operations: float, merge: bool = True) -> Frame:
    """Columns along `axis`, and along the axes before it for as long as every view runs on through memory."""
    views = [result, *others]
    axes = [a for a in result.order if result.shape[a] != 1]
    columns: tuple[int, ...] = () if axis is None else (axis,)
    for earlier in reversed(axes[: axes.index(axis)]) if axis is not None and merge else ():
        if any(len(view.runs((earlier, *columns))) > 1 for view in views):
            break
        columns = (earlier, *columns)
    width = math.prod(result.shape[a] for a in columns)
    strided = [axis is not None and view.strides[axis] not in (0, 1) for view in views]
    rows = tuple(a for a in axes if a not in columns)
    return Frame(rows, columns, result.size // width, width, operations, sum(strided) + strided[0])


def tail_views(layer: Layer) -> list[View]:
    return [view.expanded(layer.result.shape) for view in layer.operands[len(layer.problem.own_operands) :]]


class ElementwiseItems(Items):
    operators = (*ELEMENTWISE, "round_div", "saturate", "cast")
    widens_bytes = True

    def frame(self, layer: Layer, along: str) -> Frame:
        result = layer.result
        operands = [view.expanded(result.shape) for view in layer.operands]
        longest = max(reversed(result.order), key=lambda a: magnitude(result.shape[a])) if result.size != 1 else None
        axis = {"result": result.fastest_axis, "input": operands[0].fastest_axis}.get(along)
        return frame_along(longest if axis is None else axis, result, operands, 2 + len(layer.problem.post))

    def operands(self, spec: KernelSpec, frame: Frame) -> None:
        spec.read("x", spec.layer.operands[0].expanded(spec.problem.result), frame.row_axes, frame.column_axes)
        if spec.problem.dtype.is_byte:
            spec.fix(LOAD_BYTES=f"load_{spec.problem.dtype}")
        spec.write(frame.row_axes, frame.column_axes)


def _pad_offsets(problem: Problem, strides: tuple[int, ...], axes: tuple[int, ...]) -> Array:
    """The input's offset for each position along `axes` of the result, or -1 in constant padding."""
    offsets = np.zeros(1, np.int64)
    for axis in axes:
        amounts = (problem["before"][axis], problem["after"][axis])
        own = np.arange(problem.shapes[0][axis]) * strides[axis]
        constant = problem["mode"] == "constant"
        padded = np.pad(own, amounts, constant_values=-(2**40)) if constant else np.pad(own, amounts, problem["mode"])
        offsets = np.add.outer(offsets, padded).ravel()
    return np.maximum(offsets, -1)


class PadItems(Items):
    operators: tuple[str, ...] = ("pad",)

    def frame(self, layer: Layer, along: str) -> Frame:
        return frame_along(layer.result.fastest_axis, layer.result, tail_views(layer), 4, merge=False)

    def operands(self, spec: KernelSpec, frame: Frame) -> None:
        problem, x = spec.problem, spec.layer.operands[0]
        spec.read("x", x, (), frame.column_axes)
        spec.table("row_offsets", _pad_offsets, problem.bare, x.strides, frame.row_axes)
        spec.table("column_offsets", _pad_offsets, problem.bare, x.strides, frame.column_axes)
        first = sum(problem["before"][axis] for axis in frame.column_axes)
        spec.sizes(INNER_FIRST=first, INNER_END=first + math.prod(x.shape[axis] for axis in frame.column_axes))
        spec.define_number("FILL", problem["value"])
        spec.write(frame.row_axes, frame.column_axes)
