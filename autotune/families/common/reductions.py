"""Reductions, softmax and normalisation. Vectors run along a kept axis or a folded one, as `reduction.h` describes."""

import math

from autotune.families.common.elementwise import frame_along, tail_views
from autotune.families.common.items import Frame, Items
from autotune.families.constraints import ceil_div
from autotune.families.spec import KernelSpec
from autotune.graph.layers import Layer
from autotune.graph.view import View
from autotune.ops import Problem

KEPT_STEPS = 16  # a softmax over no more vectors than this keeps them in registers


def _first_of(view: View, axes: tuple[int, ...]) -> View:
    for axis in axes:
        view = view.sliced(axis, 0, 1)
    return view


def _frame(layer: Layer, folded: tuple[int, ...], along: str, cycles: float, lane_fold: int) -> Frame:
    x = layer.operands[0]
    terms = math.prod(x.shape[axis] for axis in folded)
    result, first, *tail = (_first_of(view, folded) for view in (layer.result, x, *tail_views(layer)))
    if along == "kept":
        frame = frame_along(first.fastest_axis, result, [first, *tail], cycles * terms + 4)
        return Frame(
            frame.row_axes, frame.column_axes, frame.rows, frame.columns, frame.operations, frame.gathers * terms
        )
    width, step = (x.runs(a for a in x.order if a in folded) or [(1, 1)])[-1]
    rows = tuple(axis for axis in result.order if axis not in folded)
    return Frame(
        rows, (), result.size, 1, lane_fold + terms * (step not in (0, 1)), folded=(terms // width * cycles, width)
    )


def _reduction(problem: Problem) -> tuple[tuple[int, ...], str]:
    return (problem["axes"], problem["kind"]) if problem.op == "reduce" else ((2, 3), "mean")


def _read_folded(spec: KernelSpec, frame: Frame, terms: list[int], *, in_lanes: bool) -> None:
    x, lanes = spec.layer.operands[0], list[int]()
    while in_lanes and terms and len(x.runs([terms[-1], *lanes])) <= 1:
        lanes.insert(0, terms.pop())
    spec.read("x", x, frame.row_axes, lanes or frame.column_axes)
    spec.index("TERM_AT", x, terms)
    spec.sizes(TERMS=math.prod(x.shape[a] for a in terms), WIDTH=math.prod(x.shape[a] for a in lanes))


class ReduceItems(Items):
    operators: tuple[str, ...] = ("reduce",)
    widens_bytes = True

    def applies(self, problem: Problem) -> bool:
        """A reduction of bytes gives bytes, so their mean in fp32 is a pool of the whole image."""
        if problem.op == "avg_pool2d" and problem.dtype.is_byte:
            return (
                problem["kernel"] == problem.shapes[0][2:]
                and problem["dilation"] == (1, 1)
                and not any(problem["padding"])
            )
        return problem.op == "reduce"

    def frame(self, layer: Layer, along: str) -> Frame:
        return _frame(layer, _reduction(layer.problem)[0], along, cycles=1, lane_fold=40)

    def operands(self, spec: KernelSpec, frame: Frame) -> None:
        x, (axes, kind) = spec.layer.operands[0], _reduction(spec.problem)
        _read_folded(spec, frame, [axis for axis in x.order if axis in axes], in_lanes=spec.config["along"] == "folded")
        spec.define(MAXIMUM=kind == "max", MINIMUM=kind == "min", MEAN=kind == "mean")
        spec.write(frame.row_axes, frame.column_axes)


class RangeItems(Items):
    operators: tuple[str, ...] = ("byte_range",)
    has_generic_kernels = False

    def frame(self, layer: Layer, along: str) -> Frame:
        rows = layer.result.shape[0]
        return Frame(layer.problem["apart"], (), rows, 1, 40, folded=(1.2, layer.operands[0].size // rows))

    def operands(self, spec: KernelSpec, frame: Frame) -> None:
        x = spec.layer.operands[0]
        _read_folded(spec, frame, [axis for axis in x.order if axis not in frame.row_axes], in_lanes=True)
        spec.define(APART=bool(frame.row_axes))
        spec.write((0,), (1,), unit=1)


class SoftmaxItems(Items):
    operators: tuple[str, ...] = ("softmax",)

    def frame(self, layer: Layer, along: str) -> Frame:
        return _frame(layer, (layer.problem["axis"],), along, cycles=20, lane_fold=120)

    def operands(self, spec: KernelSpec, frame: Frame) -> None:
        x, axis = spec.layer.operands[0], spec.problem["axis"]
        size, rows = x.shape[axis], tuple(a for a in frame.row_axes if a != axis)
        if spec.config["along"] == "folded":
            steps = ceil_div(size, spec.config["lanes"])
            spec.read("x", x, rows, (axis,))
            spec.write(rows, (axis,))
        else:
            steps = size
            spec.read("x", x, rows, frame.column_axes)
            spec.index("TERM_AT", x, (axis,))
            spec.write((*rows, axis), frame.column_axes)
        spec.sizes(TERMS=size, WIDTH=size)
        spec.fix(KEPT_STEPS=steps if not spec.is_open("TERMS") and steps <= KEPT_STEPS else 0)


class LayerNormItems(Items):
    operators: tuple[str, ...] = ("layer_norm",)

    def frame(self, layer: Layer, along: str) -> Frame:
        return _frame(layer, layer.problem["axes"], along, cycles=6, lane_fold=80)

    def operands(self, spec: KernelSpec, frame: Frame) -> None:
        problem, x = spec.problem, spec.layer.operands[0]
        views = (x, spec.layer.result, *tail_views(spec.layer))
        terms = [axis for axis in x.order if axis in problem["axes"]]
        lanes: list[int] = []
        while spec.config["along"] == "folded" and terms and all(len(v.runs([terms[-1], *lanes])) <= 1 for v in views):
            lanes.insert(0, terms.pop())
        spec.read("x", x, frame.row_axes, lanes or frame.column_axes)
        spec.index("TERM_AT", x, terms)
        spec.sizes(TERMS=math.prod(x.shape[a] for a in terms), WIDTH=math.prod(x.shape[a] for a in lanes))
        spec.define(CENTRED=problem["centred"])
        spec.define_number("EPSILON", problem["epsilon"])
        spec.write((*frame.row_axes, *terms), lanes or frame.column_axes)
