"""The fused LSTM that Keras's layer is converted to."""

import numpy as np

from autotune.models import formulas
from autotune.models.builder import Builder, Span, Value
from autotune.models.converters import UnsupportedError
from autotune.models.files import check_node_count
from autotune.models.layered.call import LayerBuilder
from autotune.models.tflite.call import TfliteCall, converts
from autotune.ops import Array
from autotune.ops.dims import FixedSizeError, are_fixed

_TANH = 4
_WEIGHTS, _RECURRENT, _BIASES = range(1, 5), range(5, 9), range(12, 16)  # of the gates, which are in our order
_OTHER_FORMS = {"peepholes": range(9, 12), "a projection": range(16, 18), "layer normalisation": range(20, 24)}
_NODES_OF_A_STEP = 16


@converts("UNIDIRECTIONAL_SEQUENCE_LSTM")
def _lstm(build: LayerBuilder, call: TfliteCall) -> Value:
    """Quantised weights are widened, and the steps are in fp32."""
    for form in (form for form, places in _OTHER_FORMS.items() if any(map(call.has, places))):
        raise UnsupportedError(f"with {form}")
    if not call.has(1) or call.get("FusedActivationFunction") != _TANH or call.get("DiagonalRecurrentTensors"):
        raise UnsupportedError("with coupled gates, diagonal weights or an unusual activation")
    order = (0, 1, 2) if call.get("TimeMajor") else (1, 0, 2)
    x = build.transpose(call[0], order)
    weights, recurrent = (
        np.concatenate([call.constant(at, "weights") for at in ats]) for ats in (_WEIGHTS, _RECURRENT)
    )
    biases = np.concatenate([_bias(call, index) for index in _BIASES])
    (steps, batch, _), limit = build.shape(x), call.get("CellClip")
    if 0 < limit < (steps if are_fixed(steps) else np.inf):  # a cell grows by less than 1 in a step
        return build.transpose(_clipped(build, x, weights, recurrent, biases, limit), order)
    states = build.expand(np.zeros((), np.float32), (2, 1, batch, recurrent.shape[1]))
    return build.transpose(build.add("lstm", x, weights[None], recurrent[None], biases[None], states), order)


def _bias(call: TfliteCall, index: int) -> Array:
    values, tensor = call.constant(index, "bias"), call.tensor(index)
    return values if tensor.dtype.is_float else np.asarray(values * tensor.steps()[0], np.float32)


def _clipped(build: Builder, x: Value, weights: Array, recurrent: Array, biases: Array, limit: float) -> Value:
    """Step by step, since the `lstm` operator sets no bounds to its cells."""
    (steps, batch, _), hidden = build.shape(x), recurrent.shape[1]
    if not are_fixed(steps):
        raise FixedSizeError(f"layer {build.layer!r} clips its cells, and so is read one step at a time")
    check_node_count(len(build.graph.nodes) + _NODES_OF_A_STEP * steps)
    inputs, states = build.add("add", formulas.dense(build, x, weights), biases), list[Value]()
    cell: Value = np.zeros((), np.float32)
    matrix = np.ascontiguousarray(recurrent.T)
    for step in range(steps):
        total = build.reshape(build.take(inputs, 0, Span(step, 1)), (batch, -1))
        total = build.add("add", build.add("matmul", states[-1], matrix), total) if states else total
        i, f, g, o = (build.take(total, 1, Span(gate * hidden, hidden)) for gate in range(4))
        added = build.add("mul", build.add("sigmoid", i), build.add("tanh", g))
        cell = build.add("add", build.add("mul", build.add("sigmoid", f), cell), added)
        cell = formulas.clip(build, cell, -limit, limit)
        states.append(build.add("mul", build.add("sigmoid", o), build.add("tanh", cell)))
    return build.concat([build.reshape(state, (1, batch, hidden)) for state in states], 0)
