"""A graph as lines of JSON, with its constants' shapes but not their values."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from autotune.errors import InputError
from autotune.graph.graph import Graph, Node
from autotune.ops import Array, Problem, Shape
from autotune.ops.catalogue import make_problem, parse_problem, problem_for
from autotune.ops.dims import Dim, FixedSizeError, Scope, are_fixed, as_line, axes_in, stage_of
from autotune.ops.dtypes import FP32, INT64, DType, find_dtype
from autotune.ops.fallback import Subgraph
from autotune.ops.problem import SIZE
from autotune.ops.shapes import align, broadcast, check_size, format_order
from autotune.ops.stored_dims import SizeTable, size_reader

_line = partial(json.dumps, separators=(",", ":"))
_BOUNDED = ("less_equal", "equal", "max")
"""A single number that one of these compares with is kept, since a fusion may depend on it."""


@dataclass(frozen=True, eq=False)
class _Absent(Subgraph):
    """Stands for nodes of another framework, which an outline only names."""

    framework: str
    operators: tuple[str, ...]
    result: Shape
    dtype: DType = FP32

    def open(self, threads: int) -> Callable[..., Array]:
        raise InputError(f"{', '.join(self.operators)} runs in {self.framework}; load the model's own file")


def to_outline(graph: Graph, axes: Scope | None = None) -> list[str]:
    """`axes` are those of a graph with open sizes."""
    header = {"name": graph.name, "outputs": list(graph.outputs.items()), "types": graph.types, "notes": graph.notes}
    made = {node.name for node in graph.nodes}
    dtypes = {name: dtype.name for name, dtype in graph.dtypes.items() if name not in made}
    bounds = [node.inputs[1] for node in graph.nodes if node.op in _BOUNDED and node.problem.is_fp32]
    numbers = {
        x: str(graph.constants[x].item()) for x in bounds if x in graph.constants and graph.constants[x].size == 1
    }
    optional = {"dtypes": dtypes, "numbers": numbers, "states": graph.states}
    lines: list[Any] = [header | {key: value for key, value in optional.items() if value}]
    lines += _inputs(graph)
    lines += [["constant", name, graph.shapes[name]] for name in graph.constants]
    for node in graph.nodes:
        runs = node.problem["runs"] if node.problem.falls_back else None
        what = [runs.framework, runs.operators, runs.result, runs.dtype.name] if runs else _described(node.problem)
        lines.append(["node", node.name, [node.label, what, node.inputs]])
    if axes:
        table, known = SizeTable(), (list(axes.guards), list(axes.read.items()), list(axes.fixed.items()))
        lines[1:], lines[0]["axes"] = table.plain(lines[1:]), [*table.plain(known), sorted(axes.batches)]
        lines[0] |= {"open_axes": graph.open_axes, "sizes": table.to_json()}
    return list(map(_line, lines))


def _described(problem: Problem) -> Any:
    """Its text, or with open sizes the arguments of `make_problem`. The tail's operands then pass for scalars."""
    if not problem.is_open:
        return problem.text
    words: dict[str, Any] = {"op": problem.op, "shape": problem.shapes}
    for name, value in problem.attributes:
        if value != (attribute := problem.operator.attributes[name]).default:
            is_fixed = are_fixed(*value) if isinstance(value, tuple) else are_fixed(value)
            words[name] = attribute.format(value) if is_fixed else value
    links = (link if link.operand is None else replace(link, operand=(1,)) for link in problem.post)
    others = {
        "dtype": ",".join(map(str, problem.dtypes)),
        "post": ",".join(link.format((1,), 0) for link in links),
        "layout": ",".join(map(format_order, problem.layout or ())),
    }
    return words | {name: text for name, text in others.items() if text}


def _inputs(graph: Graph) -> list[Any]:
    return [["input", name, graph.shapes[name]] for name in graph.inputs]


def input_lines(graph: Graph) -> list[str]:
    """Those that follow the header of its outline."""
    return list(map(_line, _inputs(graph)))


