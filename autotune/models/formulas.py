"""Layers that have no operator of their own, in one spelling for every reader, so that keys agree."""

import math
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from autotune.models.builder import Builder, Span, Value
from autotune.ops import Shape
from autotune.ops.dims import FixedSizeError, agree, are_fixed, is_likely, least, stage_of
from autotune.ops.dtypes import FP32, INT64, UINT8

_MAX_POWER = 16
_HUGE = 3.4e38
_NEAR, _FAR = 16, 2**30
EXACT_IN_FP32 = 2**24
_FLOAT = np.finfo(np.float32)

REDUCTIONS = {
    "Sum": (None, "sum", None),
    "Mean": (None, "mean", None),
    "Max": (None, "max", None),
    "Min": (None, "min", None),
    "L1": ("abs", "sum", None),
    "L2": ("square", "sum", "sqrt"),
    "SumSquare": ("square", "sum", None),
    "LogSum": (None, "sum", "log"),
}
"""By ONNX's names: what is applied before, the kind of reduction, and what is applied after."""


def affine(build: Builder, x: Value, scale: float, shift: float = 0) -> Value:
    x = x if scale == 1 else build.add("mul", x, scale)
    return build.add("add", x, shift) if shift else x


def unary(build: Builder, op: str, x: Value) -> Value:
    """One of our operators, or a function with no parameters that is spelled in them."""
    match op:
        case "square":
            return build.add("mul", x, x)
        case "rsqrt":
            return build.add("reciprocal", build.add("sqrt", x))
        case "tan":
            return build.add("div", build.add("sin", x), build.add("cos", x))
        case "log2" | "log10":
            return _logarithm(build, x, int(op.removeprefix("log")))
        case "exp2":
            return build.add("pow", 2, x)
        case "isnan":
            return build.add("equal", build.add("less_equal", x, math.inf), 0)
        case "relu6":
            return clip(build, x, 0, 6)
        case "softsign":
            return build.add("div", x, build.add("add", build.add("abs", x), 1))
        case "log_sigmoid":
            return build.add("neg", build.add("softplus", build.add("neg", x)))
    return build.add(op, x)


def _logarithm(build: Builder, x: Value, base: int) -> Value:
    """n + log(x / base^n) for the nearest whole n, so that a power of the base gives n and no neighbour of it."""
    factor, reach = 1 / math.log(base), int(-math.log(_FLOAT.tiny, base))
    whole = clip(build, build.add("round", affine(build, build.add("log", x), factor)), -reach, reach)
    rest = build.add("log", build.add("div", x, build.add("pow", base, whole)))
    return build.add("add", affine(build, rest, factor), whole)


def angle(build: Builder, y: Value, x: Value) -> Value:
    """atan2. Within an eighth of a turn t / (1 + 0.28 t²) is 0.005 off, and a step of Newton's cubes that error."""
    sides = [build.add("abs", side) for side in (y, x)]
    longer = build.add("max", *sides)
    t = build.add("keep_if", build.add("div", build.add("min", *sides), longer), longer)
    near = build.add("div", t, affine(build, unary(build, "square", t), 0.28, 1))
    tan = unary(build, "tan", near)
    near = build.add(
        "add", near, build.add("div", build.add("sub", t, tan), affine(build, build.add("mul", t, tan), 1, 1))
    )
    near = build.where(build.add("greater", *sides), affine(build, near, -1, math.pi / 2), near)
    near = build.where(build.add("less", x, 0), affine(build, near, -1, math.pi), near)
    return build.where(build.add("less", y, 0), build.add("neg", near), near)


def product_along(build: Builder, x: Value, axis: int) -> Value:
    """By halves. The axis stays."""
    if not are_fixed(length := build.shape(x)[axis]):
        raise FixedSizeError(f"layer {build.layer!r} multiplies along an open axis")
    while length > 1:
        half = length // 2
        pairs = build.add("mul", build.take(x, axis, Span(0, half)), build.take(x, axis, Span(half, half)))
        x, length = build.concat([pairs, build.take(x, axis, Span(2 * half, length % 2))], axis), length - half
    return x


