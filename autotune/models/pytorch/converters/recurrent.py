"""LSTM, GRU and RNN, of any number of layers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autotune.models import formulas
from autotune.models.builder import Builder, Value
from autotune.models.converters import require
from autotune.models.pytorch.call import TorchCall, converts


@converts("lstm gru rnn_tanh rnn_relu")
def _recurrent(build: Builder, call: TorchCall) -> Sequence[Value]:
    require("batch_first" in call.arguments)  # the other overload takes packed sequences
    op, _, activation = call.op.partition("_")
    parameters, layers, count = call["params"], call["num_layers"], 1 + call["bidirectional"]
    each = 4 if call["has_biases"] else 2
    require(len(parameters) == layers * count * each and not any(isinstance(p, str) for p in parameters))
    options: dict[str, Any] = {"lstm": {"cells": any(call.wanted[2:])}, "gru": {}}.get(op, {"activation": activation})
    order = (1, 0, 2) if call["batch_first"] else (0, 1, 2)
    x, first = build.transpose(call[0], order), call["hx"] if op == "lstm" else [call["hx"]]
    (_, batch, hidden), lasts = build.shape(first[0]), []
    for layer in range(layers):
        own = parameters[layer * count * each :][: count * each]
        weights, recurrent, *biases = (np.stack(own[kind::each]) for kind in range(each))
        outer, inner = biases or np.zeros((2, *weights.shape[:2]), np.float32)
        summed = 2 * hidden if op == "gru" else weights.shape[1]
        bias = np.concatenate([(outer + inner)[:, :summed], outer[:, summed:], inner[:, summed:]], axis=1)
        states = [build.take(state, 0, range(layer * count, (layer + 1) * count)) for state in first]
        start = build.concat([build.reshape(state, (1, count, batch, hidden)) for state in states], 0)
        direction = "bidirectional" if count == 2 else "forward"
        y = build.add(op, x, weights, recurrent, bias, start, direction=direction, **options)
        x, *ends = formulas.recurrent_results(build, y, hidden, direction)
        lasts.append(ends)
    return build.transpose(x, order), *(build.concat(parts, 0) for parts in zip(*lasts, strict=True))
