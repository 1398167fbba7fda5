"""Shapes as values, and tensors that are made from sizes."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from autotune.models.builder import Builder, Value, holds_sizes
from autotune.models.converters import UnsupportedError
from autotune.models.layered.call import LayerBuilder
from autotune.models.tflite.call import MOST_NUMBERS, TfliteCall, converts, moves
from autotune.ops.dims import are_fixed, least, most
from autotune.ops.shapes import broadcast

_EXACT: dict[str, Callable[..., Any]] = {"ADD": operator.add, "SUB": operator.sub, "MUL": operator.mul}
_EXACT |= {"FLOOR_DIV": operator.floordiv, "FLOOR_MOD": operator.mod, "MINIMUM": least, "MAXIMUM": most}


def on_open_sizes(build: Builder, call: TfliteCall) -> Value | None:
    """Arithmetic on open sizes gives expressions of them. None for a layer that its converter has to take."""
    kind, known = call.layer.kind, [call.values.get(name) for name in call.layer.inputs]
    if not any(map(holds_sizes, known)) or any(isinstance(x, str) for x in known) or call.result.dtype.is_float:
        return None
    values = [np.asarray(call.stored(index), object) for index in range(len(known))]
    if kind == "CAST" and call.result.dtype.bytes >= 4:
        return values[0]
    if kind == "GATHER" and values[0].ndim == 1 and not holds_sizes(values[1]):
        return np.asarray(values[0][values[1].astype(int)], object)
    if kind == "REDUCE_PROD" and values[0].ndim == 1:
        return np.full((1,) * bool(call.get("KeepDims")), math.prod(values[0]), object)
    is_plain = kind in _EXACT and not call.get("FusedActivationFunction")
    if is_plain and math.prod(broadcast(*(x.shape for x in values))) <= MOST_NUMBERS:
        return np.asarray(np.frompyfunc(_EXACT[kind], 2, 1)(*values), object)
    return None


@converts("SHAPE")
def _shape(build: Builder, call: TfliteCall) -> Value:
    return np.array(build.shape(call.stored(0)), object)


@converts("RANK")
def _rank(build: Builder, call: TfliteCall) -> Value:
    return np.array(len(build.shape(call.stored(0))))


@converts("BROADCAST_ARGS")
def _broadcast_shapes(build: Builder, call: TfliteCall) -> Value:
    return np.array(broadcast(call.shape(0), call.shape(1)), object)


@converts("FILL")
def _fill(build: Builder, call: TfliteCall) -> Value:
    return build.expand(call[1], call.shape(0))


@converts(moves("BROADCAST_TO"))
def _broadcast(build: Builder, call: TfliteCall) -> Value:
    return build.expand(call[0], call.shape(1))


@converts("RANGE")
def _range(build: LayerBuilder, call: TfliteCall) -> Value:
    if call.result.dtype.is_float:
        start, end, step = (call.constant(index, "bounds").item() for index in range(3))
        count = math.ceil(np.float32(end - start) / np.float32(step))
    else:
        start, end, step = (call.number(index, "bounds") for index in range(3))
        if not are_fixed(step):
            raise UnsupportedError("with an open step")
        count = -((start - end) // step)
    build.charge(2 * (count := max(count, 0)))
    offsets = build.add("mul", build.positions(count), step)
    return build.add("add", offsets, np.array(start, None if are_fixed(start) else object))
