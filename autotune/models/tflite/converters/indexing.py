"""Reading and writing at indices."""

import math
from collections.abc import Sequence

import numpy as np

from autotune.models import formulas
from autotune.models.builder import Builder, Span, Value
from autotune.models.layered.call import LayerBuilder
from autotune.models.tflite.call import TfliteCall, as_stored, converts, moves
from autotune.ops.dims import least
from autotune.ops.dtypes import INT64

_SEGMENTS: dict[str, tuple[str, int | str]] = {"SUM": ("add", 0), "PROD": ("mul", 1)}
_SEGMENTS |= {"MAX": ("max", "min"), "MIN": ("min", "max")}
"""The reduction, and an empty segment's value: a number, or a limit of its type."""


@converts(moves("GATHER"))
def _gather(build: LayerBuilder, call: TfliteCall) -> Value:
    x, indices = call[0], call.stored(1)
    shape, own, axis = build.shape(x), build.shape(indices), call.axis(call.get("Axis"), x)
    batch = call.get("BatchDims") + len(own) * (call.get("BatchDims") < 0)
    if not batch and not isinstance(indices, str) and indices.size == 1 and 0 <= indices.item() < shape[axis]:
        row = build.take(x, axis, Span(indices.item(), 1))  # as each turn of a loop takes its input
        return build.reshape(row, (*shape[:axis], *own, *shape[axis + 1 :]))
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
    indices, blocks = call.stored(0), call.in_blocks(1)
    if not (table := blocks or call.integers(1, range(len(call.tensor(1).shape)))):
        return build.gather(call[1], indices, from_end=False)
    rows: list[Value] = []
    for part in table:
        with build.computing_in(build.dtype(part)):
            rows.append(build.gather(part, indices, from_end=False) if part.ndim and len(part) > 1 else part)
    if build.shape(rows[0])[:1] != build.shape(indices):
        return build.gather(call[1], indices, from_end=False)
    return build.reshape(build.dequantize(*rows), (*build.shape(indices), *call.tensor(1).shape[1:]))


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


@converts("WHERE")
def _nonzero(build: Builder, call: TfliteCall) -> Value:
    return build.transpose(build.nonzero(call.stored(0)), (1, 0))


@converts(moves("REVERSE_SEQUENCE"))
def _reverse_rows(build: LayerBuilder, call: TfliteCall) -> Value:
    x, shape = call[0], build.shape(call[0])
    axis, batch = (call.axis(call.get(option), x) for option in ("SeqDim", "BatchDim"))
    build.charge(4 * shape[axis])
    with build.computing_in(INT64):
        steps = formulas.positions_along(build, shape[axis], len(shape) - 1 - axis)
        lengths = build.reshape(call.stored(1), (shape[batch], *[1] * (len(shape) - 1 - batch)))
        mirrored = build.add("sub", build.add("sub", lengths, 1), steps)
        places = build.expand(build.where(build.add("less", steps, lengths), mirrored, steps), shape)
    return build.gather(x, places, axis=axis, elements=True, from_end=False)


@converts(as_stored("MATRIX_DIAG MATRIX_SET_DIAG"))
def _diagonal(build: LayerBuilder, call: TfliteCall) -> Value:
    """The zeros of a quantised tensor are its integer 0, whatever that means."""
    is_set, build.arithmetic = call.layer.kind == "MATRIX_SET_DIAG", call.result.dtype
    line, others = call.stored(int(is_set)), call.stored(0) if is_set else np.zeros((), build.arithmetic.numpy)
    *leading, length = build.shape(line)
    rows, columns = build.shape(others)[-2:] if is_set else (length, length)
    build.charge(4 * (rows + columns))
    with build.computing_in(INT64):
        is_on = build.add("equal", formulas.positions_along(build, rows, 1), build.positions(columns))
    return build.where(
        is_on, build.reshape(line, (*leading, *((length, 1) if length == rows else (1, length)))), others
    )


