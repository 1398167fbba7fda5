"""A streaming model's variables. A plan keeps nothing, so each becomes an input, and an output for the next run."""

from collections.abc import Iterator
from dataclasses import replace

from autotune.models.layered.net import pruned
from autotune.models.tflite.file import Operator, Subgraph, TfliteFile
from autotune.models.tflite.walk import TfliteWalk
from autotune.models.tflite.wiring import wired
from autotune.ops.problem import NEXT

_KINDS = ("CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")


def _accesses(graph: Subgraph) -> Iterator[tuple[Operator, str, str]]:
    """Each read and assignment, with the names of its variable and of its tensor."""
    variables = {}
    for layer in graph.operators:
        tensors = (*layer.inputs, *layer.outputs)
        if layer.kind == "VAR_HANDLE" and len(tensors) == 1:
            variables[tensors[0]] = f"{layer.options.get('Container', '')}{layer.options.get('SharedName', '')}"
        elif layer.kind in _KINDS[1:]:
            if len(tensors) != 2 or tensors[0] not in variables or not tensors[1]:
                raise layer.malformed("it does not name one variable and one tensor")
            yield layer, variables[tensors[0]] or "state", tensors[1]


def _first_values(file: TfliteFile, index: int) -> dict[str, list[float]]:
    """Of the variables that this subgraph sets. One value stands for all, if they are equal."""
    graph = file.subgraph(index)
    tensors = {variable: name for layer, variable, name in _accesses(graph) if layer.kind == "ASSIGN_VARIABLE"}
    if not tensors:
        return {}
    layers = [layer for layer in graph.operators if layer.kind not in _KINDS]
    net = wired(file, Subgraph((), list(dict.fromkeys(tensors.values())), layers))
    made = TfliteWalk(file, pruned(net), {}, None).run().reference({})
    rows = {variable: made[name].ravel() for variable, name in tensors.items()}
    return {variable: (row[:1] if (row[1:] == row[:1]).all() else row).tolist() for variable, row in rows.items()}


def with_states_outside(file: TfliteFile, graph: Subgraph) -> tuple[Subgraph, dict[str, list[float]]]:
    """Also returns the states, as a graph has them."""
    if not any(layer.kind in _KINDS for layer in graph.operators):
        return graph, {}
    starts = {layer.options.get("InitSubgraphIndex", -1) for layer in graph.operators if layer.kind == "CALL_ONCE"}
    firsts = {variable: first for index in starts for variable, first in _first_values(file, index).items()}
    states, latest, copies = dict[str, str](), dict[str, str](), []

    def copy(layer: Operator, source: str, target: str) -> Operator:
        return replace(layer, kind="READ_VARIABLE", inputs=(source,), outputs=(target,))

    for layer, variable, name in _accesses(graph):
        if layer.kind == "READ_VARIABLE" and variable not in latest:
            states[variable] = latest[variable] = file.add(
                replace(file.tensors[name], name=variable, data=None, number=-1)
            )
        if layer.kind == "READ_VARIABLE":
            copies.append(copy(layer, latest[variable], name))
        else:
            latest[variable] = name
    nexts = {x: file.add(replace(file.tensors[state], name=state + NEXT)) for x, state in states.items()}
    copies += [copy(Operator(-1, "", name, (), (), {}), latest[variable], name) for variable, name in nexts.items()]
    layers = [*(layer for layer in graph.operators if layer.kind not in _KINDS), *copies]
    outside = Subgraph([*graph.inputs, *states.values()], [*graph.outputs, *nexts.values()], layers)
    return outside, {state: firsts.get(variable, [0]) for variable, state in states.items()}
