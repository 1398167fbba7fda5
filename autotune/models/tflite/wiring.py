"""Checks that each tensor of a subgraph has values before it is read."""

from dataclasses import replace

from autotune.models.layered.net import Net
from autotune.models.tflite.file import Subgraph, TfliteFile
from autotune.models.wiring import in_order, quoted


def wired(file: TfliteFile, graph: Subgraph) -> Net:
    """Its operators in an order that can run."""
    stored = {name for name, tensor in file.tensors.items() if tensor.data is not None}
    made = {name for layer in graph.operators for name in layer.outputs}
    for name in (*graph.inputs, *made):  # some converters leave the values of a trial run there
        if name in stored:
            file.tensors[name] = replace(file.tensors[name], data=None)
    known = {"", *graph.inputs, *made, *stored}
    for layer in graph.operators:
        if "" in layer.outputs:
            raise layer.malformed("one of its outputs is no tensor")
        for place, name in enumerate(layer.inputs):
            if name not in known and not (file.tensors[name].is_variable and place):
                raise layer.malformed(f"it reads {quoted(name)}, which has no values and which no layer makes")
    for name in (name for name in graph.outputs if name not in known):
        raise file.tensors[name].fault("is an output that no layer makes")
    ordered = in_order(graph.operators, set(graph.inputs))
    return Net(file.path.stem, [replace(layer, index=place) for place, layer in enumerate(ordered)], graph.outputs)