def celu(build: Builder, x: Value, alpha: float) -> Value:
    """x where it is positive, and elsewhere alpha (e^u − 1) with u = x / alpha."""
    if math.frexp(alpha)[0] == 0.5:  # only a power of two gives x back exactly
        return build.add("mul", build.add("elu", build.add("div", x, alpha)), alpha)
    u = build.add("div", build.add("clip", x, max=0), alpha)
    if alpha > 0:
        return build.add("max", build.add("mul", build.add("elu", u), alpha), x)
    curve = build.add("mul", build.add("elu", build.add("neg", u)), build.add("exp", u))  # 1 − e^u, for u ≥ 0
    return build.add("add", build.add("mul", curve, -alpha), build.add("relu", x))


def leaky_relu(build: Builder, x: Value, slope: float) -> Value:
    return build.add("leaky_relu", x, alpha=slope) if slope else build.add("relu", x)


def clip(build: Builder, x: Value, low: float, high: float) -> Value:
    """ncnn and TNN write the largest float for no bound."""
    return build.add("clip", x, min=-math.inf if low <= -_HUGE else low, max=math.inf if high >= _HUGE else high)


def hard_sigmoid(build: Builder, x: Value, alpha: float, beta: float) -> Value:
    """Files print 1/6 with too few digits to read back as the same float."""
    return build.add("hardsigmoid", x, alpha=1 / 6 if abs(alpha - 1 / 6) < 1e-6 else alpha, beta=beta)


def hard_swish(build: Builder, x: Value, alpha: float, beta: float) -> Value:
    if abs(alpha - 1 / 6) < 1e-6 and beta == 0.5:
        return build.add("hardswish", x)
    return build.add("mul", x, hard_sigmoid(build, x, alpha, beta))


def power(build: Builder, x: Value, exponent: float) -> Value:
    """Products and roots are quicker than the general power."""
    if exponent == 0:  # 1 even for NaN. Not a constant, or all the layers that follow would be computed at import
        return build.add("clip", build.add("equal", x, x), min=1, max=1)
    if abs(exponent) != 0.5 and not (float(exponent).is_integer() and abs(exponent) <= _MAX_POWER):
        return build.add("pow", x, exponent)
    if exponent == 1:
        return x
    if exponent < 0:
        return build.add("reciprocal", power(build, x, -exponent))
    if exponent == 0.5:
        return build.add("sqrt", x)
    if exponent % 2:
        return build.add("mul", power(build, x, exponent - 1), x)
    return unary(build, "square", power(build, x, exponent / 2))


def bounded(build: Builder, x: Value, low: Value | float | None, high: Value | float | None) -> Value:
    """A clip whose bounds are tensors."""
    x = x if low is None else build.add("max", x, low)
    return x if high is None else build.add("min", x, high)


def reduction(build: Builder, name: str, x: Value, axes: Sequence[int]) -> Value:
    """One of `REDUCTIONS`, or "LogSumExp". The axes stay."""
    if name == "LogSumExp":
        largest = build.add("clip", build.reduce(x, "max", axes), min=_FLOAT.min, max=_FLOAT.max)  # ∞ − ∞ is NaN
        powers = build.add("exp", build.add("sub", x, largest))
        return build.add("add", reduction(build, "LogSum", powers, axes), largest)
    before, kind, after = REDUCTIONS[name]
    y = build.reduce(unary(build, before, x) if before else x, kind, axes)
    return build.add(after, y) if after else y


def positions_along(build: Builder, size: int, later_axes: int) -> Value:
    """Each place's index, for an axis that so many others follow."""
    return build.reshape(build.positions(size), (size, *[1] * later_axes))


def place_of(build: Builder, found: Value, axes: Sequence[int], *, last: bool = False) -> Value:
    """The first place along `axes` where `found` is 1, or the last. The axes stay."""
    shape = [size if axis in axes else 1 for axis, size in enumerate(build.shape(found))]
    count = math.prod(shape)
    build.arithmetic = FP32 if isinstance(count, int) and count <= EXACT_IN_FP32 else INT64
    places = build.reshape(build.positions(count), shape)
    if last:
        return build.reduce(build.add("mul", found, places), "max", axes)
    from_end = build.add("sub", places, count - 1)  # the other places count as 0, so they must not win
    return build.add("add", build.reduce(build.add("mul", found, from_end), "min", axes), count - 1)


