"""A streaming model's variables. A run keeps nothing, so each becomes an input, and an output for the next run."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from autotune.models.converters import UnsupportedError
from autotune.models.tflite.file import Operator, Subgraph, TfliteFile
from autotune.models.tflite.tensors import Tensor
from autotune.models.wiring import listed, quoted

_KINDS = ("CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")
NEXT = ":next"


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


def _first_value(tensor: Tensor | None) -> str:
    with suppress(UnsupportedError):
        if (
            tensor
            and tensor.data is not None
            and not tensor.sparsity
            and len(values := np.unique(tensor.values())) == 1
        ):
            return str(values[0])
    return "values that the file sets"


def with_states_outside(file: TfliteFile, graph: Subgraph) -> tuple[Subgraph, list[str]]:
    """Also returns a note that says how to start."""
    if not any(layer.kind in _KINDS for layer in graph.operators):
        return graph, []
    starts = {layer.options.get("InitSubgraphIndex", -1) for layer in graph.operators if layer.kind == "CALL_ONCE"}
    firsts = {variable: name for index in starts for _, variable, name in _accesses(file.subgraph(index))}
    states, latest, copies = dict[str, str](), dict[str, str](), []

    def copy(layer: Operator, source: str, target: str) -> Operator:
        return replace(layer, kind="READ_VARIABLE", inputs=(source,), outputs=(target,))

    for layer, variable, name in _accesses(graph):
        if layer.kind == "READ_VARIABLE" and variable not in latest:
            states[variable] = latest[variable] = file.add(replace(file.tensors[name], name=variable, data=None))
        if layer.kind == "READ_VARIABLE":
            copies.append(copy(layer, latest[variable], name))
        else:
            latest[variable] = name
    nexts = {x: file.add(replace(file.tensors[state], name=state + NEXT)) for x, state in states.items()}
    copies += [copy(Operator(-1, "", name, (), (), {}), latest[variable], name) for variable, name in nexts.items()]
    layers = [*(layer for layer in graph.operators if layer.kind not in _KINDS), *copies]
    values = (f"{quoted(state)} at {_first_value(file.tensors.get(firsts.get(x, '')))}" for x, state in states.items())
    note = (
        f"The model's variables are inputs: give each what its output NAME{NEXT} held after the run "
        f"before. They start with {', '.join(values) if len(states) <= 64 else listed(values)}"
    )
    return Subgraph([*graph.inputs, *states.values()], [*graph.outputs, *nexts.values()], layers), [note] * bool(states)
