"""Runs a chain of layers one band of rows at a time, so that the wide tensors between them stay in the cache.

A band is ordinary layers on slices: the rows that it needs are sliced from the chain's input, and its result is a part
of a concat. Neither copies. Rows that two bands share are computed by both. A chain may run through residual
blocks, whose skipped tensors are then made a band at a time too.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from autotune.graph.graph import Graph, Node
from autotune.graph.rewrites.tails import part_of, with_operands
from autotune.graph.sites import Offer
from autotune.ops import DType, make_problem
from autotune.ops.operators.window import slides
from autotune.ops.shapes import align

WIDE_BYTES = 1 << 20  # a tensor beyond this leaves a core's L2 cache before it is read
BAND_BYTES = 1 << 20
WEIGHT_BYTES = 256 << 10  # every band reads the weights again
MOST_BANDS = 64
RESIDUAL_BYTES = 4 << 20  # under this, whole blocks lose more by the rows that they repeat than they gain
MOST_RESIDUAL_LAYERS = 12
MOST_REPEATED = 1.15  # of the chain's work

Rows = tuple[int, int]


def _bytes(shape: Sequence[int], dtype: DType) -> int:
    return dtype.bytes * math.prod(shape)


def _can_band(node: Node) -> bool:
    problem = node.problem
    if node.op not in ("conv2d", "max_pool2d", "avg_pool2d") or problem.is_open:
        return False
    rows = slides(problem)[0]
    if rows.ceil_mode and node.op == "avg_pool2d":  # its last divisor depends on where the padding ends
        return False
    sees_input = max(rows.before, rows.reach) < rows.span
    return (
        sees_input and sum(_bytes(problem.operands[index], problem.dtype) for index in problem.weights) <= WEIGHT_BYTES
    )


def _size(graph: Graph, tensor: str) -> int:
    return _bytes(graph.shapes[tensor], graph.dtype(tensor))


def _chains(graph: Graph, taken: Collection[str]) -> list[list[Node]]:
    readers, outputs = graph.readers(), set(graph.outputs.values())
    chain_of: dict[str, list[Node]] = {}
    for node in (node for node in graph.nodes if _can_band(node) and node.name not in taken):
        x = node.inputs[0]
        continues = x in chain_of and len(readers[x]) == 1 and x not in outputs and _size(graph, x) > WIDE_BYTES
        chain_of[node.name] = [*(chain_of.pop(x) if continues else ()), node]
    return [chain for chain in chain_of.values() if len(chain) > 1]


def _residual_chains(graph: Graph) -> Iterator[list[Node]]:
    """The longest that keep a large skipped tensor, and all their others, to themselves."""
    readers, outputs = graph.readers(), set(graph.outputs.values())
    line_of: dict[str, list[Node]] = {}
    for node in filter(_can_band, graph.nodes):
        line_of[node.name] = [*line_of.pop(node.inputs[0], ()), node]

    def qualifies(chain: Sequence[Node]) -> bool:
        names = {node.name for node in chain}
        skips = [(tensor, node) for node in chain for tensor in node.inputs[1:] if tensor in names]
        return (
            any(_size(graph, tensor) > RESIDUAL_BYTES for tensor, _ in skips)
            and all(graph.shapes[tensor] == node.problem.result for tensor, node in skips)
            and all(node.name not in outputs for node in chain[:-1])
            and all(reader.name in names for node in chain[:-1] for reader in readers[node.name])
            and all(any(_size(graph, tensor) > WIDE_BYTES for tensor in (*node.inputs, node.name)) for node in chain)
        )

    for line in line_of.values():
        while line:
            lengths = range(min(len(line), MOST_RESIDUAL_LAYERS), 1, -1)
            length = next((length for length in lengths if qualifies(line[:length])), 1)
            if length > 1:
                yield line[:length]
            line = line[length:]


def _seen(node: Node, rows: Rows) -> Rows:
    """The rows of its input, and of the padding, that these of its result depend on."""
    slide, (first, end) = slides(node.problem)[0], rows
    return first * slide.stride - slide.before, (end - 1) * slide.stride - slide.before + slide.span


def _inside(node: Node, rows: Rows) -> Rows:
    return max(rows[0], 0), min(rows[1], node.problem.shapes[0][2])


def _needed(chain: Sequence[Node], rows: Rows) -> list[Rows]:
    """The rows of each of the chain's results that these rows of the last depend on."""
    spans = {chain[-1].name: rows}
    for node in reversed(chain):
        own = spans[node.name]
        for tensor, span in ((node.inputs[0], _inside(node, _seen(node, own))), *((t, own) for t in node.inputs[1:])):
            first, end = spans.get(tensor, span)
            spans[tensor] = min(first, span[0]), max(end, span[1])
    return [spans[node.name] for node in chain]


