"""LSTM, GRU and RNN."""

import numpy as np

from autotune.errors import InputError
from autotune.graph import Graph, Node
from autotune.models.onnx.converters.recurrent import GATE_ORDERS
from autotune.models.onnx.writers.file import Writer
from autotune.ops import Array


def only_recurrent_weights(writer: Writer, tensor: str) -> bool:
    are_weights = (node.op in GATE_ORDERS and tensor not in node.inputs[::4] for node in writer.readers[tensor])
    return all(are_weights) and tensor not in writer.graph.outputs.values()


def _weights(graph: Graph, layer: Node, tensor: str) -> Array:
    """Quantised ones as floats."""
    if tensor in graph.constants:
        return graph.constants[tensor]
    for node in graph.nodes:
        if node.name == tensor and graph.constants.keys() >= set(node.inputs):
            return node.problem.reference(*(graph.constants[name] for name in node.inputs))
    raise InputError(f"layer {layer.name!r} computes its weights, which cannot be saved; make them constants")


def recurrent(writer: Writer, node: Node) -> None:
    x, *parameters, states = node.inputs
    constants = writer.graph.constants | {name: _weights(writer.graph, node, name) for name in parameters}
    options, order = dict(node.problem.attributes), GATE_ORDERS[node.op]
    hidden, (steps, batch, width) = options.pop("hidden"), node.problem.result
    rows = np.arange(len(order) * hidden).reshape(-1, hidden)[list(order)].ravel()
    weights, recurrent, bias = (constants[tensor][:, rows] for tensor in parameters)
    inner = constants[parameters[2]][:, len(rows) :]
    values = weights, recurrent, np.concatenate([bias, np.zeros_like(bias[:, inner.shape[1] :]), inner], axis=1)
    inputs = [writer.tensor(x), *(writer.array(*pair) for pair in zip(values, parameters, strict=True))]
    if states not in constants:
        indices = (writer.array(i, dtype=np.int64) for i in range(writer.graph.shapes[states][0]))
        inputs += ["", *(writer.step("Gather", writer.tensor(states), index) for index in indices)]
    elif constants[states].any():
        inputs += ["", *(writer.array(state, states) for state in constants[states])]
    if options.pop("cells", False):
        raise InputError(f"layer {node.name!r} gives every cell state, which ONNX cannot; use the model's own file")
    if "activation" in options:
        options["activations"] = [options.pop("activation").title()] * len(weights)
    y = writer.step(node.op.upper(), *inputs, hidden_size=hidden, **options)
    writer.finish(node, "Reshape", writer.step("Transpose", y, perm=(0, 2, 1, 3)), writer.integers(steps, batch, width))
