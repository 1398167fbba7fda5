"""Decides where each tensor lives: its order in memory, and the larger buffer that its maker should write into."""

import math

import numpy as np

from autotune.graph.graph import Graph, Node
from autotune.graph.view import View, parts
from autotune.ops.dims import are_fixed, stage_of
from autotune.ops.operators.recurrent import STEPS
from autotune.ops.problem import Elementwise
from autotune.ops.shapes import CHANNELS_LAST, Order, plain_order

FEW_CHANNELS = 4
"""An image with no more channels than this fills vectors better along its rows."""
LINE = 16  # floats in a cache line
_IN_PLAIN_ORDER = ("matmul", "matmul_nbits", "gather", "nonzero", "suppress", "fallback", *STEPS)


def derived_view(node: Node, x: View) -> View | None:
    """The result of a node that only renames its input's values, where strides can express it."""
    problem = node.problem
    if node.op == "reshape":
        return x.reshaped(problem["to"])
    if node.op == "transpose":
        return x.transposed(problem["axes"])
    if node.op == "expand":
        return x.expanded(problem["to"])
    if node.op == "bitcast" and x.strides[0] <= 1 and x.offset % (dtype := problem.result_type).bytes == 0:
        return View(x.buffer, x.offset // dtype.bytes, problem.result, (1,), dtype)
    if node.op == "slice":
        return x.sliced(problem["axis"], problem["start"], problem["size"], problem["step"])
    return None


def _placing_stage(node: Node) -> int:
    """In which a run knows where all of its result goes. A concat of x[:k] and x[k:] has its size sooner."""
    shapes = node.problem.shapes if node.op == "concat" else (node.problem.result,)
    return stage_of(*(size for shape in shapes for size in shape))


class Storage:
    def __init__(self, graph: Graph, outputs: dict[str, View]) -> None:
        self._graph, self._readers = graph, graph.readers()
        self.orders: dict[str, Order] = {name: plain_order(len(graph.shapes[name])) for name in graph.shapes}
        for node in graph.nodes:
            self.orders[node.name] = self._natural_order(node)
        self._homes = {tensor: outputs[name] for name, tensor in reversed(graph.outputs.items())}
        # Backwards, so that the widest concat of a tensor claims it and the narrower ones become views.
        for node in reversed(graph.nodes):
            self._pass_home_back(node)

    def destination(self, node: Node) -> View:
        """Where a node writes: straight into the concat or the output that wants it, unless that means scattering."""
        fresh, home = self.fresh(node.name, self.orders[node.name]), self._homes.get(node.name)
        if home is None or _placing_stage(node) > stage_of(*home.shape):
            return fresh
        transposes_well = isinstance(node.problem.operator, Elementwise) or node.op == "softmax"
        unread = all(reader.op == "concat" for reader in self._readers[node.name])
        return home if home.fastest_axis == fresh.fastest_axis or (transposes_well and unread) else fresh

    def fresh(self, tensor: str, order: Order, buffer: str = "") -> View:
        shape, row = self._graph.shapes[tensor], 0
        reshaped = any(node.op in ("reshape", "transpose") for node in self._readers[tensor])
        has_rows = len(order) > 1 and are_fixed(shape[order[-1]]) and shape[order[-1]] != math.prod(shape)
        if has_rows and not reshaped and order[-1] != 3:
            width = shape[order[-1]]
            whole_lines = -(-width // LINE) * LINE
            # Rows that start on a cache line, if that wastes little; and not a multiple of 1 KiB apart, where the
            # rows of one register tile would compete for the same few sets of the L1 cache.
            row = whole_lines + LINE * (whole_lines % 256 == 0) if whole_lines <= 1.2 * width else 0
        return View.dense(buffer or f"tensor:{tensor}", shape, order, row, self._graph.dtype(tensor))

    def _natural_order(self, node: Node) -> Order:
        shape, first = node.problem.result, node.inputs[0]
        if node.problem.operator.spatial:
            return plain_order(len(shape)) if node.name in self._graph.writing_planes else CHANNELS_LAST
        if any(first == cache.input for cache in self._graph.caches):
            return plain_order(len(shape))
        if node.op in ("reshape", "transpose", "expand", "slice"):
            view = derived_view(node, View.dense("", self._graph.shapes[first], self.orders[first]))
            return view.order if view else plain_order(len(shape))
        if node.op == "attention":  # heads side by side, if that is how they are read
            turns = [reader.problem["axes"] for reader in self._readers[node.name] if reader.op == "transpose"]
            return next((axes for axes in turns if axes[-1] == len(shape) - 1), plain_order(len(shape)))
        if node.op in _IN_PLAIN_ORDER or len(self.orders[first]) != len(shape):
            return plain_order(len(shape))
        if node.op == "concat" and any(self.orders[tensor] == CHANNELS_LAST for tensor in node.inputs):
            return CHANNELS_LAST
        return self.orders[first]

    def _pass_home_back(self, node: Node) -> None:
        first, home = node.inputs[0], self._homes.get(node.name)
        wishes: list[View | None] = []
        if node.op == "concat":
            axis = node.problem["axis"]
            wishes += parts(self.destination(node), axis, [shape[axis] for shape in node.problem.shapes])
        elif home and node.op == "reshape":
            wishes.append(home.reshaped(self._graph.shapes[first]))
        elif home and node.op == "transpose":
            wishes.append(home.transposed(np.argsort(node.problem["axes"]).tolist()))
        for tensor, wish in zip(node.inputs, wishes, strict=False):
            if wish and _placing_stage(node) <= stage_of(*wish.shape):  # or it is made before its place is known
                self._homes.setdefault(tensor, wish)
