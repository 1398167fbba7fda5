"""Leaves shuffled channels where their makers wrote them, and has their readers fetch them from there.

A shuffle, and any split or concat of channels after it, only changes a list of where each channel lies. The makers
write side by side into one wide tensor. A 1×1 convolution reads its channels from that through a table, and a
depthwise one runs over each run of neighbouring channels, after which the result is again such a list.

A quantised file may rescale the channels that pass a block by. Those must be copied anyway, so they alone are shuffled.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from autotune.graph.editor import pruned
from autotune.graph.graph import Graph, Node
from autotune.graph.rewrites.regions import is_plain_pointwise
from autotune.graph.sites import Offer
from autotune.ops import Array
from autotune.ops.problem import Elementwise
from autotune.ops.shapes import align

_SHUFFLES = ("shuffle", "interleave")


@dataclass(frozen=True)
class _Channels:
    makers: tuple[str, ...]
    places: Array
    """For each channel, its place in the concat of the makers."""


def _runs(places: Array) -> list[tuple[int, int]]:
    """Ascending places as starts and counts."""
    return [(int(run[0]), len(run)) for run in np.split(places, np.flatnonzero(np.diff(places) != 1) + 1)]


class _Tracker:
    def __init__(self, graph: Graph, shuffles: Collection[str], copied: Collection[str]) -> None:
        self._shuffles, self._copied = shuffles, copied
        self.graph = replace(
            graph, nodes=[], shapes=dict(graph.shapes), constants=dict(graph.constants), dtypes=dict(graph.dtypes)
        )
        self._lists: dict[str, _Channels] = {}
        self._wide: dict[tuple[str, ...], str] = {}

    def add(self, node: Node) -> None:
        """The node stays for any reader that cannot follow a list, and is pruned if there is none."""
        listed = self._lists.get(node.inputs[0])
        fixed = all(tensor in self.graph.constants for tensor in node.inputs[1:])
        if listed and fixed and is_plain_pointwise(node.problem) and _has_kernels(node):
            node = self._pointwise(node, listed)
        elif found := self._moved(node) or (listed and fixed and self._by_channel(node, listed)):
            if node.name in self._copied and (copy := self._interleaved(node, found)):
                node = copy
            else:
                self._lists[node.name] = found
        self.graph.nodes.append(node)

    def _width(self, tensor: str) -> int:
        return self.graph.shapes[tensor][1]

    def _moved(self, node: Node) -> _Channels | None:
        problem = node.problem
        regroups = node.op in ("concat", "slice") and problem["axis"] == 1 and self._lists.keys() & node.inputs
        if not regroups and not (node.name in self._shuffles and len(problem.result) == 4):
            return None
        parts = [self._lists.get(t) or _Channels((t,), np.arange(self._width(t))) for t in node.inputs]
        makers = tuple(dict.fromkeys(maker for part in parts for maker in part.makers))
        ends = dict(zip(makers, np.cumsum([self._width(maker) for maker in makers]), strict=True))
        spans = {maker: np.arange(end - self._width(maker), end) for maker, end in ends.items()}
        places = np.concatenate([np.concatenate([spans[m] for m in part.makers])[part.places] for part in parts])
        if node.op == "slice":
            places = places[problem["start"] + problem["step"] * np.arange(problem["size"])]
        elif node.op != "concat":
            places = places.reshape(problem["groups"] if node.op == "shuffle" else 2, -1).T.ravel()
        return _Channels(makers, places) if len(set(places)) == len(places) else None

    def _emit(self, node: Node, op: str, *operands: str | Array, **attributes: object) -> str:
        name = self.graph.add(op, *operands, name=node.name, **attributes)
        if name not in self.graph.constants:
            self.graph.nodes[-1] = replace(self.graph.nodes[-1], label=node.label or node.name)
        return name

    def _span(self, node: Node, makers: tuple[str, ...], start: int, size: int) -> str:
        if makers not in self._wide:
            self._wide[makers] = self._emit(node, "concat", *makers, axis=1) if len(makers) > 1 else makers[0]
        wide = self._wide[makers]
        return wide if size == self._width(wide) else self._emit(node, "slice", wide, start=start, size=size)

    def _last_as(self, node: Node) -> Node:
        return replace(self.graph.nodes.pop(), name=node.name)

    def _like(self, tensor: str, values: Array) -> str:
        return self.graph.constant(values, dtype=self.graph.dtype(tensor))

    def _interleaved(self, node: Node, listed: _Channels) -> Node | None:
        halves = [_runs(listed.places[first::2]) for first in (0, 1) if len(listed.places) % 2 == 0]
        if [len(runs) for runs in halves] != [1, 1]:
            return None
        self._emit(node, "interleave", *(self._span(node, listed.makers, *runs[0]) for runs in halves))
        return self._last_as(node)

    def _pointwise(self, node: Node, listed: _Channels) -> Node:
        order = np.argsort(listed.places)
        first, (w, *zero) = int(listed.places.min()), node.inputs[1:]
        weights = self._like(w, self.graph.constants[w][:, order])
        x = self._span(node, listed.makers, first, int(listed.places.max()) + 1 - first)
        if len(runs := _runs(listed.places[order] - first)) == 1:
            self._emit(node, "conv2d", x, weights, *zero)
        else:
            self._emit(node, "selected_conv2d", x, weights, *zero, runs=np.ravel(runs))
        return self._last_as(node)

    def _by_channel(self, node: Node, listed: _Channels) -> _Channels | None:
        """A node that keeps channels apart runs on them in the order that they lie in."""
        problem, order, count = node.problem, np.argsort(listed.places), len(listed.places)
        values = [self.graph.constants[tensor] for tensor in node.inputs[1:]]
        attributes, parts, done = dict(problem.attributes), [], 0
        if node.op == "conv2d" and problem["groups"] == problem["out_channels"] == count:
            for start, size in _runs(listed.places[order]):
                x, weights = self._span(node, listed.makers, start, size), values[0][order[done : done + size]]
                others = self._like(node.inputs[1], weights), *node.inputs[2:]
                parts.append(self._emit(node, node.op, x, *others, **attributes | {"groups": size}))
                done += size
            return _Channels(tuple(parts), np.argsort(order))
        whole = count == sum(map(self._width, listed.makers)) and problem.result == problem.shapes[0]
        if not whole or not isinstance(problem.operator, Elementwise):
            return None
        values = [value.reshape(align(value.shape, 4)) for value in values]
        for maker in listed.makers:  # each becomes the tail of its maker
            own = order[done : (done := done + self._width(maker))]
            shares = map(self._like, node.inputs[1:], (v[:, own] if v.shape[1] > 1 else v for v in values))
            parts.append(self._emit(node, node.op, maker, *shares, **attributes))
        return _Channels(tuple(parts), listed.places)


def _has_kernels(node: Node) -> bool:
    return node.problem.is_fp32 or node.problem.dtype.is_byte


def _is_shuffle(node: Node) -> bool:
    return node.op in _SHUFFLES and _has_kernels(node)


def _linked(graph: Graph) -> list[list[Node]]:
    """Groups of nodes that pass shuffled channels on to one another, whose shuffles can only be left out together."""
    groups: list[set[str]] = []
    for node in graph.nodes:
        met = [group for group in groups if not group.isdisjoint(node.inputs)]
        if _is_shuffle(node) or (met and not is_plain_pointwise(node.problem)):
            groups = [*(group for group in groups if group not in met), {node.name}.union(*met)]
    return [[node for node in graph.nodes if node.name in group] for group in groups]


def _passing_by(group: list[Node]) -> set[str]:
    """The slices that go on to later shuffles, if any of them is rescaled."""
    slices = {node.name for node in group if node.op == "slice"}
    readers = [node for node in group if node.inputs[0] in slices and node.op in ("cast", *_SHUFFLES)]
    return {node.inputs[0] for node in readers} if any(node.op == "cast" for node in readers) else set()


def without_shuffles(graph: Graph, offer: Offer) -> Graph:
    groups = [group for group in _linked(graph) if offer([*filter(_is_shuffle, group)])]
    if not (taken := {node.name for group in groups for node in group if _is_shuffle(node)}):
        return graph
    tracker = _Tracker(graph, taken, {name for group in groups for name in _passing_by(group)})
    for node in graph.nodes:
        tracker.add(node)
    changed = pruned(tracker.graph)
    # Where some reader still needs a shuffled tensor, the wide one would only add to the copying.
    return graph if any(node.name in taken for node in changed.nodes) else changed
