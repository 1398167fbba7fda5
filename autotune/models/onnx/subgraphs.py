"""`If` and `Loop`. What is known at import picks a branch or unrolls the turns; the rest is decided in each run."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from autotune.errors import InputError
from autotune.models import control
from autotune.models.builder import Builder, DataSizeError, Value, held, holds_sizes
from autotune.models.converters import UnsupportedError
from autotune.models.onnx import messages as onnx
from autotune.models.onnx.converters import CONVERTERS
from autotune.models.onnx.file import nested, node_name, operator_label, subgraphs, with_prefix
from autotune.models.onnx.flow import Flow, Step
from autotune.models.onnx.inference import may_stop_early
from autotune.models.onnx.types import is_half, is_number, seen_as
from autotune.ops.dims import agree, axes_in, stage_of, typical

NATIVE = frozenset((*CONVERTERS, "If", "Loop", "Range", "NonZero", "ConstantOfShape"))
"""The operators that need no other engine, given axes for sizes that depend on the data."""
MOST_UNROLLED = 64


class Walker(Protocol):
    """What reads a graph's nodes."""

    flow: Flow
    build: Builder
    tensors: dict[str, Value]
    unsupported: set[str]

    def read(self, graph: onnx.GraphProto) -> None: ...
    def visit(self, step: Step) -> None: ...
    def hold(self, name: str, tensor: Value, dtype: np.dtype) -> None: ...


def read_if(walk: Walker, step: Step) -> None:
    node, build, graphs = step.node, walk.build, {attribute.name: attribute.g for attribute in step.node.attribute}
    branches = [graphs["then_branch"], graphs["else_branch"]]
    if node.input[0] in walk.flow.constants:  # exporters guard a squeeze or a resize with a test of a shape
        branch = with_prefix(branches[not walk.flow.constants[node.input[0]].item()], f"{step.makes[0]}/")
        walk.read(branch)
        for name, output in zip(node.output, branch.output, strict=True):
            _visit(walk, "Identity", [output.name], name)
        return
    build.layer, read, errors = node_name(node), {}, []
    for gate, side, graph in zip(control.gates_of(build, walk.tensors[node.input[0]]), "12", branches, strict=True):
        with control.behind(build, gate):
            try:
                read[gate] = _read_whole(walk, with_prefix(graph, f"{step.makes[0]}/{side}/"))
            except InputError as error:
                errors.append(error)
                _refuse_branch(walk, step, error)
    if not read:
        raise errors[0]
    for name, *results in zip(node.output, *read.values(), strict=True):
        build.layer = node_name(node)
        values = [_value(walk, result) for result in results]
        if len({len(build.shape(x)) for x in values}) > 1:
            raise UnsupportedError("with branches of two ranks")
        if name in step.makes:
            y = control.chosen(build, list(zip(read, values, strict=True)))
            walk.hold(name, y, walk.flow.type_of(results[0]))


def _refuse_branch(walk: Walker, step: Step, error: InputError) -> None:
    """A model may pick the branch that suits its input's size. At other sizes it has to be read again."""
    build, sizes = walk.build, (size for name in step.reads for size in walk.flow.shapes.get(name, ()))
    assert build.axes
    build.axes.doubt_guesses()
    for axis in axes_in(*sizes):
        if not axis.stage:
            excess = axis.at({}) - typical(axis.at({}))
            axis.scope.guards |= dict.fromkeys((excess, -excess))
    build.layer = node_name(step.node)
    build.fail_if(np.ones(1, bool), f"takes a branch in which {str(error).partition('; ')[0]}")


