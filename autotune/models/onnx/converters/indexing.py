"""Reading and writing at indices."""

import math

import numpy as np

from autotune.models import formulas
from autotune.models.builder import Builder, Span, Value
from autotune.models.converters import UnsupportedError
from autotune.models.onnx.call import OnnxCall, converts
from autotune.ops import Array, Shape
from autotune.ops.dims import are_fixed, is_likely
from autotune.ops.dtypes import INT64


def _indices(build: Builder, call: OnnxCall, size: int) -> Value:
    indices = call[1]
    if isinstance(indices, str):
        return indices
    if not are_fixed(size):
        if indices.size and not is_likely(int(np.maximum(indices + 1, -indices).max()), size):
            raise build.misfit(f"an index is outside an axis of {size}")
        return indices
    if ((indices < -size) | (indices >= size)).any():
        raise build.misfit(f"an index is outside an axis of {size}")
    return np.asarray(indices % size)


def _as_range(indices: Array) -> range | None:
    flat = indices.ravel()
    step = int(flat[1] - flat[0]) if flat.size > 1 else 1
    if not step or (np.diff(flat) != step).any():
        return None
    return range(int(flat[0]), int(flat[-1]) + step, step) if flat.size else range(0)


@converts("Gather")
def _gather(build: Builder, call: OnnxCall) -> Value:
    x, shape = call[0], build.shape(call[0])
    axis = build.axis(call.get("axis", 0), len(shape))
    indices = _indices(build, call, shape[axis])
    if not are_fixed(shape[axis]) and not isinstance(indices, str) and indices.min(initial=0) < 0:
        if indices.size > 1:
            return build.gather(x, indices, axis=axis)
        last = build.take(x, axis, Span(shape[axis] + indices.item(), 1))
        return build.reshape(last, (*shape[:axis], *indices.shape, *shape[axis + 1 :]))
    if isinstance(indices, str) or (run := _as_range(indices)) is None:
        return build.gather(x, indices, axis=axis)
    return build.reshape(build.take(x, axis, run), (*shape[:axis], *indices.shape, *shape[axis + 1 :]))


def _leading_part(build: Builder, x: Value, shape: Shape, axis: int) -> Value:
    """The part of `x` that indices of this shape reach, along the other axes than theirs."""
    for other, (size, own) in enumerate(zip(shape, build.shape(x), strict=True)):
        x = x if other == axis or size == own else build.take(x, other, Span(0, size))
    return x


@converts("GatherElements")
def _gather_elements(build: Builder, call: OnnxCall) -> Value:
    x, shape = call[0], build.shape(call[1])
    axis = build.axis(call.get("axis", 0), len(shape))
    return build.gather(_leading_part(build, x, shape, axis), call[1], axis=axis, elements=True)


@converts("GatherND")
def _gather_nd(build: Builder, call: OnnxCall) -> Value:
    return formulas.gather_nd(build, call[0], call[1], call.get("batch_dims", 0))


def _reduction(call: OnnxCall) -> str:
    if call.get("reduction") == "mean":
        raise UnsupportedError("with a mean")
    return call.get("reduction", "none")


@converts("ScatterND")
def _scatter_nd(build: Builder, call: OnnxCall) -> Value:
    shape, (*leading, depth) = build.shape(call[0]), build.shape(call[1])
    count, width = math.prod(leading), math.prod(shape[depth:])
    x, updates = build.reshape(call[0], (math.prod(shape[:depth]), width)), build.reshape(call[2], (count, width))
    places = build.reshape(formulas.flat_places(build, call[1], shape), (count, 1))
    return build.reshape(build.scatter(x, places, updates, reduction=_reduction(call)), shape)


@converts("ScatterElements")
def _scatter_elements(build: Builder, call: OnnxCall) -> Value:
    x, shape = call[0], build.shape(call[1])
    axis = build.axis(call.get("axis", 0), len(shape))
    y = _leading_part(build, x, shape, axis)
    y = build.scatter(y, call[1], call[2], axis=axis, reduction=_reduction(call))
    for other, (size, own) in enumerate(zip(build.shape(y), build.shape(x), strict=True)):
        if size != own:
            rest = _leading_part(build, x, build.shape(y), other)
            y = build.concat([y, build.take(rest, other, Span(size, own - size))], other)
    return y


@converts("OneHot")
def _one_hot(build: Builder, call: OnnxCall) -> Value:
    (depth,), (off, on), shape = call.numbers("depth", 1), call.numbers("values", 2), build.shape(call[0])
    axis, depth = build.axis(call.get("axis", -1), len(shape) + 1), int(depth) if isinstance(depth, float) else depth
    x = build.reshape(call[0], (*shape[:axis], 1, *shape[axis:]))
    with build.computing_in(INT64):
        positive = build.add("add", build.add("mul", build.add("less", x, 0), depth), x)
        hot = build.add("equal", positive, formulas.positions_along(build, depth, len(shape) - axis))
    return build.where(hot, np.asarray(on), np.asarray(off))