def place_of_extreme(build: Builder, x: Value, kind: str, axis: int, *, has_nan: bool, last: bool = False) -> Value:
    """Of the "max" or the "min". A NaN is passed over, unless it comes first: then nothing beats it."""
    numbers = build.where(build.add("equal", x, x), x, build.take(x, axis, range(1))) if has_nan else x
    extreme = build.reduce(numbers, kind, [axis])
    if last or not has_nan:
        found = build.add("equal", x, extreme)
    else:
        found = build.add("equal", build.add("less" if kind == "max" else "greater", numbers, extreme), 0)
    return place_of(build, found, [axis], last=last)


def flat_index(build: Builder, indices: Sequence[Value], sizes: Sequence[int]) -> Value:
    """The place in these axes when they are read as one. Looking each index up checks it against its own axis."""
    if len(sizes) == 1:
        return indices[0]
    with build.computing_in(INT64):
        offsets = (build.add("mul", build.positions(n), math.prod(sizes[axis + 1 :])) for axis, n in enumerate(sizes))
        return reduce(partial(build.add, "add"), map(build.gather, offsets, indices))


def flat_places(build: Builder, indices: Value, shape: Shape, batch: int = 0) -> Value:
    """The last axis of `indices` holds a position in the axes after the batch's. All those are read as one."""
    *leading, depth = build.shape(indices)
    with build.computing_in(INT64):
        parts = [positions_along(build, shape[axis], len(leading) - axis) for axis in range(batch)]
        parts += [build.take(indices, len(leading), range(place, place + 1)) for place in range(depth)]
        return flat_index(build, parts, shape[: batch + depth])


def gather_nd(build: Builder, x: Value, indices: Value, batch: int = 0) -> Value:
    shape, (*leading, depth) = build.shape(x), build.shape(indices)
    rows = build.reshape(x, (math.prod(shape[: batch + depth]), *shape[batch + depth :]))
    return build.gather(rows, build.reshape(flat_places(build, indices, shape, batch), leading))


def triangle(build: Builder, x: Value, diagonal: Value | int, *, upper: bool) -> Value:
    """With zeros on one side of a diagonal, which is counted upwards from the main one."""
    rows, columns = build.shape(x)[-2:]
    with build.computing_in(INT64):
        distances = build.add("sub", build.positions(columns), positions_along(build, rows, 1))
        kept = build.add("greater_equal" if upper else "less_equal", distances, diagonal)
    return build.add("keep_if", x, kept)


def future(build: Builder, queries: int, keys: int, past: int = 0) -> Value:
    """The mask of causal attention, where the first query sees `past` keys and one more."""
    hidden = build.expand(np.asarray(-np.inf, np.float32), (queries, keys))
    return triangle(build, hidden, build.positions(1, past + 1), upper=True)


def normal(build: Builder, shape: Shape, seed: int | None) -> Value:
    """Random numbers of mean 0 and variance 1, by the method of Box and Muller."""
    radius, turn = build.uniform(shape, seed, 2)
    radius = build.add("sqrt", affine(build, build.add("log", radius), -2))
    return build.add("mul", build.add("cos", affine(build, turn, 2 * math.pi)), radius)


def log_softmax(build: Builder, x: Value, axis: int) -> Value:
    x = build.add("sub", x, build.reduce(x, "max", [axis]))
    return build.add("sub", x, reduction(build, "LogSum", build.add("exp", x), [axis]))


