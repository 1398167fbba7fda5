"""Dense layers, matrix products and the LSTM."""

import math
from collections.abc import Sequence

import numpy as np

from autotune.models import formulas
from autotune.models.builder import Value
from autotune.models.converters import UnsupportedError
from autotune.models.layered.call import LayerBuilder, LayerCall
from autotune.models.tnn.converters.table import converts


@converts("InnerProduct")
def _inner_product(build: LayerBuilder, call: LayerCall) -> Value:
    layer, x, shape = call.layer, call[0], build.shape(call[0])
    outputs, axis = layer.positive(0), build.axis(layer.integer(3, 1), len(shape))
    depth = math.prod(shape[axis:])
    y = build.add("dense", build.reshape(x, (-1, depth)), call.weights.filters("weights", (outputs, depth), x))
    if layer.integer(1):
        y = build.add("add", y, call.weights.shifts("bias", (outputs,), None, activated=call.activated))
    return build.reshape(y, (*shape[:axis], outputs))


@converts("MatMul")
def _matmul(build: LayerBuilder, call: LayerCall) -> Value:
    if len(call.inputs) < 2:
        raise UnsupportedError("with weights whose shape only the .tnnmodel has")
    return build.add("matmul", call[0], call[1])


@converts("LSTMONNX")
def _lstm(build: LayerBuilder, call: LayerCall) -> Sequence[Value]:
    """The reader has dropped the inputs that are weights, so any after the first are the states to start from."""
    layer, weights = call.layer, call.weights
    hidden, direction = layer.positive(1), call.choice(2, ("forward", "reverse", "bidirectional"), "direction")
    x = build.reshape(call[0], (*build.shape(call[0])[:2], -1))
    (_, batch, features), count = build.shape(x), 1 + (direction == "bidirectional")
    operands = (
        weights.filters("weights", (count * 4 * hidden, features), x).reshape(count, -1, features),
        weights.around("recurrent", (count, 4 * hidden, hidden), 0, math.sqrt(1 / hidden)),
        weights.around("bias", (count, 4 * hidden), 0, 0.2),
    )
    firsts = [build.reshape(state, (1, count, batch, hidden)) for state in call.operands[1:]]
    states = build.concat(firsts, 0) if firsts else np.zeros((2, count, batch, hidden), np.float32)
    y = build.add("lstm", x, *operands, states, direction=direction, cells=any(call.wanted[2:]))
    return formulas.recurrent_results(build, y, hidden, direction)