def _cuts(chain: Sequence[Node]) -> list[tuple[Rows, Rows]]:
    """Each band's images and rows: as many bands as make them fit, or fewer where that would repeat too much."""
    batch, _, height, _ = chain[-1].problem.result
    widest = max(_bytes(node.problem.result, node.problem.result_type) for node in chain[:-1])
    count = min(-(-widest // BAND_BYTES), MOST_BANDS)
    images = -(-batch // count)
    groups = [(first, min(first + images, batch)) for first in range(0, batch, images)]
    row_work = [(node.problem.flops + node.problem.bytes) / node.problem.result[2] for node in chain]

    def work(bands: Sequence[Rows]) -> float:
        spans = (zip(_needed(chain, rows), row_work, strict=True) for rows in bands)
        return sum((end - first) * cost for band in spans for (first, end), cost in band)

    for parts in range(max(count // len(groups), 1), 0, -1):
        size = -(-height // parts)
        bands = [(first, min(first + size, height)) for first in range(0, height, size)]
        if work(bands) <= MOST_REPEATED * work([(0, height)]):
            break
    return [(group, rows) for group in groups for rows in bands]


def _band(graph: Graph, chain: Sequence[Node], images: Rows, rows: Rows) -> str:
    made: dict[str, tuple[str, int]] = {}

    def part(tensor: str, rows: Rows) -> str:
        if tensor not in made:
            return part_of(graph, part_of(graph, tensor, -4, *images), -2, *rows)
        band, top = made[tensor]
        return part_of(graph, band, -2, rows[0] - top, rows[1] - top)

    for node, span in zip(chain, _needed(chain, rows), strict=True):
        problem, columns, seen = node.problem, slides(node.problem)[1], _seen(node, span)
        x = part(node.inputs[0], inside := _inside(node, seen))
        before, after = inside[0] - seen[0], seen[1] - inside[1]
        attributes = dict(problem.attributes) | {"padding": (before, columns.before, after, columns.after)}
        if attributes.get("ceil_mode"):
            attributes |= {"padding": (before, columns.before, after, columns.reach), "ceil_mode": False}
        own = len(problem.own_operands)
        tail = [part(tensor, span) for tensor in node.inputs[own:]]
        post = with_operands(problem.post, (align(graph.shapes[tensor], 4) for tensor in tail))
        smaller = replace(make_problem(node.op, graph.shapes[x], dtype=problem.dtypes, **attributes), post=post)
        x = graph.append(Node(node.name, smaller, (x, *node.inputs[1:own], *tail), node.label or node.name))
        made[node.name] = x, span[0]
    return x


def _accepted(chains: Iterable[list[Node]], offer: Offer) -> dict[str, tuple[list[Node], list[tuple[Rows, Rows]]]]:
    cut = ((chain, _cuts(chain)) for chain in chains)
    return {chain[-1].name: (chain, bands) for chain, bands in cut if len(bands) > 1 and offer(chain)}


def in_bands(graph: Graph, offer: Offer, offer_residual: Offer) -> Graph:
    cuts = _accepted(_residual_chains(graph), offer_residual)
    cuts |= _accepted(_chains(graph, {node.name for chain, _ in cuts.values() for node in chain}), offer)
    replaced = {node.name for chain, _ in cuts.values() for node in chain}
    banded = replace(
        graph, nodes=[], shapes=dict(graph.shapes), constants=dict(graph.constants), dtypes=dict(graph.dtypes)
    )
    for node in graph.nodes:
        if node.name not in replaced:
            banded.nodes.append(node)
        elif node.name in cuts:
            chain, bands = cuts[node.name]
            by_images: dict[Rows, list[str]] = {}
            for images, rows in bands:
                by_images.setdefault(images, []).append(_band(banded, chain, images, rows))
            whole = tuple(banded.add("concat", *parts, axis=2) for parts in by_images.values())
            banded.nodes.append(
                Node(
                    node.name,
                    make_problem("concat", [banded.shapes[t] for t in whole], axis=0, dtype=graph.dtype(node.name)),
                    whole,
                )
            )
    return banded
