"""Reading an image between its pixels, as gathers of whole pixels and a weighted sum."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial, reduce

import numpy as np

from autotune.models import formulas
from autotune.models.builder import Builder, Value
from autotune.models.converters import UnsupportedError
from autotune.models.onnx.call import OnnxCall, converts
from autotune.ops.dims import are_fixed
from autotune.ops.dtypes import FP32, INT64

Tap = tuple[Value, Value]
"""A pixel's place along one axis, and its weight."""
_CUBIC = -0.75


def _number(size: int) -> Value:
    return np.array(size, object)


def _inside(build: Builder, x: Value, size: int) -> Value:
    """NaN becomes 0."""
    return build.add("min", build.add("keep_if", x, build.add("greater", x, 0)), _number(size - 1))


def _part(build: Builder, x: Value, place: int) -> Value:
    """Of its last axis."""
    *others, _ = build.shape(x)
    return build.reshape(build.take(x, len(others), range(place, place + 1)), others)


def _weighted_pixels(build: Builder, x: Value, images: Value, taps: Sequence[Sequence[Tap]]) -> Iterator[Value]:
    """For each choice of a tap from every axis. The channels come last, and `images` broadcasts with the taps."""
    batch, channels, *sizes = build.shape(x)
    count = batch * math.prod(sizes)
    pixels = build.reshape(build.transpose(x, (0, *range(2, 2 + len(sizes)), 1)), (count, channels))
    is_small = are_fixed(count) and count <= formulas.EXACT_IN_FP32
    with build.computing_in(build.arithmetic if is_small else INT64):
        first = build.add("mul", images, _number(math.prod(sizes)))
        steps = [_number(math.prod(sizes[axis + 1 :])) for axis in range(len(sizes))]
        offsets = [[build.add("mul", place, step) for place, _ in own] for own, step in zip(taps, steps, strict=True)]
        places = [reduce(partial(build.add, "add"), chosen, first) for chosen in itertools.product(*offsets)]
    for place, chosen in zip(places, itertools.product(*taps), strict=True):
        weight = reduce(partial(build.add, "mul"), (weight for _, weight in chosen))
        yield build.add("mul", build.gather(pixels, place), build.reshape(weight, (*build.shape(weight), 1)))


def _channels_second(build: Builder, y: Value) -> Value:
    rank = len(build.shape(y))
    return build.transpose(y, (0, rank - 1, *range(1, rank - 1)))


def _taps(build: Builder, at: Value, mode: str) -> list[Tap]:
    if mode == "nearest":
        return [(build.add("round", at), np.ones((), np.float32))]
    low = build.add("floor", at)
    rest = build.add("sub", at, low)
    distances = [rest, formulas.affine(build, rest, -1, 1)]
    if mode == "linear":
        return [(low, distances[1]), (build.add("add", low, 1), rest)]

    def cubic(t: Value, *factors: float) -> Value:
        terms: Value = np.asarray(factors[0])
        return reduce(lambda y, factor: build.add("add", build.add("mul", y, t), factor), factors[1:], terms)

    near = [cubic(t, _CUBIC + 2, -_CUBIC - 3, 0, 1) for t in distances]
    far = [cubic(t, _CUBIC, -2 * _CUBIC, _CUBIC, 0) for t in distances]
    return [(build.add("add", low, step), weight) for step, weight in enumerate((far[0], *near, far[1]), -1)]


def _reflected(build: Builder, x: Value, size: int, *, is_aligned: bool) -> Value:
    """At the middles of the outer pixels, or else at their edges."""
    edge, span = 0 if is_aligned else 0.5, build.add("max", _number(size - is_aligned), 1)
    x, period = build.add("add", x, edge), build.add("mul", span, 2)
    x = build.add("sub", x, build.add("mul", build.add("round", build.add("div", x, period)), period))
    return build.add("sub", build.add("abs", x), edge)


