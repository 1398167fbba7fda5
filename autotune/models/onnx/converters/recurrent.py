"""LSTM, GRU and RNN."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autotune.models import formulas
from autotune.models.builder import Builder, Span, Value
from autotune.models.converters import UnsupportedError
from autotune.models.onnx.call import OnnxCall, converts
from autotune.ops import Array
from autotune.ops.dtypes import INT64
from autotune.ops.operators.recurrent import DIRECTIONS

GATE_ORDERS = {"lstm": (0, 3, 1, 2), "gru": (1, 0, 2), "rnn": (0,)}
"""Our gate for each of ONNX's, which are input, output, forget, cell; and update, reset, new."""

_ACTIVATIONS = {"LSTM": ["sigmoid", "tanh", "tanh"], "GRU": ["sigmoid", "tanh"], "RNN": ["tanh"]}


@converts("LSTM", "GRU", "RNN")
def _recurrent(build: Builder, call: OnnxCall) -> Sequence[Value]:
    return recurrent_layer(build, call, call[0], *(in_our_order(call, call.constant(at, "weights")) for at in (1, 2)))


def recurrent_layer(build: Builder, call: OnnxCall, x: Value, weights: Value, recurrent: Value) -> Sequence[Value]:
    batch_first, direction = call.get("layout"), call.get("direction", "forward")
    x = build.transpose(x, (1, 0, 2)) if batch_first else x
    steps, batch, _ = build.shape(x)
    options, (count, rows, hidden) = _options(call), build.shape(recurrent)

    states: list[Value] = []
    for state in map(call.optional, (5, 6) if call.op == "LSTM" else (5,)):
        if state is None:
            state = build.expand(np.zeros((), np.float32), (count, batch, hidden))
        elif batch_first:
            state = build.transpose(state, (1, 0, 2))
        states.append(build.reshape(state, (1, count, batch, hidden)))
    operands = weights, recurrent, _biases(call, count, rows), build.concat(states, 0)
    lengths = call.optional(4)
    if isinstance(lengths, str) or not all(
        steps <= length <= steps for length in call.setting("sequence_lens", 4) or ()
    ):
        every, *lasts = _padded(build, call, x, operands, options)
    else:
        y = build.add(call.op.lower(), x, *operands, direction=direction, **options)
        every, *lasts = formulas.recurrent_results(build, y, hidden, direction)
    every = build.reshape(every, (steps, batch, count, hidden))
    if batch_first:
        return build.transpose(every, (1, 0, 2, 3)), *(build.transpose(last, (1, 0, 2)) for last in lasts)
    return build.transpose(every, (0, 2, 1, 3)), *lasts


def _padded(
    build: Builder, call: OnnxCall, x: Value, operands: Sequence[Value], options: dict[str, Any]
) -> list[Value]:
    """As `recurrent_results`, of sequences that end at their own lengths. All run forwards, to the batch's end, and a
    backward one is turned round before and after. As in onnxruntime, an empty one leaves states of 0."""
    (steps, batch, _), hidden, results = build.shape(x), build.shape(operands[1])[2], []
    with build.computing_in(INT64):
        lengths = build.gather(build.positions(steps + 1), build.reshape(call[4], (batch,)), from_end=False)  # a check
        turns, ends = formulas.positions_along(build, steps, 1), build.add("sub", lengths, 1)
        is_real = build.reshape(build.add("less", turns, lengths), (steps, batch, 1))
        turned, last = (
            build.add("add", build.add("mul", build.add("relu", turn), np.array(batch, object)), build.positions(batch))
            for turn in (build.add("sub", ends, turns), build.reshape(ends, (1, batch)))
        )

    def picked(y: Value, places: Value) -> Value:
        return build.gather(build.reshape(y, (steps * batch, build.shape(y)[2])), places)

    for side, is_backward in enumerate(DIRECTIONS[call.get("direction", "forward")]):
        own = [build.take(value, int(value is operands[-1]), range(side, side + 1)) for value in operands]
        y = build.add(call.op.lower(), picked(x, turned) if is_backward else x, *own, **options)
        every = build.add("keep_if", build.take(picked(y, turned) if is_backward else y, 2, range(hidden)), is_real)
        lasts = build.add("keep_if", picked(y, last), build.take(is_real, 0, range(1)))
        results.append([every, *(build.take(lasts, 2, Span(at, hidden)) for at in range(0, build.shape(y)[2], hidden))])
    return [build.concat(parts, 0 if place else 2) for place, parts in enumerate(zip(*results, strict=True))]


def _options(call: OnnxCall) -> dict[str, Any]:
    activations, usual = [name.lower() for name in call.get("activations", [])], _ACTIVATIONS[call.op]
    rectified = call.op == "RNN" and set(activations) == {"relu"}
    if activations != usual * (len(activations) // len(usual)) and not rectified:
        raise UnsupportedError("with unusual activations")
    if call.get("clip") or call.get("input_forget"):
        raise UnsupportedError("with clipping or coupled gates")
    if any(call.setting("peepholes", 7) or ()):
        raise UnsupportedError("with peepholes")
    if call.op == "LSTM":
        return {"cells": any(call.wanted[2:])}
    if call.op == "GRU":
        return {"linear_before_reset": bool(call.get("linear_before_reset"))}
    return {"activation": "relu" if rectified else "tanh"}


def _biases(call: OnnxCall, count: int, rows: int) -> Array:
    stated = call.constant(3, "bias")
    both = np.zeros((count, 2 * rows)) if stated is None else stated.astype(np.float64)
    outer, inner = (in_our_order(call, half) for half in np.split(both, 2, axis=1))
    summed = rows * 2 // 3 if call.op == "GRU" else rows
    return np.concatenate([(outer + inner)[:, :summed], outer[:, summed:], inner[:, summed:]], axis=1)


def in_our_order(call: OnnxCall, values: Array | None) -> Array:
    """Of the gates, along axis 1."""
    if values is None:
        raise KeyError("weights")
    order = np.argsort(GATE_ORDERS[call.op.lower()])
    return values.reshape(len(values), len(order), -1)[:, order].reshape(values.shape)
