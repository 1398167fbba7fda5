"""Matrix products and the LSTM."""

from collections.abc import Sequence

import numpy as np

from autotune.models.builder import Builder, Value
from autotune.models.onnx.call import Call, UnsupportedError, converts
from autotune.ops import Array


@converts("MatMul")
def _matmul(build: Builder, call: Call) -> Value:
    a, b = call.operands
    row, column = len(build.shape(a)) == 1, len(build.shape(b)) == 1
    y = build.add("matmul", build.reshape(a, (1, -1)) if row else a, build.reshape(b, (-1, 1)) if column else b)
    *batch, rows, columns = build.shape(y)
    return build.reshape(y, batch + [rows] * (not row) + [columns] * (not column))


@converts("Gemm")
def _gemm(build: Builder, call: Call) -> Value:
    a, b, c = call[0], call[1], call.optional(2)
    rank = len(build.shape(a))
    if not rank or len(build.shape(b)) != 2:
        raise build.misfit("Gemm multiplies rows by a matrix")
    if call.get("transA") and rank > 1:
        a = build.transpose(a, (*range(rank - 2), -1, -2))
    *leading, depth = build.shape(a)
    a, b = build.reshape(a, (-1, depth)), _scaled(build, b, call.get("alpha", 1))
    if not call.get("transB"):
        y = build.add("matmul", a, b)
    elif isinstance(b, str):
        y = build.add("matmul", a, build.transpose(b, (1, 0)))
    else:
        y = build.add("dense", a, b)
    y, beta = build.reshape(y, (*leading, -1)), call.get("beta", 1)
    return y if c is None or not beta else build.add("add", y, _scaled(build, c, beta))


def _scaled(build: Builder, x: Value, factor: float) -> Value:
    return x if factor == 1 else build.add("mul", x, factor)


@converts("LSTM")
def _lstm(build: Builder, call: Call) -> Sequence[Value]:
    """The last cell state, the third output, is not offered by our operator."""
    batch_first, direction = call.get("layout"), call.get("direction", "forward")
    x = build.transpose(call[0], (1, 0, 2)) if batch_first else call[0]
    steps, batch, _ = build.shape(x)
    _check_plain_lstm(call, steps)
    weights, recurrent = _gates(call.constant(1, "weights")), _gates(call.constant(2, "weights"))
    count, _, hidden = recurrent.shape
    biases = call.constant(3, "bias")
    bias = np.zeros((count, 4 * hidden)) if biases is None else _gates(biases.reshape(count, 2, -1).sum(axis=1))

    states: list[Value] = []
    for state in (call.optional(5), call.optional(6)):
        if state is None:
            state = np.zeros((count, batch, hidden), np.float32)
        elif batch_first:
            state = build.transpose(state, (1, 0, 2))
        states.append(build.reshape(state, (1, count, batch, hidden)))
    y = build.add("lstm", x, weights, recurrent, bias, build.concat(states, 0), direction=direction)

    lasts = []
    for index, step in enumerate({"forward": [steps - 1], "reverse": [0], "bidirectional": [steps - 1, 0]}[direction]):
        lasts.append(
            build.take(build.take(y, 0, range(step, step + 1)), 2, range(index * hidden, (index + 1) * hidden))
        )
    y, last = build.reshape(y, (steps, batch, count, hidden)), build.concat(lasts, 0)
    if batch_first:
        return build.transpose(y, (1, 0, 2, 3)), build.transpose(last, (1, 0, 2))
    return build.transpose(y, (0, 2, 1, 3)), last


def _check_plain_lstm(call: Call, steps: int) -> None:
    activations = [name.lower() for name in call.get("activations", [])]
    if activations != ["sigmoid", "tanh", "tanh"] * (len(activations) // 3):
        raise UnsupportedError("with other activations than sigmoid and tanh")
    if call.get("clip") or call.get("input_forget"):
        raise UnsupportedError("with clipping or coupled gates")
    if any(length != steps for length in call.setting("sequence_lens", 4) or ()):
        raise UnsupportedError("with sequences of several lengths")
    if any(call.setting("peepholes", 7) or ()):
        raise UnsupportedError("with peepholes")


def _gates(values: Array | None) -> Array:
    """From ONNX's order along axis 1 (input, output, forget, cell) to ours."""
    if values is None:
        raise KeyError("weights")
    return values.reshape(len(values), 4, -1)[:, [0, 2, 3, 1]].reshape(values.shape)
