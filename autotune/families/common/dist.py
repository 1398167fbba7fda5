"""dist on either backend: its operands as rows and columns, and the kind of its norm."""

import math

from autotune.families.spec import KernelSpec, float_bits
from autotune.graph.layers import Layer, lone_layer
from autotune.graph.view import View
from autotune.ops import Problem
from autotune.ops.shapes import broadcast

_NORMS = {math.inf: 5, -math.inf: 6} | {float(p): min(p, 3) for p in range(9)}  # as in dist.h
_ANY_POWER = 4


def _frame(layer: Layer) -> tuple[list[View], list[int], list[int]]:
    """The operands, and the axes of their rows and columns. The columns are as many as both have in one run."""
    whole = broadcast(*layer.problem.shapes)
    views = [view.expanded(whole) for view in layer.operands[:2]]
    rows, columns = list(views[layer.operands[1].size > layer.operands[0].size].order), list[int]()
    while rows and all(len(view.runs([rows[-1], *columns])) <= 1 for view in views):
        columns.insert(0, rows.pop())
    return views, rows, columns


def rows_and_width(layer: Layer) -> tuple[int, int]:
    (view, _), rows, columns = _frame(layer)
    return math.prod(view.shape[axis] for axis in rows), math.prod(view.shape[axis] for axis in columns)


def work_of(problem: Problem) -> tuple[int, int, int]:
    """The rows, the width, and the operations for one vector."""
    return *rows_and_width(lone_layer(problem)), 3 if problem["p"] in _NORMS else 20


def describe_dist(spec: KernelSpec) -> None:
    views, rows, columns = _frame(spec.layer)
    for name, view in zip("ab", views, strict=True):
        spec.read(name, view, rows, columns)
    spec.sizes(**dict(zip(("ROWS", "WIDTH"), rows_and_width(spec.layer), strict=True)))
    spec.define(NORM=_NORMS.get(spec.problem["p"], _ANY_POWER))
    spec.pass_at_launch(P_BITS=float_bits(spec.problem["p"]))
    spec.write((), ())
