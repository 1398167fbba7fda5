"""Makes one wider product of several that read the same tensor: the 1×1 convolutions of an Inception block, or the
query, key and value of a quantised attention."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from autotune.graph.editor import pruned
from autotune.graph.graph import Graph, Node
from autotune.graph.rewrites.regions import is_plain_pointwise
from autotune.graph.rewrites.tails import with_operands
from autotune.graph.sites import Offer
from autotune.ops import TailOp
from autotune.ops.arithmetic import reads_bytes
from autotune.ops.catalogue import problem_for
from autotune.ops.operators.elementwise import ELEMENTWISE
from autotune.ops.problem import operand_shorthand
from autotune.ops.shapes import CHANNELS_LAST, align


def _goes_into_concat(node: Node, readers: Mapping[str, list[Node]]) -> bool:
    """As it is, or as a detector's head does: channels last, with its pixels in one row."""
    own = readers[node.name]
    if len(own) == 1 and own[0].op == "transpose" and own[0].problem["axes"] == CHANNELS_LAST:
        own = [reader for view in readers[own[0].name] if view.op == "reshape" for reader in readers[view.name]]
    return any(reader.op == "concat" for reader in own)


def _can_join(graph: Graph, node: Node, readers: Mapping[str, list[Node]]) -> bool:
    """One that writes straight into a concat is left alone: as a part of a wider result it would have to be copied."""
    problem = node.problem
    is_product = is_plain_pointwise(problem) or (node.op == "matmul" and reads_bytes(problem))
    if not is_product or not readers[node.name] or _goes_into_concat(node, readers):
        return False
    shapes = operand_shorthand(problem.result, 1)
    allowed = (None, shapes["c"], *[shapes["s"]] * (not problem.is_fp32))
    computed = [graph.shapes[x] for x in node.inputs[2:] if x not in graph.constants]
    are_known = node.inputs[1] in graph.constants and all(problem.dtypes and math.prod(x) == 1 for x in computed)
    return are_known and all(link.operand in allowed and not link.dtype for link in problem.post)


def _with_shifts(graph: Graph, node: Node) -> Node:
    """A shift of 0 is left out of a tail. Here it is put back, so that siblings differ only in their constants."""
    post, links, own = [], node.problem.post, len(node.problem.own_operands)
    inputs, operands = [*node.inputs[:own]], iter(node.inputs[own:])
    for last, link in zip((None, *links), links, strict=False):
        if last and (last.operator.name, link.operator.name) == ("mul", "saturate") and not any(x.back for x in links):
            post.append(TailOp(ELEMENTWISE["add"], (1,) * len(node.problem.result)))
            inputs.append(graph.constant(0))
        post.append(link)
        inputs += [next(operands)] if link.operand is not None else []
    return replace(node, problem=replace(node.problem, post=tuple(post)), inputs=tuple(inputs))


def _likeness(graph: Graph, node: Node, reshaped: dict[str, str]) -> object:
    """A zero point, and a scale that the model computes, have to be the same for all."""
    own = len(node.problem.own_operands)
    zero = tuple(graph.constants[x].item() for x in node.inputs[2:own] if x in graph.constants)
    computed = tuple(None if x in graph.constants else reshaped.get(x, x) for x in node.inputs[2:])
    steps = tuple(replace(link, operand=None) for link in node.problem.post)
    return node.inputs[0], node.problem.dtypes, zero, computed, steps


def _add_joined(graph: Graph, siblings: list[Node]) -> None:
    first, widths = siblings[0], [node.problem.result[1] for node in siblings]
    own, rank = len(first.problem.own_operands), len(first.problem.result)
    weights, *others = zip(*(node.inputs[1:] for node in siblings), strict=True)

    def side_by_side(tensors: tuple[str, ...]) -> str:
        if tensors[0] not in graph.constants:
            return tensors[0]
        parts = [np.broadcast_to(graph.constants[x].ravel(), n) for x, n in zip(tensors, widths, strict=True)]
        return graph.constant(np.concatenate(parts).reshape(1, -1, *[1] * (rank - 2)))

    tail = [side_by_side(tensors) for tensors in others[own - 2 :]]
    inputs = (first.inputs[0], graph.add("concat", *weights, axis=int(first.op == "matmul")), *first.inputs[2:own])
    joined = problem_for(first.op, [graph.shapes[x] for x in inputs], {}, first.problem.dtypes)
    problem = replace(joined, post=with_operands(first.problem.post, (align(graph.shapes[x], rank) for x in tail)))
    wide = graph.append(Node(first.name, problem, (*inputs, *tail), first.label))
    for index, node in enumerate(siblings):
        part = problem_for(
            "slice", [problem.result], {"start": sum(widths[:index]), "size": widths[index]}, [problem.result_type]
        )
        graph.nodes.append(Node(node.name, part, (wide,)))


def with_siblings_joined(graph: Graph, offer: Offer) -> Graph:
    readers, reshaped = graph.readers(), {node.name: node.inputs[0] for node in graph.nodes if node.op == "reshape"}
    joined = replace(
        graph, nodes=[], shapes=dict(graph.shapes), constants=dict(graph.constants), dtypes=dict(graph.dtypes)
    )
    alike: dict[object, list[Node]] = {}
    for node in (_with_shifts(joined, node) for node in graph.nodes if _can_join(graph, node, readers)):
        alike.setdefault(_likeness(joined, node, reshaped), []).append(node)
    taken = [siblings for siblings in alike.values() if len(siblings) > 1 and offer(siblings)]
    if not taken:
        return graph
    siblings_of = {node.name: siblings for siblings in taken for node in siblings}
    for node in graph.nodes:
        if node.name not in siblings_of:
            joined.nodes.append(node)
        elif node.name == siblings_of[node.name][0].name:
            _add_joined(joined, siblings_of[node.name])
    return pruned(joined)
