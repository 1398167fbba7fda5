"""Lets a 1×1 convolution at a model's end read or write the caller's NCHW array itself, in place of a copy layer."""

from dataclasses import replace

from autotune.graph.graph import Graph, Node
from autotune.graph.sites import Offer
from autotune.graph.storage import FEW_CHANNELS
from autotune.ops.dims import magnitude


def _can_use_planes(node: Node) -> bool:
    problem = node.problem
    if node.op != "conv2d" or not problem.is_fp32 or problem["groups"] > 1 or any(problem["padding"]):
        return False
    return problem["kernel"] == problem["stride"] == (1, 1) and magnitude(problem.result[2] * problem.result[3]) > 1


def in_callers_layout(graph: Graph, offer: Offer) -> Graph:
    readers, outputs = graph.readers(), set(graph.outputs.values())

    def only_leaves(tensor: str) -> bool:
        reshapes = all(reader.op == "reshape" and only_leaves(reader.name) for reader in readers[tensor])
        return reshapes and (tensor in outputs or bool(readers[tensor]))

    reading, writing = set[str](), set[str]()
    for node in filter(_can_use_planes, graph.nodes):
        x, tail = node.inputs[0], node.inputs[len(node.problem.own_operands) :]
        reads = x in graph.inputs and len(readers[x]) == 1 and magnitude(graph.shapes[x][1]) > FEW_CHANNELS
        # Another layer's result in the tail has its channels last, and would be gathered.
        writes = only_leaves(node.name) and all(name in graph.constants or name in graph.inputs for name in tail)
        if (reads or (writes and magnitude(node.problem.result[1]) > 1)) and offer([node]):
            if reads:
                reading.add(node.name)
            if writes:
                writing.add(node.name)
    return replace(graph, reading_planes=frozenset(reading), writing_planes=frozenset(writing))
