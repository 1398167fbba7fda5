"""Reading at indices."""

import math

import numpy as np

from autotune.models import formulas
from autotune.models.builder import Builder, Value
from autotune.models.layered.call import LayerBuilder
from autotune.models.tflite.call import TfliteCall, converts, moves
from autotune.ops.dtypes import INT64


@converts(moves("GATHER"))
def _gather(build: LayerBuilder, call: TfliteCall) -> Value:
    x, indices = call[0], call.stored(1)
    shape, own, axis = build.shape(x), build.shape(indices), call.axis(call.get("Axis"), x)
    batch = call.get("BatchDims") + len(own) * (call.get("BatchDims") < 0)
    if not batch:
        return build.gather(x, indices, axis=axis, from_end=False)
    if not 0 < batch <= min(axis, len(own)):
        raise call.layer.malformed(f"it has {batch} axes of a batch before axis {axis}")
    leading, inner, count = shape[:axis], math.prod(shape[axis + 1 :]), math.prod(own[batch:])
    with build.computing_in(build.dtype(indices)):
        places = build.reshape(indices, (*own[:batch], *[1] * (axis - batch), count, 1))
        places = build.expand(places, (*leading, count, inner))
    y = build.gather(build.reshape(x, (*leading, -1, inner)), places, axis=axis, elements=True, from_end=False)
    return build.reshape(y, (*leading, *own[batch:], *shape[axis + 1 :]))


@converts(moves("GATHER_ND"))
def _gather_nd(build: LayerBuilder, call: TfliteCall) -> Value:
    x = call[0]
    build.charge(3 * sum(build.shape(x)))
    return formulas.gather_nd(build, x, call.stored(1))


@converts("EMBEDDING_LOOKUP")
def _embedding(build: Builder, call: TfliteCall) -> Value:
    """A quantised table stays in bytes, and only the rows that are looked up become floats."""
    indices, table = call.stored(0), call.integers(1, range(len(call.tensor(1).shape)))
    if not table:
        return build.gather(call[1], indices, from_end=False)
    rows: list[Value] = []
    for part in table:
        with build.computing_in(build.dtype(part)):
            rows.append(build.gather(part, indices, from_end=False) if part.ndim and len(part) > 1 else part)
    return (
        build.dequantize(*rows) if build.shape(rows[0])[:1] == build.shape(indices) else build.gather(call[1], indices)
    )


@converts("ONE_HOT")
def _one_hot(build: LayerBuilder, call: TfliteCall) -> Value:
    indices, depth = call.stored(0), call.number(1, "depths")
    shape = build.shape(indices)
    axis = build.axis(call.get("Axis"), len(shape) + 1)
    build.charge(2 * max(depth, 0))
    with build.computing_in(INT64):
        places = formulas.positions_along(build, depth, len(shape) - axis)
        hot = build.add("equal", build.reshape(indices, (*shape[:axis], 1, *shape[axis:])), places)
    return build.where(hot, *(np.asarray(call.constant(index, "values")) for index in (2, 3)))