def read_loop(walk: Walker, step: Step) -> None:
    node, flow, build = step.node, walk.flow, walk.build
    (graph,), turns = subgraphs(node), None
    if any(inner.op_type.startswith("Random") for inner in nested(graph.node)):
        raise UnsupportedError("with random numbers")
    if not may_stop_early(flow, node) and not holds_sizes(stated := flow.constants[node.input[0]]):
        turns = max(stated.item(), 0) if not node.input[1] or flow.constants[node.input[1]].item() else 0
        if 0 < turns <= MOST_UNROLLED and NATIVE.issuperset(map(operator_label, nested(graph.node))):
            return _unroll(walk, step, graph, turns)
    if not build.reads_sizes:
        raise DataSizeError
    build.layer, body = node_name(node), with_prefix(graph, f"{step.makes[0]}/")
    count, condition, *first = (_value(walk, name) if name else None for name in node.input)
    loop = control.Loop(build, count, condition, [x for x in first if x is not None])
    with loop.body():
        flow.constants[body.input[1].name] = np.ones((), bool)
        types = [np.dtype(np.int64), *map(flow.type_of, node.input[2:])]
        for given, x, dtype in zip([body.input[0], *body.input[2:]], [loop.turn, *loop.values], types, strict=True):
            walk.hold(given.name, x, dtype)
        results = _read_whole(walk, body)
        build.layer = node_name(node)
        condition, *values = (_value(walk, name) for name in results)
        values, stacked = values[: len(first)], values[len(first) :]
        for before, after in zip(map(build.shape, loop.values), map(build.shape, values), strict=True):
            if len(before) != len(after) or not all(map(agree, before, after)):
                raise UnsupportedError("with a value whose shape changes")
        for x in stacked:
            if stage_of(*build.shape(x)) > stage_of(build.gate):
                raise UnsupportedError("with a value whose shape changes")
            loop.stack(x)
        loop.repeat(condition, values)
    for name, y, like in zip(node.output, loop.results(turns), results[1:], strict=True):
        walk.hold(name, y, flow.type_of(like))
    return None


def _unroll(walk: Walker, step: Step, graph: onnx.GraphProto, turns: int) -> None:
    node, rows = step.node, []
    values = list(node.input[2:])
    for turn in range(turns):
        body = with_prefix(graph, f"{step.makes[0]}/{turn}/")
        number, condition, *given = (value.name for value in body.input)
        walk.flow.constants |= {number: np.array(turn, np.int64), condition: np.ones((), bool)}
        for name, value in zip(given, values, strict=True):
            _visit(walk, "Identity", [value], name)
        walk.read(body)
        results = [value.name for value in body.output[1:]]
        values = results[: len(given)]
        rows.append(results[len(given) :])
    for name, value in zip(node.output, values, strict=False):
        _visit(walk, "Identity", [value], name)
    for name, parts in zip(node.output[len(values) :], zip(*rows, strict=True), strict=True):
        walk.flow.constants[first_axis := f"{name}/axes"] = np.zeros(1, np.int64)
        axes, attributes = ([first_axis], {}) if walk.flow.file.opset >= 13 else ([], {"axes": [0]})
        for turn, part in enumerate(parts):
            _visit(walk, "Unsqueeze", [part, *axes], f"{name}/row{turn}", **attributes)
        _visit(walk, "Concat", [f"{name}/row{turn}" for turn in range(turns)], name, axis=0)


def _visit(walk: Walker, op: str, inputs: Sequence[str], output: str, **attributes: Any) -> None:
    walk.visit(Step(onnx.helper.make_node(op, inputs, [output], **attributes), list(inputs), [True]))


def _read_whole(walk: Walker, graph: onnx.GraphProto) -> list[str]:
    """The names of its outputs."""
    walk.read(graph)
    if walk.unsupported:
        raise UnsupportedError
    return [value.name for value in graph.output]


def _value(walk: Walker, name: str) -> Value:
    """In its own type."""
    if not (is_number(dtype := walk.flow.type_of(name)) or is_half(dtype)):
        raise UnsupportedError(f"of {dtype.name}")
    x = walk.tensors[name] if name in walk.tensors else walk.flow.constants[name]
    return walk.build.cast(walk.build.as_tensor(x, seen_as(dtype)), held(seen_as(dtype)))