def from_outline(
    lines: Sequence[str], values: Callable[[str], Array] | None = None, axes: Scope | None = None
) -> Graph:
    """`values` gives a constant's bytes. Without it, each constant is ones that take no memory: enough to plan a
    model, and to build its kernels. `axes` is an empty scope, for an outline with open sizes to fill.

    Every shape is checked, so an outline from anywhere gives a graph whose kernels stay inside their tensors. What
    such a check needs of an open size becomes a guard, whether or not the outline lists it.
    """
    try:
        header, *entries = map(json.loads, lines)
        types = {name: np.dtype(kind).name for name, kind in header["types"].items()}
        graph = Graph(str(header["name"]), outputs=dict(header["outputs"]), types=types, notes=list(header["notes"]))
        if not all(isinstance(text, str) for text in (*graph.outputs, *graph.notes)):
            raise TypeError("a name or a note is no text")
        graph.states = {name: [value + 0 for value in first] for name, first in header.get("states", {}).items()}
        if axes:
            read = size_reader(header["sizes"], axes)
            guards, sizes, fixed, batches = read(header["axes"])
            axes.guards, axes.read, axes.batches = dict.fromkeys(guards), dict(sizes), set(batches)
            axes.fixed, entries = dict(fixed), list(map(read, entries))
            graph.open_axes = {name: tuple(own) for name, own in header["open_axes"].items()}
        parse = cache(parse_problem)
        for kind, name, details in entries:
            if name in graph.shapes or not isinstance(name, str):
                raise ValueError(name)
            dtype = find_dtype(header.get("dtypes", {}).get(name, FP32))
            if kind == "node":
                _add_node(graph, parse, name, *details)
            elif kind == "input":
                graph.input(name, _shape(details), dtype)
            else:
                number = float(header.get("numbers", {}).get(name, 1))
                shape, ones = _shape(details), np.broadcast_to(dtype.convert(number), _shape(details))
                graph.constants[name] = values(name).view(dtype.numpy).reshape(shape) if values else ones
                graph.declare(name, shape, dtype)
        graph.output_shapes  # noqa: B018  (each output exists)
        if axes:
            _check_axes(graph, axes)
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, FixedSizeError) as error:
        raise InputError(f"a stored graph cannot be read ({error!r}); tune or export the model again") from None
    return graph


def _shape(sizes: Sequence[int]) -> Shape:
    if not all(type(size) in (int, Dim) and size >= 0 for size in sizes):
        raise ValueError(sizes)
    check_size(tuple(sizes))
    return tuple(sizes)


def _add_node(
    graph: Graph, parse: Callable[[str], Problem], name: str, label: str, what: Any, inputs: Sequence[str]
) -> None:
    shapes, dtypes = [graph.shapes[tensor] for tensor in inputs], tuple(map(graph.dtype, inputs))
    if isinstance(what, str):
        problem = parse(what)
    elif isinstance(what, dict):
        problem = _with_tail_operands(make_problem(**what), shapes)
    else:
        absent = _Absent(what[0], tuple(what[1]), _shape(what[2]), *map(find_dtype, what[3:]))
        problem = problem_for("fallback", shapes, {"runs": absent}, dtypes)
    if dtypes != problem.operand_types or any(
        align(given, len(wanted)) != wanted for given, wanted in zip(shapes, problem.operands, strict=True)
    ):
        raise ValueError(name)
    graph.nodes.append(Node(name, problem, tuple(inputs), str(label)))
    graph.declare(name, _shape(problem.result) if problem.is_open else problem.result, problem.result_type)


def _with_tail_operands(problem: Problem, shapes: Sequence[Shape]) -> Problem:
    result, given = problem.result, list(shapes[len(problem.own_operands) :])
    if broadcast(result, *given) != result:
        raise ValueError(given)
    links = (a if a.operand is None else replace(a, operand=align(given.pop(0), len(result))) for a in problem.post)
    return replace(problem, post=tuple(links))


def _check_axes(graph: Graph, axes: Scope) -> None:
    """A run has to know each axis before a layer needs it: from an input's shape, or from a tensor that it has made."""
    given = [size for name in graph.inputs for size in graph.shapes[name]]
    known = {line[0] for size in given if (line := as_line(size))}
    waiting = [(graph.outputs[name], name.removeprefix(SIZE)) for name in graph.outputs if name.startswith(SIZE)]
    if [name for _, name in waiting] != list(axes.read) or stage_of(*given) or not known.issuperset(axes_in(*given)):
        raise ValueError(given)
    made, stage = {*graph.inputs, *graph.constants}, 0
    for node in (None, *graph.nodes):
        if node:
            values = (value if isinstance(value, tuple) else (value,) for _, value in node.problem.attributes)
            if not known.issuperset(axes_in(*node.problem.result, *(size for row in values for size in row))):
                raise ValueError(node.name)
            made.add(node.name)
        while waiting and waiting[0][0] in made:
            (tensor, name), stage = waiting.pop(0), stage + 1
            new = {line[0] for size in [axes.read[name]] if (line := as_line(size))} - known
            if graph.dtype(tensor) is not INT64 or set(graph.shapes[tensor]) - {1} or {a.stage for a in new} - {stage}:
                raise ValueError(name)
            known |= new
    if not known.issuperset(axes_in(*axes.guards, *axes.read.values())):
        raise ValueError(axes.read)
