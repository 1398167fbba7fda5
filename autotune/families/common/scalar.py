"""Integers, booleans, fp64 and casts: each value by itself, in its own type, as `common/scalar.h` describes."""

import math
from dataclasses import replace

from autotune.families import scalars
from autotune.families.common.elementwise import frame_along, tail_views
from autotune.families.common.gather import spread_operands
from autotune.families.common.items import Frame, Items
from autotune.families.spec import KernelSpec
from autotune.graph.layers import Layer
from autotune.graph.view import View
from autotune.ops import Problem
from autotune.ops.arithmetic import SCALAR_OPERATORS, is_scalar, scalar_steps
from autotune.ops.dtypes import BOOL, FP32
from autotune.ops.problem import Elementwise


def _folded(problem: Problem) -> tuple[int, ...]:
    """The axes of the first operand that each result walks."""
    axes = tuple(range(len(problem.own_operands[0])))
    return problem["axes"] if problem.op == "reduce" else {"check": axes, "matmul": axes[-1:]}.get(problem.op, ())


def _operands(layer: Layer) -> list[View]:
    """What the operator itself reads first for each result, in the result's shape."""
    problem, x, shape = layer.problem, layer.operands[0], layer.result.shape
    if problem.op == "gather":
        return list(spread_operands(layer))
    for axis in _folded(problem):
        x = x.sliced(axis, 0, 1)
    others = [layer.operands[1].sliced(-2, 0, 1)] if problem.op == "matmul" else []
    return [view.expanded(shape) for view in (x, *others)]


class ScalarItems(Items):
    operators = SCALAR_OPERATORS
    has_generic_kernels = False
    does_every_multiplication = False

    def has_types(self, problem: Problem) -> bool:
        return is_scalar(problem)

    def frame(self, layer: Layer, along: str) -> Frame:
        problem, views = layer.problem, [*_operands(layer), *tail_views(layer)]
        if isinstance(problem.operator, Elementwise):
            views = [view.expanded(problem.result) for view in layer.operands]
        frame = frame_along(layer.result.fastest_axis, layer.result, views, 2)
        return replace(frame, gathers=problem.operator.terms(problem) + len(problem.post))

    def operands(self, spec: KernelSpec, frame: Frame) -> None:
        problem, axes = spec.problem, (frame.row_axes, frame.column_axes)
        for name, view in zip("xz", _operands(spec.layer), strict=False):
            spec.macro(f"{name.upper()}_OF(p, c, at)", spec.read_values(name, view, *axes))
        self._operator(spec, frame)
        count, types = scalar_steps(problem), problem.step_types
        types = (problem.dtype, *types) if isinstance(problem.operator, Elementwise) else types
        links, steps = spec.tail()[: count + len(types) - len(problem.step_types)], []
        for number, (link, operand) in enumerate(links):
            operands = [f"v{number}"]
            if operand:
                spec.macro(f"E{number}_OF(p, c, at)", spec.read_values(f"e{number}", operand, *axes))
                operands.append(f"E{number}_OF(p, c, 0)")
            name, (before, after) = link.operator.name, types[number : number + 2]
            is_cast = name == "cast"
            value = scalars.converted(operands[0], before, after) if is_cast else scalars.step(name, operands, before)
            steps.append(f"const {scalars.c_type(types[number + 1])} v{number + 1} = {value};")
        first, last = types[0], f"v{len(links)}"
        spec.macro("VALUE", scalars.c_type(first))
        spec.fix(COPIES=problem.op == "copy" and not problem.post and problem.dtype is not BOOL)
        spec.macro("STEPS", " ".join(steps))
        if types[len(links)] is FP32:
            spec.write(*axes, done=len(links))
            spec.fix(ENDS_IN_FP32=1, WIDENS=problem.op == "cast" and not count and _is_plain(spec.layer.operands[0]))
            spec.macro("FINISH", f"lanes[l] = {last}")
        else:
            spec.fix(ENDS_IN_FP32=0, WIDENS=0)
            spec.macro("FINISH", spec.write_values(*axes, last))

    def _operator(self, spec: KernelSpec, frame: Frame) -> None:
        problem, x = spec.problem, spec.layer.operands[0]
        folded, dtype = _folded(problem), problem.step_types[0] if problem.op == "matmul" else problem.dtype
        spec.fix(GATHERS=problem.op == "gather", FOLDS=problem.op in ("reduce", "check", "matmul"))
        spec.index("TERM_AT", x, folded)
        spec.sizes(TERMS=math.prod(x.shape[axis] for axis in folded))
        term, fold = "X_OF(p, c, TERM_AT(r))", scalars.step("add", ["total", "term"], dtype)
        match problem.op:
            case "gather":
                spec.sizes(SIZE=x.shape[problem["axis"]], STRIDE=x.strides[problem["axis"]])
            case "uniform":
                spec.fix(DRAWS=1, STREAM=problem["stream"])
                for name, own in (("PLACE_AT", frame.row_axes), ("PLACE_OF", frame.column_axes)):
                    spec.index(name, View.dense("", problem.result), own)
            case "positions":
                spec.sizes(FIRST_POSITION=problem["start"])
            case "matmul":
                spec.index("OTHER_AT", other := spec.layer.operands[1], [len(other.shape) - 2])
                term += " - (int)*zero" * bool(spec.less_zero)
                term = scalars.step("mul", [term, "Z_OF(p, c, OTHER_AT(r))"], dtype)
            case "reduce" if problem["kind"] in ("max", "min"):
                fold = scalars.step(problem["kind"], ["total", "term"], dtype)
            case "check":
                spec.sizes(FIRST=problem["first"] if dtype.kind == "signed" else max(problem["first"], 0))
                spec.sizes(LAST=problem["last"])
                term, fold = f"(IS_INSIDE({term}) != {int(problem['inside'])})", "total | term"
        is_mean = problem.op == "reduce" and problem["kind"] == "mean"
        spec.macro("TERM", term)
        spec.macro("FOLD", fold)
        spec.macro("TOTAL", scalars.converted("total / (long)TERMS", dtype, dtype) if is_mean else "total")


def _is_plain(view: View) -> bool:
    """Whether C's own conversion of its type to a float is the right one."""
    return view.dtype.kind != "bool" and not view.dtype.is_narrow_float