def _scattered(build: Builder, base: Value, shape: Sequence[int], indices: Value, updates: Value, how: str) -> Value:
    """A tensor of this shape that is `base` but at the positions in the last axis of `indices`."""
    *leading, depth = build.shape(indices)
    count, width = math.prod(leading), math.prod(shape[depth:])
    places = build.reshape(formulas.flat_places(build, indices, tuple(shape)), (count, 1))
    x, rows = build.expand(base, (math.prod(shape[:depth]), width)), build.expand(updates, (*leading, *shape[depth:]))
    return build.reshape(build.scatter(x, places, build.reshape(rows, (count, width)), reduction=how), shape)


@converts("SCATTER_ND")
def _scatter_nd(build: LayerBuilder, call: TfliteCall) -> Value:
    build.charge(3 * sum(shape := call.shape(2)))
    return _scattered(build, np.zeros((), build.arithmetic.numpy), shape, call.stored(0), call[1], "add")


@converts(moves("SPARSE_TO_DENSE"))
def _from_sparse(build: LayerBuilder, call: TfliteCall) -> Value:
    build.charge(3 * sum(shape := call.shape(1)))
    indices, values = build.reshape(call.stored(0), (-1, len(shape))), build.reshape(call[2], (-1,))
    return _scattered(build, build.reshape(call[3], ()), shape, indices, values, "none")


@converts("SEGMENT_SUM", *(f"UNSORTED_SEGMENT_{kind}" for kind in _SEGMENTS))
def _segments(build: Builder, call: TfliteCall) -> Value:
    """Rows of a negative segment go to a spare one."""
    (reduction, neutral), ids, dtype = _SEGMENTS[call.layer.kind.rpartition("_")[2]], call.stored(1), build.arithmetic
    with build.computing_in(INT64):
        if call.layer.kind == "SEGMENT_SUM":
            (count,) = build.sizes_in(build.add("add", build.reduce(ids, "max", [0]), 1))
        else:
            count = call.number(2, "counts")
        rows = formulas.unsqueeze(build, build.add("max", build.add("add", ids, 1), 0), [-1])
    limits = np.finfo(np.float32) if dtype.is_float else dtype.limits
    base = np.array(getattr(limits, neutral) if isinstance(neutral, str) else neutral, dtype.numpy)
    shape = (count + 1, *build.shape(call[0])[len(build.shape(ids)) :])
    return build.take(_scattered(build, base, shape, rows, call[0], reduction), 0, Span(1, count))


def _with_block(build: Builder, x: Value, block: Value, starts: Sequence[int], axis: int = 0) -> Value:
    if axis == len(starts):
        return block
    length, size = build.shape(x)[axis], build.shape(block)[axis]
    start = least(max(starts[axis], 0), length - size)
    spans = Span(0, start), Span(start, size), Span(start + size, length - start - size)
    before, inside, after = (build.take(x, axis, span) for span in spans)
    return build.concat([before, _with_block(build, inside, block, starts, axis + 1), after], axis)


@converts(moves("DYNAMIC_UPDATE_SLICE"))
def _update(build: LayerBuilder, call: TfliteCall) -> Value:
    """A block that would reach outside moves back in."""
    x, block, starts = call[0], call[1], call.stored(2)
    sizes = list(zip(build.shape(x), build.shape(block), strict=True))
    if build.shape(starts) != (len(sizes),) or any(size > length for length, size in sizes):
        raise build.misfit("its block is larger than its input, or has no start for each axis")
    if not isinstance(starts, str):
        return _with_block(build, x, block, call.numbers(2, "bounds"))
    count = max((axis + 1 for axis, (length, size) in enumerate(sizes) if size != length), default=0)
    build.charge(4 * sum(size for _, size in sizes[:count]))
    with build.computing_in(INT64):
        places: Value = np.zeros((), np.int64)
        for axis, (length, size) in enumerate(sizes[:count]):
            start = formulas.bounded(build, build.take(starts, 0, Span(axis, 1)), 0, np.array(length - size, object))
            own = build.add("add", formulas.positions_along(build, size, count - 1 - axis), start)
            places = build.add("add", build.add("mul", places, np.array(length, object)), own)
    width = math.prod(length for length, _ in sizes[count:])
    rows = [build.reshape(y, (-1, width)) for y in (x, block)]
    return build.reshape(build.scatter(rows[0], build.reshape(places, (-1, 1)), rows[1]), build.shape(x))
