"""Reading at indices."""

import math

import numpy as np

from autotune.models.builder import Builder, Value
from autotune.models.onnx.call import Call, UnsupportedError, converts
from autotune.ops import Array
from autotune.ops.gather import EXACT_INTEGERS


def _require_exact(call: Call, size: int) -> None:
    call.require_exact_constants()
    if size > EXACT_INTEGERS:
        raise UnsupportedError("along more than 2^24 values")


def _indices(build: Builder, call: Call, size: int) -> Value:
    _require_exact(call, size)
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
def _gather(build: Builder, call: Call) -> Value:
    x, shape = call[0], build.shape(call[0])
    axis = build.axis(call.get("axis", 0), len(shape))
    indices = _indices(build, call, shape[axis])
    if isinstance(indices, str) or (run := _as_range(indices)) is None:
        return build.add("gather", x, indices, axis=axis)
    return build.reshape(build.take(x, axis, run), (*shape[:axis], *indices.shape, *shape[axis + 1 :]))


@converts("GatherElements")
def _gather_elements(build: Builder, call: Call) -> Value:
    x, shape = call[0], build.shape(call[1])
    axis = build.axis(call.get("axis", 0), len(shape))
    indices = _indices(build, call, build.shape(x)[axis])
    for other, size in enumerate(shape):
        x = x if other == axis else build.take(x, other, range(size))
    return build.add("gather", x, indices, axis=axis, elements=True)


@converts("GatherND")
def _gather_nd(build: Builder, call: Call) -> Value:
    """The indexed axes, and the batch's before them, are read as one."""
    x, indices, batch = call[0], call[1], call.get("batch_dims", 0)
    shape, (*leading, depth) = build.shape(x), build.shape(indices)
    sizes, rows = np.array(shape[batch : batch + depth]), math.prod(shape[: batch + depth])
    _require_exact(call, rows)
    positive = build.add("add", indices, build.add("mul", build.add("less", indices, 0), sizes))
    flat = build.reduce(build.add("mul", positive, sizes.prod() // sizes.cumprod()), "sum", [-1])
    if batch:
        starts = np.arange(0, rows, sizes.prod()).reshape(*shape[:batch], *[1] * (len(leading) + 1 - batch))
        flat = build.add("add", flat, starts)
    return build.add("gather", build.reshape(x, (rows, *shape[batch + depth :])), build.reshape(flat, leading))
