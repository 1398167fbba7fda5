"""Recurrent layers and attention. A sequence is a blob with a row for each step."""

import math
from collections.abc import Sequence

import numpy as np

from autotune.models import formulas
from autotune.models.builder import Value
from autotune.models.converters import UnsupportedError
from autotune.models.layered.call import LayerBuilder, LayerCall
from autotune.models.ncnn.converters.table import converts, with_rank
from autotune.models.ncnn.layout import GATES
from autotune.ops import Array

_LSTM_GATES = [0, 1, 3, 2]
"""ncnn has the output gate ahead of the cell's."""


@converts(*GATES)
def _recurrent(build: LayerBuilder, call: LayerCall) -> Sequence[Value]:
    layer, weights, shape = call.layer, call.weights, build.shape(call[0])
    hidden, (gates, biases) = layer.positive(0), GATES[layer.kind]
    if layer.integer(3, hidden) != hidden:
        raise UnsupportedError("with a projection")
    direction = call.choice(2, ("forward", "reverse", "bidirectional"), "direction")
    count, is_lstm = 1 + (direction == "bidirectional"), layer.kind == "LSTM"
    batch, features = shape[0], layer.positive(1) // (count * gates * hidden)
    if shape[-1] != features:
        raise build.misfit(f"its weights take steps of {features} values, not {shape[-1]}")
    x = build.transpose(build.reshape(call[0], (batch, -1, features)), (1, 0, 2))

    operands: list[Array] = [
        weights.filters("weights", (count * gates * hidden, features), x).reshape(count, -1, features),
        weights.around("recurrent", (count, gates * hidden, hidden), 0, math.sqrt(1 / hidden)),
        weights.around("bias", (count, biases * hidden), 0, 0.2),
    ]
    if is_lstm:
        operands = [w.reshape(count, 4, -1)[:, _LSTM_GATES].reshape(w.shape) for w in operands]
    states: Value = np.zeros((1 + is_lstm, count, batch, hidden), np.float32)
    if len(call.inputs) > 1:
        firsts = [
            build.expand(build.reshape(s, (-1, count, hidden)), (batch, count, hidden)) for s in call.operands[1:]
        ]
        states = build.concat([build.reshape(build.transpose(s, (1, 0, 2)), (1, count, batch, -1)) for s in firsts], 0)
    options = {"cells": any(call.wanted[2:])} if is_lstm else {}
    y = build.add(layer.kind.lower(), x, *operands, states, direction=direction, **options)
    return [build.transpose(result, (1, 0, 2)) for result in formulas.recurrent_results(build, y, hidden, direction)]


def _attend(build: LayerBuilder, query: Value, key: Value, value: Value, mask: Value | None, scale: float) -> Value:
    """The operands are (batch, heads, steps, features)."""
    scores = build.add("matmul", formulas.affine(build, query, scale), formulas.exchanged(build, key))
    if mask is not None:
        scores = build.add("add", scores, with_rank(build, mask, 4))
    return build.add("matmul", build.add("softmax", scores, axis=3), value)


@converts("MultiHeadAttention")
def _multi_head_attention(build: LayerBuilder, call: LayerCall) -> Value:
    layer, sources = call.layer, call.operands
    if layer.integer(7):
        raise UnsupportedError("with a key-value cache")
    width, heads = layer.positive(0), layer.positive(1, 1)
    features, mask = layer.positive(2) // width, sources.pop() if layer.integer(5) else None

    def project(name: str, x: Value, outputs: int, depth: int) -> Value:
        if build.shape(x)[-1] != depth:
            raise build.misfit(f"its {name} weights take rows of {depth} values, not {build.shape(x)[-1]}")
        y = formulas.dense(build, x, call.weights.filters(name, (outputs, depth), x))
        return build.add("add", y, call.weights.around(f"{name} bias", (outputs,), 0, 0.2))

    def by_head(name: str, index: int, depth: int) -> Value:
        y = project(name, sources[min(index, len(sources) - 1)], width, depth)
        return build.transpose(build.reshape(y, (build.shape(y)[0], -1, heads, width // heads)), (0, 2, 1, 3))

    query = by_head("query", 0, features)
    key, value = by_head("key", 1, layer.integer(3, width)), by_head("value", 2, layer.integer(4, width))
    y = _attend(build, query, key, value, mask, layer.real(6, (width // heads) ** -0.5))
    y = build.reshape(build.transpose(y, (0, 2, 1, 3)), (build.shape(y)[0], -1, width))
    return project("output", y, features, width)


@converts("SDPA")
def _scaled_dot_product(build: LayerBuilder, call: LayerCall) -> Value:
    if call.layer.integer(7):
        raise UnsupportedError("with a key-value cache")
    query, key, value = (with_rank(build, call[index], 4) for index in range(3))
    _, heads, _, depth = build.shape(query)
    key, value = (formulas.for_each_head(build, x, heads) for x in (key, value))
    mask, scale = call[3] if call.layer.integer(5) else None, call.layer.real(6) or depth**-0.5
    return _attend(build, query, key, value, mask, scale)
