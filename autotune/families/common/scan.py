"""Running sums, scatters and `nonzero`: an item walks a few lines along an axis, as `common/scan.h` describes."""

import math
from dataclasses import replace

from autotune.families import scalars
from autotune.families.common.elementwise import frame_along
from autotune.families.common.items import Frame, Items
from autotune.families.spec import KernelSpec
from autotune.graph.layers import Layer
from autotune.ops import Problem
from autotune.ops.arithmetic import is_scan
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
