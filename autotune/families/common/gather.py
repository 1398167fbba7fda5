"""Gather: an elementwise copy whose input moves along one axis."""

from dataclasses import replace

from autotune.families.common.elementwise import frame_along, tail_views
from autotune.families.common.items import Frame, Items
from autotune.families.spec import KernelSpec
from autotune.graph.layers import Layer
from autotune.graph.view import View


def spread_operands(layer: Layer) -> tuple[View, View]:
    """The tensor at index 0 and the indices, both in the result's shape."""
    (x, indices, *_), axis, shape = layer.operands, layer.problem["axis"], layer.result.shape
    before, after = x.strides[:axis], x.strides[axis + 1 :]
    x = replace(x, shape=shape, strides=(*before, *[0] * (len(shape) - len(before) - len(after)), *after))
    if layer.problem["elements"]:
        return x, indices
    return x, replace(indices, shape=shape, strides=(*[0] * len(before), *indices.strides, *[0] * len(after)))


class GatherItems(Items):
    operators: tuple[str, ...] = ("gather",)

    def frame(self, layer: Layer, along: str) -> Frame:
        (x, indices), axis = spread_operands(layer), layer.result.fastest_axis
        frame = frame_along(axis, layer.result, [x, indices, *tail_views(layer)], 6)
        return replace(frame, gathers=frame.gathers + 3 * (axis is not None and indices.strides[axis] != 0))

    def operands(self, spec: KernelSpec, frame: Frame) -> None:
        for name, view in zip(("x", "indices"), spread_operands(spec.layer), strict=True):
            spec.read(name, view, frame.row_axes, frame.column_axes)
        x, axis = spec.layer.operands[0], spec.problem["axis"]
        if spec.problem.dtypes:
            spec.fix(WHOLE_INDICES=1)
        spec.sizes(SIZE=x.shape[axis], STRIDE=x.strides[axis])
        spec.write(frame.row_axes, frame.column_axes)
