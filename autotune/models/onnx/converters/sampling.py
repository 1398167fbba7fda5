"""GridSample and RoiAlign."""

from functools import partial, reduce

import numpy as np

from autotune.models import formulas
from autotune.models.builder import Builder, Value
from autotune.models.converters import UnsupportedError
from autotune.models.onnx.call import OnnxCall, converts
from autotune.models.sampling import (
    Tap,
    as_pixels,
    channels_second,
    inside,
    number,
    part,
    sampled,
    taps_at,
    weighted_pixels,
)
from autotune.ops.dtypes import FP32, INT64

_MOST_PARTS = 7


@converts("GridSample")
def _grid_sample(build: Builder, call: OnnxCall) -> Value:
    sizes, grid, ats = build.shape(call[0])[2:], call[1], []
    mode, padding = call.get("mode", "linear").removeprefix("bi"), call.get("padding_mode", "zeros")
    if mode not in ("nearest", "linear", "cubic") or padding not in ("zeros", "border", "reflection"):
        raise ValueError(f"it has the mode {mode!r} and the padding {padding!r}")
    if not build.arithmetic.is_float:
        raise UnsupportedError("of integers")
    if build.shape(grid)[-1] != len(sizes) or len(build.shape(grid)) != len(sizes) + 2:
        raise build.misfit(f"its grid does not have {len(sizes)} coordinates for each place")
    is_aligned = bool(call.get("align_corners"))
    for axis, size in enumerate(sizes):
        at = build.add("add", part(build, grid, len(sizes) - 1 - axis), 1)
        ats.append(
            formulas.affine(build, build.add("mul", at, number(size - is_aligned)), 0.5, 0 if is_aligned else -0.5)
        )
    return sampled(build, call[0], ats, mode, padding, is_aligned=is_aligned)


def _by_pixel(build: Builder, at: Value, counts: Value, axis: int, size: int) -> Tap:
    """n samples that are at most a pixel apart touch n + 1 pixels, and not 2n. Each is read once, with its weight."""
    first = build.add("floor", build.take(at, 3 + axis, range(1)))
    pixels = build.add("add", first, formulas.positions_along(build, build.shape(at)[3 + axis] + 1, 1 - axis))
    at, counts = (formulas.exchanged(build, x) for x in (at, counts))
    nearness = build.add("relu", formulas.affine(build, build.add("abs", build.add("sub", at, pixels)), -1, 1))
    return inside(build, pixels, size), build.reduce(build.add("keep_if", nearness, counts), "sum", [4 - axis])


def _samples(build: Builder, call: OnnxCall, axis: int) -> tuple[list[Tap], Value]:
    """Along the rows or the columns: taps of the shape (boxes, rows, columns, samples down, samples across), and each
    box's count of samples in a bin. All boxes get as many as the largest has, and the spare ones weigh nothing."""
    size, bins = build.shape(call[0])[2 + axis], call.get(("output_height", "output_width")[axis], 1)
    usual = "half_pixel" if call.opset >= 16 else "output_half_pixel"
    is_centred = call.get("coordinate_transformation_mode", usual) == "half_pixel"
    start, end = (
        formulas.affine(build, build.reshape(corner, (-1, 1, 1, 1, 1)), call.get("spatial_scale", 1), -0.5 * is_centred)
        for corner in (part(build, call[1], first - axis) for first in (1, 3))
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
    counts = build.add("mul", build.add("greater_equal", at, -1), build.add("less_equal", at, number(size)))
    counts = build.add("mul", counts, build.add("less", numbers, count))
    if call.get("mode") == "max":  # a spare sample repeats the first, since a 0 might win
        first = build.add("less", numbers, count)
        at, counts = (build.where(first, x, build.take(x, 3 + axis, range(1))) for x in (at, counts))
    elif call.get("sampling_ratio", 0) <= 0:
        return [_by_pixel(build, inside(build, at, size), counts, axis, size)], count
    taps = taps_at(build, inside(build, at, size), "linear")
    return [(inside(build, place, size), build.add("keep_if", weight, counts)) for place, weight in taps], count


@converts("RoiAlign")
def _roi_align(build: Builder, call: OnnxCall) -> Value:
    """A few rows of bins at a time, so that what is gathered for them is still in a cache when it is summed."""
    (batch, channels, _, _), (boxes, _) = build.shape(call[0]), build.shape(call[1])
    (down, across), counts = zip(*(_samples(build, call, axis) for axis in (0, 1)), strict=True)
    with build.computing_in(INT64):  # which checks them
        images = build.gather(build.positions(batch), build.reshape(call[2], (boxes, 1, 1, 1, 1)), from_end=False)
    table, images, parts = as_pixels(build, call[0]), build.cast(images, FP32), []
    rows, (join, kind) = (
        range(call.get("output_height", 1)),
        ("max", "max") if call.get("mode") == "max" else ("add", "sum"),
    )
    for first in rows[:: (step := -(-len(rows) // _MOST_PARTS))]:
        band = rows[first : first + step]
        own = [(build.take(place, 1, band), build.take(weight, 1, band)) for place, weight in down]
        pixels = weighted_pixels(build, table, build.shape(call[0])[2:], images, (own, across))
        y = build.add("reduce", reduce(partial(build.add, join), pixels), kind=kind, axes=[3, 4])  # neither is empty
        if kind == "sum":
            count = build.add("max", build.add("mul", *counts), 1)
            y = build.add("div", y, build.reshape(count, (*build.shape(count), 1)))
        parts.append(build.reshape(y, (*build.shape(y)[:3], channels)))
    return channels_second(build, build.concat(parts, 1))
