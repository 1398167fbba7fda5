"""Runs a chain of layers one band of rows at a time, so that the wide tensors between them stay in the cache.

A band is ordinary layers on slices: the rows that it needs are sliced from the chain's input, and its result is a part
of a concat. Neither copies. Rows that two bands share are computed by both.
"""

import math
from collections.abc import Sequence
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


def _chains(graph: Graph) -> list[list[Node]]:
    readers, outputs = graph.readers(), set(graph.outputs.values())
    chain_of: dict[str, list[Node]] = {}
    for node in filter(_can_band, graph.nodes):
        x = node.inputs[0]
        continues = (
            x in chain_of
            and len(readers[x]) == 1
            and x not in outputs
            and _bytes(graph.shapes[x], graph.dtype(x)) > WIDE_BYTES
        )
        chain_of[node.name] = [*(chain_of.pop(x) if continues else ()), node]
    return [chain for chain in chain_of.values() if len(chain) > 1]


def _needed(chain: Sequence[Node], rows: Rows) -> list[Rows]:
    """The rows of the chain's input and of each of its results that these rows of the last depend on."""
    spans = [rows]
    for node in reversed(chain):
        slide, (first, end) = slides(node.problem)[0], spans[0]
        top = first * slide.stride - slide.before
        spans.insert(0, (max(top, 0), min((end - 1) * slide.stride - slide.before + slide.span, slide.size)))
    return spans


def _cuts(chain: Sequence[Node]) -> list[tuple[Rows, Rows]]:
    """Each band's images and rows: as many bands as make them fit, or fewer where that would repeat too much."""
    batch, _, height, _ = chain[-1].problem.result
    widest = max(_bytes(node.problem.result, node.problem.result_type) for node in chain[:-1])
    count = min(-(-widest // BAND_BYTES), MOST_BANDS)
    images = -(-batch // count)
    groups = [(first, min(first + images, batch)) for first in range(0, batch, images)]
    row_work = [(node.problem.flops + node.problem.bytes) / node.problem.result[2] for node in chain]

    def work(bands: Sequence[Rows]) -> float:
        spans = (zip(_needed(chain, rows)[1:], row_work, strict=True) for rows in bands)
        return sum((end - first) * cost for band in spans for (first, end), cost in band)

    for parts in range(max(count // len(groups), 1), 0, -1):
        size = -(-height // parts)
        bands = [(first, min(first + size, height)) for first in range(0, height, size)]
        if work(bands) <= MOST_REPEATED * work([(0, height)]):
            break
    return [(group, rows) for group in groups for rows in bands]


def _part(graph: Graph, tensor: str, images: Rows, rows: Rows) -> str:
    return part_of(graph, part_of(graph, tensor, -4, *images), -2, *rows)


def _band(graph: Graph, chain: Sequence[Node], images: Rows, rows: Rows) -> str:
    spans = _needed(chain, rows)
    x = _part(graph, chain[0].inputs[0], images, spans[0])
    for node, (top, bottom), (first, end) in zip(chain, spans, spans[1:], strict=False):
        problem, (slide, columns) = node.problem, slides(node.problem)
        before = top - (first * slide.stride - slide.before)
        after = (end - 1) * slide.stride - slide.before + slide.span - bottom
        attributes = dict(problem.attributes) | {"padding": (before, columns.before, after, columns.after)}
        if attributes.get("ceil_mode"):
            attributes |= {"padding": (before, columns.before, after, columns.reach), "ceil_mode": False}
        own = len(problem.own_operands)
        tail = [_part(graph, tensor, images, (first, end)) for tensor in node.inputs[own:]]
        post = with_operands(problem.post, (align(graph.shapes[tensor], 4) for tensor in tail))
        smaller = replace(make_problem(node.op, graph.shapes[x], dtype=problem.dtypes, **attributes), post=post)
        x = graph.append(Node(node.name, smaller, (x, *node.inputs[1:own], *tail), node.label or node.name))
    return x


def in_bands(graph: Graph, offer: Offer) -> Graph:
    chains = ((chain, _cuts(chain)) for chain in _chains(graph))
    cuts = {chain[-1].name: (chain, bands) for chain, bands in chains if len(bands) > 1 and offer(chain)}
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
