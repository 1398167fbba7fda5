"""Scans and rankings: an item walks a few lines along an axis, as `common/scan.h` and `common/ranking.h` describe."""

import math
from dataclasses import replace

from autotune.families import scalars
from autotune.families.common.elementwise import frame_along
from autotune.families.common.items import Frame, Items
from autotune.families.spec import KernelSpec
from autotune.graph.layers import Layer
from autotune.graph.view import View
from autotune.ops import Problem
from autotune.ops.arithmetic import is_scan
from autotune.ops.operators.rankings import RANKINGS
from autotune.ops.operators.scans import SCANS
from autotune.ops.shapes import MAX_RANK


class ScanItems(Items):
    operators: tuple[str, ...] = tuple(SCANS)
    has_generic_kernels = False

    def has_types(self, problem: Problem) -> bool:
        return is_scan(problem)

    def frame(self, layer: Layer, along: str) -> Frame:
        if layer.problem.op == "nonzero":
            return Frame((), (), 1, 1, layer.operands[0].size)
        result, *operands = (view.sliced(layer.problem["axis"], 0, 1) for view in (layer.result, *layer.operands))
        frame = frame_along(result.fastest_axis, result, operands, 2)
        return replace(frame, gathers=sum(view.size for view in layer.operands) // result.size)

    def operands(self, spec: KernelSpec, frame: Frame) -> None:
        problem, layer, axes = spec.problem, spec.layer, (frame.row_axes, frame.column_axes)
        result, x = layer.result, layer.operands[0]
        for name, view in zip("xzu", layer.operands, strict=False):
            spec.macro(f"{name.upper()}_OF(p, c, at)", spec.read_values(name, view, *axes))
        spec.write_values(*axes, "")
        place = "y + Y_AT(p) + (c) * Y_STEP + (at)"
        spec.macro("Y_OF(p, c, at)", scalars.loaded(place, result.dtype))
        spec.macro("SAVE(p, c, at, value)", scalars.saved(place, "(value)", result.dtype))
        spec.fix(SUMS=problem.op == "cumsum", SCATTERS=problem.op == "scatter")
        if problem.op == "nonzero":
            spec.index("TERM_AT", x, range(len(x.shape)))
            spec.fix(RANK=len(x.shape))
            spec.sizes(**{f"SIZE{axis}": size for axis, size in enumerate((*x.shape, *[1] * MAX_RANK))})
            spec.sizes(LENGTH=math.prod(x.shape), COUNT=problem["count"])
            spec.sizes(Y_ROW=layer.result.strides[0], Y_ALONG=layer.result.strides[1])
            return
        axis, combine = problem["axis"], "add" if problem.op == "cumsum" else problem["reduction"]
        views = zip("YXZU", (layer.result, *layer.operands), strict=False)
        spec.sizes(LENGTH=x.shape[axis], **{f"{name}_ALONG": view.strides[axis] for name, view in views})
        spec.macro("VALUE", scalars.c_type(problem.dtype))
        spec.macro("COMBINED(a, b)", "(b)" if combine == "none" else scalars.step(combine, ["a", "b"], problem.dtype))
        if problem.op == "cumsum":
            spec.fix(EXCLUSIVE=problem["exclusive"], REVERSE=problem["reverse"])
        else:
            spec.sizes(UPDATES=problem.shapes[1][axis])


def _axis(problem: Problem) -> int:
    return problem["axis"] if problem.op == "top_k" else 2


def _by_line(layer: Layer) -> list[View]:
    """The operands, each with a line for every line of the result."""
    if layer.problem.op == "top_k":
        return [*layer.operands]
    scores, boxes, limits = layer.operands
    boxes = replace(boxes, shape=scores.shape, strides=(boxes.strides[0], 0, boxes.strides[1]))
    return [scores, boxes, limits.expanded((*scores.shape[:2], 3))]


class RankingItems(Items):
    operators: tuple[str, ...] = tuple(RANKINGS)
    has_generic_kernels = False

    def has_types(self, problem: Problem) -> bool:
        return is_scan(problem)

    def frame(self, layer: Layer, along: str) -> Frame:
        result, *operands = (view.sliced(_axis(layer.problem), 0, 1) for view in (layer.result, *_by_line(layer)))
        frame = frame_along(result.fastest_axis, result, operands, 2)
        return replace(frame, gathers=4 * layer.operands[0].shape[_axis(layer.problem)])

    def operands(self, spec: KernelSpec, frame: Frame) -> None:
        problem, layer, axes = spec.problem, spec.layer, (frame.row_axes, frame.column_axes)
        axis, views = _axis(problem), _by_line(layer)
        for name, view in zip("xzu", views, strict=False):
            spec.macro(f"{name.upper()}_OF(p, c, at)", spec.read_values(name, view, *axes))
            spec.sizes(**{f"{name.upper()}_ALONG": view.strides[axis]})
        spec.write_values(*axes, "")
        spec.macro("VALUE", scalars.c_type(problem.dtype))
        spec.sizes(LENGTH=views[0].shape[axis], Y_ALONG=layer.result.strides[axis])
        if problem.op == "top_k":
            spec.fix(SUPPRESSES=False, LARGEST=problem["largest"])
            spec.sizes(COUNT=problem["count"])
        else:
            spec.fix(SUPPRESSES=True, LARGEST=True)
            spec.sizes(Z_CORNER=layer.operands[1].strides[2])