def response_norm(
    build: Builder, x: Value, reach: tuple[int, int], alpha: float, beta: float, bias: float, across: bool = True
) -> Value:
    """Local response normalisation. Across channels, those become the rows of an image for the window to slide on."""
    shape, squares, (first, last), size = build.shape(x), build.add("mul", x, x), reach, sum(reach) + 1
    if across:
        squares = build.reshape(squares, (shape[0], 1, shape[1], -1))
        means = build.add("avg_pool2d", squares, kernel=(size, 1), stride=1, padding=(first, 0, last, 0))
    else:
        means = build.add("avg_pool2d", squares, kernel=size, stride=1, padding=(first, first, last, last))
    base = build.add("add", build.add("mul", means, alpha), bias)
    factor = build.add("exp", build.add("mul", build.add("log", base), -beta))
    return build.add("mul", x, build.reshape(factor, shape))


def group_standardise(build: Builder, x: Value, groups: int, epsilon: float) -> Value:
    shape = build.shape(x)
    return build.reshape(build.standardise(build.reshape(x, (shape[0], groups, -1)), [2], epsilon), shape)


def depth_to_space(build: Builder, x: Value, rows: int, columns: int, *, channels_first: bool) -> Value:
    """With `channels_first`, as in torch's pixel shuffle, a channel's sub-pixels are neighbours in `x`."""
    batch, _, height, width = build.shape(x)
    if rows == columns == 1:
        return x
    if channels_first:
        x = build.transpose(build.reshape(x, (batch, -1, rows, columns, height, width)), (0, 1, 4, 2, 5, 3))
    else:
        x = build.transpose(build.reshape(x, (batch, rows, columns, -1, height, width)), (0, 3, 4, 1, 5, 2))
    return build.reshape(x, (batch, -1, height * rows, width * columns))


def space_to_depth(build: Builder, x: Value, block: int, order: Sequence[int]) -> Value:
    """`order` arranges the new channels, from the slowest part: 1 is the old channel, 3 the row and 5 the column."""
    batch, channels, height, width = build.shape(x)
    rows, columns = height // block, width // block
    x = build.take(build.take(x, 2, Span(0, rows * block)), 3, Span(0, columns * block))
    y = build.transpose(build.reshape(x, (batch, channels, rows, block, columns, block)), (0, *order, 2, 4))
    return build.reshape(y, (batch, channels * block * block, rows, columns))


def squeeze(build: Builder, x: Value, axes: Sequence[int] | None) -> Value:
    """With no axes, all those of size 1."""
    shape = build.shape(x)
    dropped = {build.axis(axis, len(shape)) for axis in axes or ()} or {a for a, n in enumerate(shape) if 1 <= n <= 1}
    for axis in dropped:
        agree(shape[axis], 1)
    return build.reshape(x, [size for axis, size in enumerate(shape) if axis not in dropped])


