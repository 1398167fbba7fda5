"""Reading an image between its pixels, as gathers of whole pixels and a weighted sum."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial, reduce

import numpy as np

from autotune.models import formulas
from autotune.models.builder import Builder, Value
from autotune.ops.dims import are_fixed
from autotune.ops.dtypes import INT64

Tap = tuple[Value, Value]
"""A pixel's place along one axis, and its weight."""
_CUBIC = -0.75


def number(size: int) -> Value:
    return np.array(size, object)


def inside(build: Builder, x: Value, size: int) -> Value:
    """NaN becomes 0."""
    return build.add("min", build.add("keep_if", x, build.add("greater", x, 0)), number(size - 1))


def part(build: Builder, x: Value, place: int) -> Value:
    """Of its last axis."""
    *others, _ = build.shape(x)
    return build.reshape(build.take(x, len(others), range(place, place + 1)), others)


def as_pixels(build: Builder, x: Value) -> Value:
    """A row of channels for each pixel of each image."""
    batch, channels, *sizes = build.shape(x)
    return build.reshape(build.transpose(x, (0, *range(2, 2 + len(sizes)), 1)), (batch * math.prod(sizes), channels))


def weighted_pixels(
    build: Builder, pixels: Value, sizes: Sequence[int], images: Value, taps: Sequence[Sequence[Tap]]
) -> Iterator[Value]:
    """For each choice of a tap from every axis. The channels come last, and `images` broadcasts with the taps."""
    count = build.shape(pixels)[0]
    is_small = are_fixed(count) and count <= formulas.EXACT_IN_FP32
    with build.computing_in(build.arithmetic if is_small else INT64):
        first = build.add("mul", images, number(math.prod(sizes)))
        steps = [number(math.prod(sizes[axis + 1 :])) for axis in range(len(sizes))]
        offsets = [[build.add("mul", place, step) for place, _ in own] for own, step in zip(taps, steps, strict=True)]
        places = [reduce(partial(build.add, "add"), chosen, first) for chosen in itertools.product(*offsets)]
    for place, chosen in zip(places, itertools.product(*taps), strict=True):
        weight = reduce(partial(build.add, "mul"), (weight for _, weight in chosen))
        yield build.add("mul", build.gather(pixels, place), build.reshape(weight, (*build.shape(weight), 1)))


def channels_second(build: Builder, y: Value) -> Value:
    rank = len(build.shape(y))
    return build.transpose(y, (0, rank - 1, *range(1, rank - 1)))


def taps_at(build: Builder, at: Value, mode: str) -> list[Tap]:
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
    edge, span = 0 if is_aligned else 0.5, build.add("max", number(size - is_aligned), 1)
    x, period = build.add("add", x, edge), build.add("mul", span, 2)
    x = build.add("sub", x, build.add("mul", build.add("round", build.add("div", x, period)), period))
    return build.add("sub", build.add("abs", x), edge)


def sampled(
    build: Builder, x: Value, ats: Sequence[Value], mode: str, padding: str, *, is_aligned: bool = False
) -> Value:
    """`ats` are the places along each axis of the image, in pixels. `mode` and `padding` are as ONNX names them."""
    (batch, _, *sizes), taps = build.shape(x), []
    for at, size in zip(ats, sizes, strict=True):
        own = []
        for place, weight in taps_at(build, at, mode):
            near = _reflected(build, place, size, is_aligned=is_aligned) if padding == "reflection" else place
            near = inside(build, near, size)
            own.append(
                (near, build.add("keep_if", weight, build.add("equal", near, place)) if padding == "zeros" else weight)
            )
        taps.append(own)
    images = formulas.positions_along(build, batch, len(sizes))
    return channels_second(
        build, reduce(partial(build.add, "add"), weighted_pixels(build, as_pixels(build, x), sizes, images, taps))
    )
