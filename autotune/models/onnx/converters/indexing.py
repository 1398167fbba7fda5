"""Reading and writing at indices."""

import math

import numpy as np

from autotune.models import formulas
from autotune.models.builder import Builder, Value
from autotune.models.converters import UnsupportedError
from autotune.models.onnx.call import OnnxCall, converts
from autotune.ops import Array
from autotune.ops.dtypes import INT64


def _indices(build: Builder, call: OnnxCall, size: int) -> Value:
    indices = call[1]
    if isinstance(indices, str):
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
    if isinstance(indices, str) or (run := _as_range(indices)) is None:
        return build.gather(x, indices, axis=axis)
    return build.reshape(build.take(x, axis, run), (*shape[:axis], *indices.shape, *shape[axis + 1 :]))


@converts("GatherElements")
def _gather_elements(build: Builder, call: OnnxCall) -> Value:
    x, shape = call[0], build.shape(call[1])
    axis = build.axis(call.get("axis", 0), len(shape))
    indices = _indices(build, call, build.shape(x)[axis])
    for other, size in enumerate(shape):
        x = x if other == axis else build.take(x, other, range(size))
    return build.gather(x, indices, axis=axis, elements=True)


@converts("GatherND")
def _gather_nd(build: Builder, call: OnnxCall) -> Value:
    """The indexed axes, and the batch's before them, are read as one."""
    x, indices, batch = call[0], call[1], call.get("batch_dims", 0)
    shape, (*leading, depth) = build.shape(x), build.shape(indices)
    firsts = np.indices((*shape[:batch], *[1] * (len(leading) + 1 - batch)), sparse=True)[:batch]
    parts = [*firsts, *(build.take(indices, len(leading), range(place, place + 1)) for place in range(depth))]
    flat = formulas.flat_index(build, parts, shape[: batch + depth])
    return build.gather(build.reshape(x, (-1, *shape[batch + depth :])), build.reshape(flat, leading))


@converts("ScatterND")
def _scatter_nd(build: Builder, call: OnnxCall) -> Value:
    """Exporters write an assignment to a slice so. With the places known, it is a gather from both operands."""
    x, indices, updates = call[0], call.constant(1, "indices"), call[2]
    if indices is None or call.get("reduction", "none") != "none":
        raise UnsupportedError("with a reduction")
    shape, depth = build.shape(x), indices.shape[-1]
    places = indices.reshape(-1, depth)
    if ((places < np.negative(shape[:depth])) | (places >= shape[:depth])).any():
        raise build.misfit("an index is outside its axis")
    rows = math.prod(shape[:depth])
    sources = np.arange(rows).reshape(shape[:depth])
    sources[tuple(places.T)] = rows + np.arange(len(places))
    both = build.concat([build.reshape(part, (-1, *shape[depth:])) for part in (x, updates)], 0)
    return build.gather(both, sources)


@converts("OneHot")
def _one_hot(build: Builder, call: OnnxCall) -> Value:
    (depth,), (off, on), shape = call.numbers("depth", 1), call.numbers("values", 2), build.shape(call[0])
    axis = build.axis(call.get("axis", -1), len(shape) + 1)
    x = build.reshape(call[0], (*shape[:axis], 1, *shape[axis:]))
    values, build.arithmetic = build.arithmetic, INT64
    positive = build.add("add", build.add("mul", build.add("less", x, 0), int(depth)), x)
    hot = build.add("equal", positive, np.arange(int(depth)).reshape(-1, *[1] * (len(shape) - axis)))
    build.arithmetic = values
    return build.where(hot, np.asarray(on), np.asarray(off))