def span_of(length: int, start: int, end: int, step: int) -> range | Span:
    """As Python's `range(length)[start:end:step]`."""
    if are_fixed(length, start, end):
        return range(length)[start:end:step]
    low = -(step < 0)

    takes_best = (
        step > 0 and start == 0 and stage_of(length) and are_fixed(end) and end > 1
    )  # of however many were found

    def inside(place: int) -> int:
        if are_fixed(place) and (abs(place) > _NEAR or (takes_best and place)):  # both sides of it are likely
            reach = min(abs(place), _FAR)
            offset = length if reach == _FAR else least(reach, length)
            return length - offset + low * (reach == _FAR) if place < 0 else offset + low * (reach == _FAR)
        if place < 0:
            return place + length if is_likely(low, place + length) else low
        return place if is_likely(place, length + low) else length + low

    if step < 0 and any(are_fixed(place) and _NEAR < abs(place) < _FAR for place in (start, end)):
        raise FixedSizeError("it slices an open axis backwards from far inside")
    first, last = inside(start), inside(end)
    distance = (last - first) * (1 if step > 0 else -1)
    if abs(step) >= _FAR:  # it takes one value at most, and would overflow in a run's arithmetic
        return Span(first, least(distance, 1) if is_likely(0, distance) else 0)
    return Span(first, -(-distance // abs(step)) if is_likely(0, distance) else 0, step)


def unsqueeze(build: Builder, x: Value, axes: Sequence[int]) -> Value:
    shape = list(build.shape(x))
    for axis in sorted([build.axis(axis, len(shape) + len(axes)) for axis in axes]):
        shape.insert(axis, 1)
    return build.reshape(x, shape)


def reshape_channels_last(build: Builder, x: Value, to: Sequence[int]) -> Value:
    """As TensorFlow would, with the channels last on both sides."""
    y = build.reshape(build.transpose(x, (0, *range(2, len(build.shape(x))), 1)), (to[0], *to[2:], to[1]))
    return build.transpose(y, (0, len(to) - 1, *range(1, len(to) - 1)))


def exchanged(build: Builder, x: Value) -> Value:
    """With the last two axes, if it has two, in each other's place."""
    rank = len(build.shape(x))
    return x if rank < 2 else build.transpose(x, (*range(rank - 2), -1, -2))


def tile(build: Builder, x: Value, counts: Sequence[int]) -> Value:
    """The counts are for the last axes."""
    for axis, count in enumerate(counts, start=len(build.shape(x)) - len(counts)):
        x = repeat(build, x, axis, count)
    return x


def repeat(build: Builder, x: Value, axis: int, count: int) -> Value:
    """`count` copies of `x`, one after another along the axis."""
    shape = build.shape(x)
    outer, inner = math.prod(shape[:axis]), math.prod(shape[axis:])
    to = (*shape[:axis], shape[axis] * count, *shape[axis + 1 :])
    if count == 1:
        return x
    if shape[axis] == 1:
        return build.expand(x, to)
    return build.reshape(build.expand(build.reshape(x, (outer, 1, inner)), (outer, count, inner)), to)


def matmul(build: Builder, a: Value, b: Value) -> Value:
    """As numpy's, where a vector is a row or a column that the result does not show."""
    row, column = len(build.shape(a)) == 1, len(build.shape(b)) == 1
    y = build.add("matmul", build.reshape(a, (1, -1)) if row else a, build.reshape(b, (-1, 1)) if column else b)
    *batch, rows, columns = build.shape(y)
    return build.reshape(y, batch + [rows] * (not row) + [columns] * (not column))


def for_each_head(build: Builder, x: Value, heads: int) -> Value:
    """Keys or values that neighbouring heads of an attention share."""
    *batch, groups, length, width = build.shape(x)
    shared = build.expand(build.reshape(x, (*batch, groups, 1, length, width)), (heads // groups, 1, 1))
    return build.reshape(shared, (*batch, heads, length, width))


def dense(build: Builder, x: Value, weights: Value) -> Value:
    """Each row of `x`, along its last axis, times weights of outputs × inputs."""
    *leading, depth = build.shape(x)
    return build.reshape(build.add("dense", build.reshape(x, (-1, depth)), weights), (*leading, -1))


def recurrent_results(build: Builder, y: Value, hidden: int, direction: str) -> list[Value]:
    """From a recurrent operator's result: the sequence (T, B, D·H), then the last (D, B, H) of each state it shows."""
    steps, _, total = build.shape(y)
    ends = {"forward": [steps - 1], "reverse": [0], "bidirectional": [steps - 1, 0]}[direction]
    width = len(ends) * hidden
    results = [build.take(y, 2, range(width))]
    for start in range(0, total, width):
        columns = [range(first, first + hidden) for first in range(start, start + width, hidden)]
        lasts = [build.take(y, 0, Span(end, 1)) for end in ends]
        results.append(build.concat([build.take(last, 2, part) for last, part in zip(lasts, columns, strict=True)], 0))
    return results


def in_bytes_by_range(build: Builder, x: Value) -> tuple[Value, Value, Value]:
    """Unsigned bytes that span the values and 0, their scale and their zero point."""
    rank = len(build.shape(x))
    both = build.add("byte_range", build.add("byte_range", x, apart=[rank - 2]) if rank > 1 else x)
    scale, zero = (build.reshape(build.take(both, 1, range(at, at + 1)), ()) for at in (0, 1))
    zero = build.add("saturate", zero, to=UINT8.name)
    return build.quantize(x, scale, zero, UINT8), scale, zero
