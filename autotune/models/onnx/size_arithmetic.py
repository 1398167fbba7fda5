"""What a model computes of its open sizes. They stay expressions for as long as that is exact, become tensors where a
layer takes them as values, and are read back from tensors where a layer takes those as sizes."""

import math
import operator
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from autotune.models.builder import Builder, Value, holds_sizes
from autotune.models.formulas import EXACT_IN_FP32
from autotune.models.onnx.call import OnnxCall
from autotune.models.onnx.types import is_whole, result_type, seen_as
from autotune.ops import Array
from autotune.ops.dims import FixedSizeError, are_fixed, exact_quotient, least, most
from autotune.ops.dtypes import INT64
from autotune.ops.shapes import MAX_RANK

_RECURRENT = ("LSTM", "GRU", "RNN")
_SETTINGS: dict[str, tuple[int, ...]] = {"Slice": (1, 2), "Resize": (3,), **dict.fromkeys(_RECURRENT, (4,))}
_SETTINGS |= dict.fromkeys(("Reshape", "Expand", "Tile", "Split", "Pad", "OneHot", "TopK"), (1,))
_SETTINGS["com.microsoft.GroupQueryAttention"] = (6,)
"""The inputs that are sizes."""
_MOVES = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Concat", "Split", "Slice", "Shape")
_MOST_VALUES = 256


def _towards_zero(a: int, b: int) -> int:
    return a // b if (a >= 0) == (b >= 0) else -(-a // b)


_EACH: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Abs": abs,
    "Min": lambda *sizes: reduce(least, sizes),
    "Max": lambda *sizes: reduce(most, sizes),
    "Equal": lambda a, b: a == b or b <= a <= b,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Where": lambda condition, a, b: a if condition else b,
    **dict.fromkeys(("Floor", "Ceil", "Round"), lambda size: size),
}
_ALL: dict[str, Callable[[list[int]], Any]] = {"ReduceProd": math.prod, "ReduceSum": sum}
_ALL |= {"ReduceMin": lambda sizes: reduce(least, sizes), "ReduceMax": lambda sizes: reduce(most, sizes)}


def result_of(build: Builder, call: OnnxCall) -> Value | None:
    """None for a node that its converter, or ONNX's evaluator, has to take."""
    has_sizes, is_computed = any(map(holds_sizes, call.inputs)), any(isinstance(x, str) for x in call.inputs)
    reads = is_computed and build.reads_sizes
    if call.op == "Range" and (reads or (has_sizes and not is_computed)):
        return _range(build, call)
    if call.op == "NonZero" and reads and build.shape(call[0]):
        return build.nonzero(call[0])
    if call.op == "ConstantOfShape" and (reads or has_sizes):
        build.arithmetic = seen_as(result_type(call, 0))
        return build.expand(np.asarray(call.get("value", np.float32(0))).reshape(()), build.sizes_in(call[0]))
    if not has_sizes or is_computed or any(np.size(x) > _MOST_VALUES for x in call.inputs if x is not None):
        return None
    with suppress(FixedSizeError):
        found = _evaluated(call, [_whole(x) for x in call.inputs if isinstance(x, np.ndarray)])
        return None if found is None else np.asarray(found, object)
    return None


def _whole(values: Array) -> Array:
    """Floats that are small whole numbers are as exact as integers, at the sizes that tensors have."""
    floats = (value for value in values.ravel().tolist() if isinstance(value, float))
    if any(not value.is_integer() or abs(value) > EXACT_IN_FP32 for value in floats):
        raise FixedSizeError
    return np.asarray(np.frompyfunc(lambda x: int(x) if isinstance(x, float) else x, 1, 1)(values), object)


def _evaluated(call: OnnxCall, values: list[Array]) -> Any:
    first, are_integers = values[0], is_whole(call.type_of(0))
    each = _EACH.get(call.op)
    match call.op:
        case "Cast" | "CastLike" if (target := result_type(call, 0)).kind in "iuf" and target.itemsize >= 4:
            return first
        case "Cast" if result_type(call, 0).kind == "b":
            each = lambda size: not 0 <= size <= 0  # noqa: E731
        case "Gather" if not holds_sizes(values[1]):
            return first.take(values[1].astype(np.int64), call.get("axis", 0))
        case "Expand" if not holds_sizes(values[1]) and math.prod(values[1]) <= _MOST_VALUES:
            return np.broadcast_to(first, np.broadcast_shapes(first.shape, tuple(values[1])))
        case "Div":
            each = _towards_zero if are_integers else _exactly
        case "Mod" if are_integers:
            each = (lambda a, b: a - _towards_zero(a, b) * b) if call.get("fmod") else operator.mod
        case op if op in _ALL and first.ndim <= 1 and not call.get("noop_with_empty_axes"):
            return np.asarray(_ALL[op](first.ravel().tolist()), object).reshape(
                (1,) * first.ndim * call.get("keepdims", 1)
            )
    return np.frompyfunc(each, len(values), 1)(*values) if each else None


def _exactly(a: int, b: int) -> int:
    if not b or (quotient := exact_quotient(a, b)) is None:
        raise FixedSizeError
    return quotient


def _range(build: Builder, call: OnnxCall) -> Value:
    dtype = seen_as(call.type_of(0))
    try:
        if dtype.is_float and any(isinstance(x, str) for x in call.operands):
            raise FixedSizeError
        start, end, step = (_whole(np.array(build.sizes_in(x), object))[0] for x in call.operands)
        count = -((start - end) // step)
    except FixedSizeError:
        start, end, step = (build.as_tensor(x, dtype) for x in call.operands)
        steps = build.add("ceil", build.add("div", build.add("sub", end, start), step))
        (count,) = build.sizes_in(build.cast(build.add("relu", steps), INT64))
    if not isinstance(step, str | np.ndarray) and step == 1:
        return build.positions(max(count, 0), start)
    start, step = (
        x if isinstance(x, str | np.ndarray) else np.array(x, object if not are_fixed(x) else None)
        for x in (start, step)
    )
    return build.add("add", build.add("mul", build.positions(max(count, 0)), step), start)


def with_sizes_in_place(build: Builder, call: OnnxCall) -> OnnxCall:
    """The call with expressions where it takes sizes, and with tensors where it takes values."""
    settings, inputs = _SETTINGS.get(call.op, ()), list(call.inputs)
    for place, x in enumerate(inputs):
        if place in settings and isinstance(x, str) and build.reads_sizes and call.op not in _RECURRENT:
            if are_fixed(count := math.prod(build.shape(x))) and count <= 2 * MAX_RANK:
                inputs[place] = np.array(build.sizes_in(x), object)
        elif x is not None and holds_sizes(x) and place not in settings and call.op not in _MOVES:
            inputs[place] = build.as_tensor(x, seen_as(call.type_of(place)))
    return replace(call, inputs=inputs)
