"""Finds the outputs that are an input with more after it, as a decoder's keys and values are."""

from collections import Counter
from dataclasses import replace

from autotune.graph.graph import Cache, Graph
from autotune.ops.dims import Scope, are_fixed, stage_of, typical


def with_caches(graph: Graph, axes: Scope) -> Graph:
    """Only such an input as nothing else reads, since in a run where it stays in place its strides are others."""
    readers, uses, caches, kinds = graph.readers(), Counter(graph.outputs.values()), [], dict[int, tuple[int, int]]()
    names = {tensor: name for name, tensor in graph.outputs.items()}
    for source in (name for name in graph.inputs if len(readers[name]) == 1 and not uses[name]):
        (node,) = readers[source]
        if node.op != "concat" or node.inputs[0] != source or uses[node.name] != 1 or stage_of(*node.problem.result):
            continue
        if not are_fixed(graph.shapes[source][axis := node.problem["axis"]]):
            if (length := node.problem.result[axis]) not in kinds:
                axes.typical |= {f"room for {length}": typical(length), f"{length} stays": 0}
                kinds[length] = axes.axis(f"room for {length}"), axes.axis(f"{length} stays")
            caches.append(Cache(source, names[node.name], axis, *kinds[length]))
    return replace(graph, caches=tuple(caches))
