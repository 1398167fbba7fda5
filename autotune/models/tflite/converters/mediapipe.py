"""MediaPipe's operators that cut a turned region out of an image by landmarks, and that read between pixels."""

import math

import numpy as np

from autotune.models import formulas, sampling
from autotune.models.builder import Builder, Span, Value
from autotune.models.converters import UnsupportedError
from autotune.models.layered.call import LayerBuilder
from autotune.models.tflite.call import CHANNELS_FIRST, TfliteCall, converts
from autotune.models.tflite.flexible import FlexibleOptions
from autotune.ops.shapes import CHANNELS_LAST


def _points(build: Builder, x: Value) -> Value:
    """Landmarks (1, N, 2 or 3) as rows."""
    if len(shape := build.shape(x)) != 3:
        raise UnsupportedError("in its first version")
    return build.reshape(x, shape[1:])


def _mapped(build: Builder, points: Value, matrix: Value) -> Value:
    """Rows that begin with x and y, through the first two rows of a 4 × 4 matrix."""
    columns = build.transpose(build.take(build.reshape(matrix, (4, 4)), 0, Span(0, 2)), (1, 0))
    x, y, shift = (build.take(columns, 0, Span(place, 1)) for place in (0, 1, 3))
    terms = [build.add("mul", build.take(points, 1, Span(place, 1)), axis) for place, axis in enumerate((x, y))]
    return build.add("add", build.add("add", *terms), shift)


@converts("custom:Landmarks2TransformMatrix")
def _region(build: Builder, call: TfliteCall) -> Value:
    """From a region's pixels to the image's. It is the box around some landmarks, turned to level two of them."""
    points, options = build.take(_points(build, call[0]), 1, Span(0, 2)), FlexibleOptions(call.layer)
    subset, ends = options.numbers("subset_idxs"), [options.real(f"{end}_rotation_idx") for end in ("left", "right")]
    left, right = (build.gather(points, np.array([int(end)]), from_end=False) for end in ends)
    line, aim = build.add("sub", right, left), options.real("target_rotation_radians", 0)
    length = formulas.reduction(build, "L2", line, [1])
    direction = build.where(length, build.add("div", line, length), np.array([[1, 0]], np.float32))
    cos, sin = math.cos(aim), math.sin(aim)
    # The region's two axes in the image, as rows: the line less the angle that it is to have, and a quarter turn on.
    turns = np.array([[cos, -sin, sin, cos], [sin, cos, -cos, sin]], np.float32)
    axes = build.reshape(build.add("matmul", direction, turns), (2, 2))
    chosen = build.gather(points, np.array(subset), from_end=False)
    along = build.add("matmul", chosen, build.transpose(axes, (1, 0)))
    low, high = (build.reduce(along, kind, [0]) for kind in ("min", "max"))
    pixels = np.array([options.count(f"output_{side}") for side in ("width", "height")], np.float32)
    scales = np.array([options.real(f"scale_{axis}") for axis in "xy"], np.float32)
    size = build.add("mul", build.add("sub", high, low), scales)
    corner = build.add("matmul", build.add("mul", build.add("sub", build.add("add", low, high), size), 0.5), axes)
    steps = build.add("mul", axes, build.reshape(build.add("div", size, pixels), (2, 1)))
    top = build.transpose(build.concat([steps, np.zeros((1, 2), np.float32), corner], 0), (1, 0))
    return build.reshape(build.concat([top, np.eye(4, dtype=np.float32)[2:]], 0), (1, 4, 4))


@converts("custom:TransformLandmarks")
def _landmarks(build: Builder, call: TfliteCall) -> Value:
    points = _points(build, call[0])
    depth = build.take(points, 1, Span(2, build.shape(points)[1] - 2))
    return build.reshape(build.concat([_mapped(build, points, call[1]), depth], 1), build.shape(call[0]))


def _sampled(build: Builder, x: Value, places: Value) -> Value:
    """At places (N, H, W, 2), which are x and y in pixels. Outside the image are zeros."""
    image = build.transpose(x, CHANNELS_FIRST)
    ats = [sampling.part(build, places, place) for place in (1, 0)]
    return build.transpose(sampling.sampled(build, image, ats, "linear", "zeros"), CHANNELS_LAST)


@converts("custom:TransformTensorBilinear")
def _cut_out(build: LayerBuilder, call: TfliteCall) -> Value:
    options, (_, height, width, _) = FlexibleOptions(call.layer), build.shape(call[0])
    rows, columns = (options.count(f"output_{side}") for side in ("height", "width"))
    build.charge(8 * rows * columns)
    centres = np.indices((rows, columns), np.float32)[::-1].reshape(2, -1).T + np.float32(0.5)
    places = build.reshape(build.add("sub", _mapped(build, centres, call[1]), 0.5), (1, rows, columns, 2))
    last = np.array([width - 1, height - 1], object)
    is_inside = build.add("mul", build.add("greater_equal", places, 0), build.add("less_equal", places, last))
    return _sampled(build, call[0], build.where(is_inside, places, np.array(-2, np.float32)))


@converts("custom:Resampler")
def _warp(build: Builder, call: TfliteCall) -> Value:
    return _sampled(build, call[0], call[1])
