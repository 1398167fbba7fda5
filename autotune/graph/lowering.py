"""Turns a fused graph into layers. Data movement becomes views where it can, and `copy` layers where it cannot."""

import math
from collections.abc import Sequence
from dataclasses import replace

from autotune.errors import InputError
from autotune.graph.graph import Graph, Node
from autotune.graph.layers import CARRIED, Layer, Network
from autotune.graph.storage import FEW_CHANNELS, Storage, derived_view
from autotune.graph.view import View, joined, parts
from autotune.ops import Problem, make_problem
from autotune.ops.dims import magnitude
from autotune.ops.operators.loops import LOOPING
from autotune.ops.problem import FAULT, SIZE
from autotune.ops.shapes import CHANNELS_LAST, plain_order

Sources = frozenset[int | str]


def lower(graph: Graph) -> Network:
    return _Lowering(graph).network()


class _Lowering:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.inputs = {name: self.whole(f"input:{name}", name) for name in graph.inputs}
        self.outputs = {name: self.whole(f"output:{name}", tensor) for name, tensor in graph.outputs.items()}
        for cache in graph.caches:
            view = self.outputs[cache.output]
            roomy = (*view.shape[: cache.axis], cache.room, *view.shape[cache.axis + 1 :])
            self.outputs[cache.output] = replace(view, strides=View.dense("", roomy).strides)
        self.storage = Storage(graph, self.outputs)
        self.views = {name: self.whole(f"constant:{name}", name) for name in graph.constants}
        self.views |= self.inputs
        self.sources: dict[str, Sources] = dict.fromkeys(graph.constants, frozenset())
        self.sources |= {name: frozenset([name]) for name in graph.inputs}
        self.turned: dict[tuple[str, int], tuple[View, Sources]] = {}
        self.layers: list[Layer] = []

    def whole(self, buffer: str, tensor: str) -> View:
        return View.dense(buffer, self.graph.shapes[tensor], dtype=self.graph.dtype(tensor))

    def network(self) -> Network:
        waiting = dict(self.graph.outputs)
        sizes = [name for name in waiting if name.startswith(SIZE)]
        for node in (None, *self.graph.nodes):
            if node:
                self.check(node)
                self.views[node.name], self.sources[node.name] = self.place(node)
            while sizes and (tensor := waiting[sizes[0]]) in self.views:  # the next layer may need it
                self.move(tensor, self.views[tensor], self.sources[tensor], self.outputs[sizes[0]])
                del waiting[sizes.pop(0)]
        for name, tensor in waiting.items():
            self.move(name, self.views[tensor], self.sources[tensor], self.outputs[name])
        constants = {f"constant:{name}": value for name, value in self.graph.constants.items()}
        return Network(
            self.graph.name, tuple(self.layers), self.inputs, self.outputs, constants, caches=self.graph.caches
        )

    def check(self, node: Node) -> None:
        """A kernel cannot fail, so a layer before it tests its precondition, and the result is an output."""
        rule, label = node.problem.operator.precondition(node.problem), node.label or node.name
        if not rule or (tensor := node.inputs[rule.operand]) in self.graph.constants:
            return
        x, name = self.views[tensor], f"{FAULT}layer {label!r} {rule.fault}"
        problem = make_problem("check", x.shape, first=rule.first, last=rule.last, inside=rule.inside, dtype=x.dtype)
        name += " " * sum(output.rstrip() == name for output in self.outputs)
        self.outputs[name] = View.dense(f"output:{name}", problem.result, dtype=problem.result_type)
        self.emit(f"{label}.check", problem, [x], self.outputs[name], self.sources[tensor])

    def emit(self, name: str, problem: Problem, operands: Sequence[View], result: View, sources: Sources) -> Sources:
        views = tuple(view.aligned(len(shape)) for view, shape in zip(operands, problem.operands, strict=True))
        problem = problem.stored_as(views[0].order, result.order)
        self.layers.append(Layer(name, problem, views, result, tuple(sorted(sources, key=str))))
        return frozenset([len(self.layers) - 1])

    def move(self, name: str, origin: View, sources: Sources, target: View) -> Sources:
        if origin == target or 0 in origin.shape:
            return sources
        return self.emit(name, make_problem("copy", origin.shape, dtype=origin.dtype), [origin], target, sources)

    def place(self, node: Node) -> tuple[View, Sources]:
        name, x, sources = node.label or node.name, self.views[node.inputs[0]], self.sources[node.inputs[0]]
        if node.op in LOOPING:
            return self.loop(node)
        view = derived_view(node, x)
        if view and not view.runs_backwards:
            return view, sources
        target = self.storage.destination(node)
        if view:  # only the copy kernel reads backwards
            return target, self.move(name, view, sources, target)
        if node.op == "reshape":
            target = target if target.reshaped(x.shape) else self.whole(f"tensor:{node.name}", node.name)
            return target, self.move(name, x, sources, _reshaped(target, x.shape))
        if node.op == "shuffle":
            batch, channels, *image = x.shape
            groups = node.problem["groups"]
            origin = _reshaped(x, (batch, groups, channels // groups, *image)).transposed((0, 2, 1, 3, 4))
            return target, self.move(name, origin, sources, _reshaped(target, origin.shape))
        if node.op == "concat":
            return self.concatenate(node, target)
        operands = [self.operand(node, index) for index in range(len(node.inputs))]
        sources = frozenset().union(*(read for _, read in operands))
        return target, self.emit(name, node.problem, [view for view, _ in operands], target, sources)

    def loop(self, node: Node) -> tuple[View, Sources]:
        name, x, sources = node.label or node.name, self.views[node.inputs[0]], self.sources[node.inputs[0]]
        if node.op == "after":
            return x, sources
        if node.op == "carry":
            memory = self.whole(CARRIED + node.name, node.name)
            return memory, self.move(name, x, sources, memory.sliced(0, node.problem["rows"] - 1, 1))
        memory = self.views[node.inputs[1]]
        row = memory.sliced(0, node.problem["row"], 1).expanded(x.shape)
        return memory, self.sources[node.inputs[1]] | self.move(name, x, sources, row)

    def concatenate(self, node: Node, target: View) -> tuple[View, Sources]:
        axis, views = node.problem["axis"], [self.views[tensor] for tensor in node.inputs]
        sources = [self.sources[tensor] for tensor in node.inputs]
        whole = joined(views, axis)
        if whole is None or whole.runs_backwards:
            whole, slots = target, parts(target, axis, [view.shape[axis] for view in views])
            name = node.label or node.name
            sources = [self.move(name, *moved) for moved in zip(views, sources, slots, strict=True)]
        return whole, frozenset().union(*sources)

    def operand(self, node: Node, index: int) -> tuple[View, Sources]:
        """Kernels accept any strides, but an image of many channels is worth turning channels last, once. So
        is a table into whole rows, if a gather takes many."""
        tensor, operator = node.inputs[index], node.problem.operator
        view, sources = self.views[tensor], self.sources[tensor]
        if index in node.problem.weights and tensor not in self.graph.constants:
            raise InputError(f"layer {node.label or node.name!r} computes its weights; export them as constants")
        is_image = operator.spatial and index == 0 and node.name not in self.graph.reading_planes
        is_table = index == 0 and _gathers_many_rows(node) and node.inputs[1] not in self.graph.constants
        axis = 1 if is_image else -1
        if not (is_image or is_table) or magnitude(view.shape[axis]) <= FEW_CHANNELS or view.strides[axis] == 1:
            return view, sources
        if (tensor, axis) not in self.turned:
            order, prefix = (CHANNELS_LAST, "channels-last") if is_image else (plain_order(len(view.shape)), "rows")
            target = self.storage.fresh(tensor, order, f"{prefix}:{tensor}")
            self.turned[tensor, axis] = target, self.move(tensor, view, sources, target)
        return self.turned[tensor, axis]


def _gathers_many_rows(node: Node) -> bool:
    if node.op != "gather" or node.problem["elements"]:
        return False
    (table, indices), axis = node.problem.shapes, node.problem["axis"]
    return axis < len(table) - 1 and 8 * math.prod(map(magnitude, indices)) >= magnitude(table[axis])


def _reshaped(view: View, shape: tuple[int, ...]) -> View:
    reshaped = view.reshaped(shape)
    assert reshaped, "splitting an axis, or reshaping a plain buffer, never needs a copy"
    return reshaped