@converts("GridSample")
def _grid_sample(build: Builder, call: OnnxCall) -> Value:
    (batch, _, *sizes), grid, taps = build.shape(call[0]), call[1], []
    mode, padding = call.get("mode", "linear").removeprefix("bi"), call.get("padding_mode", "zeros")
    if mode not in ("nearest", "linear", "cubic") or padding not in ("zeros", "border", "reflection"):
        raise ValueError(f"it has the mode {mode!r} and the padding {padding!r}")
    if not build.arithmetic.is_float:
        raise UnsupportedError("of integers")
    if build.shape(grid)[-1] != len(sizes) or len(build.shape(grid)) != len(sizes) + 2:
        raise build.misfit(f"its grid does not have {len(sizes)} coordinates for each place")
    is_aligned = bool(call.get("align_corners"))
    for axis, size in enumerate(sizes):
        at = build.add("add", _part(build, grid, len(sizes) - 1 - axis), 1)
        at = formulas.affine(build, build.add("mul", at, _number(size - is_aligned)), 0.5, 0 if is_aligned else -0.5)
        own = []
        for place, weight in _taps(build, at, mode):
            near = _reflected(build, place, size, is_aligned=is_aligned) if padding == "reflection" else place
            near = _inside(build, near, size)
            own.append(
                (near, build.add("keep_if", weight, build.add("equal", near, place)) if padding == "zeros" else weight)
            )
        taps.append(own)
    images = formulas.positions_along(build, batch, len(sizes))
    return _channels_second(build, reduce(partial(build.add, "add"), _weighted_pixels(build, call[0], images, taps)))


def _samples(build: Builder, call: OnnxCall, axis: int) -> tuple[list[Tap], Value]:
    """Along the rows or the columns: taps of the shape (boxes, rows, columns, samples down, samples across), and each
    box's count of samples in a bin. All boxes get as many as the largest has, and the spare ones weigh nothing."""
    size, bins = build.shape(call[0])[2 + axis], call.get(("output_height", "output_width")[axis], 1)
    usual = "half_pixel" if call.opset >= 16 else "output_half_pixel"
    is_centred = call.get("coordinate_transformation_mode", usual) == "half_pixel"
    start, end = (
        formulas.affine(build, build.reshape(corner, (-1, 1, 1, 1, 1)), call.get("spatial_scale", 1), -0.5 * is_centred)
        for corner in (_part(build, call[1], first - axis) for first in (1, 3))
    )
    length = build.add("sub", end, start)
    step = build.add("div", length if is_centred else build.add("max", length, 1), bins)
    most = call.get("sampling_ratio", 0)
    count: Value = np.asarray(most, np.float32) if most > 0 else build.add("relu", build.add("ceil", step))
    if most <= 0:
        largest = build.add("max", build.reduce(count, "max", [0]), 1)
        (most,) = build.sizes_in(build.cast(largest, INT64), 2)
    numbers = formulas.positions_along(build, most, 1 - axis)
    within = build.add("div", build.add("mul", build.add("add", numbers, 0.5), step), build.add("max", count, 1))
    at = build.add("add", start, build.add("mul", formulas.positions_along(build, bins, 3 - axis), step))
    at = build.add("add", at, within)
    counts = build.add("mul", build.add("greater_equal", at, -1), build.add("less_equal", at, _number(size)))
    counts = build.add("mul", counts, build.add("less", numbers, count))
    if call.get("mode") == "max":  # a spare sample repeats the first, since a 0 might win
        first = build.add("less", numbers, count)
        at, counts = (build.where(first, x, build.take(x, 3 + axis, range(1))) for x in (at, counts))
    taps = _taps(build, _inside(build, at, size), "linear")
    return [(_inside(build, place, size), build.add("keep_if", weight, counts)) for place, weight in taps], count


@converts("RoiAlign")
def _roi_align(build: Builder, call: OnnxCall) -> Value:
    (batch, channels, _, _), (boxes, _) = build.shape(call[0]), build.shape(call[1])
    taps, counts = zip(*(_samples(build, call, axis) for axis in (0, 1)), strict=True)
    with build.computing_in(INT64):  # which checks them
        images = build.gather(build.positions(batch), build.reshape(call[2], (boxes, 1, 1, 1, 1)), from_end=False)
    pixels = _weighted_pixels(build, call[0], build.cast(images, FP32), taps)
    if call.get("mode") == "max":
        y = build.reduce(reduce(partial(build.add, "max"), pixels), "max", [3, 4])
    else:
        count = build.add("max", build.add("mul", *counts), 1)
        y = build.reduce(reduce(partial(build.add, "add"), pixels), "sum", [3, 4])
        y = build.add("div", y, build.reshape(count, (*build.shape(count), 1)))
    return _channels_second(build, build.reshape(y, (*build.shape(y)[:3], channels)))
