"""Makes one wider 1×1 convolution of several that read the same tensor, as an Inception block's do."""

from dataclasses import replace

import numpy as np

from autotune.graph.editor import pruned
from autotune.graph.graph import Graph, Node
from autotune.graph.rewrites.regions import is_plain_pointwise
from autotune.graph.sites import Offer
from autotune.ops import make_problem
from autotune.ops.catalogue import problem_for


def _can_join(graph: Graph, node: Node, readers: list[Node]) -> bool:
    """One that writes straight into a concat is left alone: as a part of a wider result it would have to be copied."""
    problem = node.problem
    if not is_plain_pointwise(problem) or not readers or any(reader.op == "concat" for reader in readers):
        return False
    allowed = (None, (1, problem.result[1], 1, 1), *[(1, 1, 1, 1)] * (not problem.is_fp32))
    return all(link.operand in allowed and not link.dtype for link in problem.post) and all(
        x in graph.constants for x in node.inputs[1:]
    )


def _add_joined(graph: Graph, siblings: list[Node]) -> None:
    first, widths = siblings[0], [node.problem.result[1] for node in siblings]
    per_channel, own = (1, sum(widths), 1, 1), len(first.problem.own_operands)
    weights, *others = (
        [graph.constants[t] for t in tensors] for tensors in zip(*(n.inputs[1:] for n in siblings), strict=True)
    )
    spread = (
        [np.broadcast_to(x.ravel(), n) for x, n in zip(parts, widths, strict=True)] for parts in others[own - 2 :]
    )
    tail = [graph.constant(np.concatenate(parts).reshape(per_channel)) for parts in spread]
    operands = (
        graph.constant(np.concatenate(weights), dtype=graph.dtype(first.inputs[1])),
        *first.inputs[2:own],
        *tail,
    )
    post = tuple(replace(link, operand=link.operand and per_channel) for link in first.problem.post)
    joined = make_problem(
        "conv2d", first.problem.shapes[0], out_channels=sum(widths), kernel=1, dtype=first.problem.dtypes
    )
    problem = replace(joined, post=post)
    wide = graph.append(Node(first.name, problem, (first.inputs[0], *operands), first.label))
    for index, node in enumerate(siblings):
        part = problem_for(
            "slice", [problem.result], {"start": sum(widths[:index]), "size": widths[index]}, [problem.result_type]
        )
        graph.nodes.append(Node(node.name, part, (wide,)))


def with_siblings_joined(graph: Graph, offer: Offer) -> Graph:
    readers = graph.readers()
    alike: dict[object, list[Node]] = {}
    for node in graph.nodes:
        if _can_join(graph, node, readers[node.name]):
            steps = tuple((link.operator, link.parameters, link.dtype) for link in node.problem.post)
            zero = tuple(graph.constants[x].item() for x in node.inputs[2 : len(node.problem.own_operands)])
            alike.setdefault((node.inputs[0], node.problem.dtypes, zero, steps), []).append(node)
    taken = [siblings for siblings in alike.values() if len(siblings) > 1 and offer(siblings)]
    if not taken:
        return graph
    siblings_of = {node.name: siblings for siblings in taken for node in siblings}
    joined = replace(
        graph, nodes=[], shapes=dict(graph.shapes), constants=dict(graph.constants), dtypes=dict(graph.dtypes)
    )
    for node in graph.nodes:
        if node.name not in siblings_of:
            joined.nodes.append(node)
        elif node is siblings_of[node.name][0]:
            _add_joined(joined, siblings_of[node.name])
    return pruned(joined)
