"""Cuts a graph at named outputs."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from autotune.errors import InputError, unknown_name
from autotune.graph.editor import pruned
from autotune.graph.graph import Graph
from autotune.graph.rewrites import LAYER_BY_LAYER, fuse, simplify
from autotune.graph.sites import Chooser
from autotune.ops.problem import FAULT, NEXT, SIZE


def outputs_to_read(wanted: Sequence[str], tensors: Collection[str], own: Sequence[str]) -> list[str]:
    """For a reader that knows its file's `tensors`. If those are all that is wanted, it need not understand what comes
    after them. A layer's name means something only in the whole model."""
    known = [name for name in wanted if name in tensors]
    return known if wanted and len(known) == len(wanted) else list(dict.fromkeys([*own, *known]))


def cut(graph: Graph, names: Sequence[str]) -> Graph:
    """The part that makes these outputs. A name is an output's, or a layer's as `inspect` lists it, or a node's."""
    if graph.head and set(names) == set(graph.head.outputs):
        return graph
    tensors = {name: name for name in (*graph.inputs, *(node.name for node in graph.nodes))}
    if not graph.outputs.keys() >= set(names):
        tensors |= _layer_results(graph)
    tensors |= graph.outputs
    outputs = {name: tensor for name, tensor in graph.outputs.items() if name.startswith((FAULT, SIZE))}
    for name in names:
        if graph.head and name in graph.head.outputs and name not in graph.outputs:
            raise InputError(f"onnxruntime makes {name!r}, so it cannot be cut out beside a layer; name tensors only")
        if name not in tensors:
            raise unknown_name("tensor or layer", name, tensors)
        outputs[name] = tensors[name]
    part = pruned(replace(graph, outputs=outputs, head=None))
    read = {*outputs.values(), *(tensor for node in part.nodes for tensor in node.inputs)}
    inputs = [name for name in graph.inputs if name in read] or graph.inputs
    hands_over = any(node.problem.falls_back for node in part.nodes)
    return replace(
        part,
        inputs=inputs,
        open_axes={name: axes for name, axes in graph.open_axes.items() if name in inputs},
        types={name: kind for name, kind in graph.types.items() if name in inputs or name in outputs},
        states={name: first for name, first in graph.states.items() if name in inputs and name + NEXT in outputs},
        notes=[note for note in graph.notes if hands_over or not note.startswith("onnxruntime")],
    )


def _layer_results(graph: Graph) -> dict[str, str]:
    """For each layer, the tensor of this graph that it makes once all is fused into it. One that has changed places
    with its neighbour makes none, and so keeps the meaning of its node."""
    traced = replace(graph, origins={node.name: node.name for node in graph.nodes})
    fused = fuse(simplify(traced), Chooser(LAYER_BY_LAYER))
    return {node.label or node.name: fused.origins[node.name] for node in fused.nodes if node.name in fused.origins}
