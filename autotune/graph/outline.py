"""A graph as lines of JSON, with its constants' shapes but not their values."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from autotune.errors import InputError
from autotune.graph.graph import Graph, Node
from autotune.ops import Array, Shape
from autotune.ops.catalogue import parse_problem, problem_for
from autotune.ops.dtypes import FP32, DType, find_dtype
from autotune.ops.fallback import Subgraph
from autotune.ops.shapes import align, check_size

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


def to_outline(graph: Graph) -> list[str]:
    header = {"name": graph.name, "outputs": list(graph.outputs.items()), "types": graph.types, "notes": graph.notes}
    made = {node.name for node in graph.nodes}
    dtypes = {name: dtype.name for name, dtype in graph.dtypes.items() if name not in made}
    bounds = [node.inputs[1] for node in graph.nodes if node.op in _BOUNDED and node.problem.is_fp32]
    numbers = {
        x: str(graph.constants[x].item()) for x in bounds if x in graph.constants and graph.constants[x].size == 1
    }
    lines: list[Any] = [header | {key: value for key, value in (("dtypes", dtypes), ("numbers", numbers)) if value}]
    lines += _inputs(graph)
    lines += [["constant", name, graph.shapes[name]] for name in graph.constants]
    for node in graph.nodes:
        runs = node.problem["runs"] if node.problem.falls_back else None
        what = [runs.framework, runs.operators, runs.result, runs.dtype.name] if runs else node.problem.text
        lines.append(["node", node.name, [node.label, what, node.inputs]])
    return list(map(_line, lines))


def _inputs(graph: Graph) -> list[Any]:
    return [["input", name, graph.shapes[name]] for name in graph.inputs]


def input_lines(graph: Graph) -> list[str]:
    """Those that follow the header of its outline."""
    return list(map(_line, _inputs(graph)))


def from_outline(lines: Sequence[str], values: Callable[[str], Array] | None = None) -> Graph:
    """`values` gives a constant's bytes. Without it, each constant is ones that take no memory: enough to plan a
    model, and to build its kernels.

    Every shape is checked, so an outline from anywhere gives a graph whose kernels stay inside their tensors.
    """
    try:
        header, *entries = map(json.loads, lines)
        types = {name: np.dtype(kind).name for name, kind in header["types"].items()}
        graph = Graph(str(header["name"]), outputs=dict(header["outputs"]), types=types, notes=list(header["notes"]))
        for kind, name, details in entries:
            if name in graph.shapes or not isinstance(name, str):
                raise ValueError(name)
            dtype = find_dtype(header.get("dtypes", {}).get(name, FP32))
            if kind == "node":
                _add_node(graph, name, *details)
            elif kind == "input":
                graph.input(name, _shape(details), dtype)
            else:
                number = float(header.get("numbers", {}).get(name, 1))
                shape, ones = _shape(details), np.broadcast_to(dtype.convert(number), _shape(details))
                graph.constants[name] = values(name).view(dtype.numpy).reshape(shape) if values else ones
                graph.declare(name, shape, dtype)
        graph.output_shapes  # noqa: B018  (each output exists)
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(f"a stored graph cannot be read ({error!r}); tune or export the model again") from None
    return graph


def _shape(sizes: Sequence[int]) -> Shape:
    if not all(type(size) is int and size >= 0 for size in sizes):
        raise ValueError(sizes)
    check_size(tuple(sizes))
    return tuple(sizes)


def _add_node(graph: Graph, name: str, label: str, what: Any, inputs: Sequence[str]) -> None:
    shapes, dtypes = [graph.shapes[tensor] for tensor in inputs], tuple(map(graph.dtype, inputs))
    if isinstance(what, str):
        problem = parse_problem(what)
    else:
        absent = _Absent(what[0], tuple(what[1]), _shape(what[2]), *map(find_dtype, what[3:]))
        problem = problem_for("fallback", shapes, {"runs": absent}, dtypes)
    if dtypes != problem.operand_types or any(
        align(given, len(wanted)) != wanted for given, wanted in zip(shapes, problem.operands, strict=True)
    ):
        raise ValueError(name)
    graph.nodes.append(Node(name, problem, tuple(inputs), str(label)))
    graph.declare(name, problem.result, problem.result_type)
