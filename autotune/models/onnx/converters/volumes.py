"""Windows in three dimensions, as windows in two over the planes of a volume."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from autotune.models.builder import Builder, Span, Value
from autotune.models.converters import UnsupportedError
from autotune.models.onnx.call import OnnxCall, converts
from autotune.models.windows import halved, same_totals
from autotune.ops.dims import is_likely, most

_NEUTRAL = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_padding": 0}


def _along(build: Builder, call: OnnxCall, axes: slice, *inputs: Value) -> Value:
    """The same operator along some of the three axes."""
    attributes = call.attributes | {name: call.get(name, [usual] * 3)[axes] for name, usual in _NEUTRAL.items()}
    pads, size = call.get("pads", [0] * 6), call.get("output_shape", [])[-3:]
    attributes |= {"pads": [*pads[:3][axes], *pads[3:][axes]], "output_shape": size[axes]}
    return converts.convert(call.op, build, replace(call, inputs=inputs, attributes=attributes))[0]


def _on_planes(build: Builder, call: OnnxCall, x: Value, *weights: Value) -> Value:
    """Of a volume with its channels last, which the result is too."""
    batch, depth, *plane = build.shape(x)
    images = build.transpose(build.reshape(x, (batch * depth, *plane)), (0, 3, 1, 2))
    y = build.transpose(_along(build, call, slice(1, 3), images, *weights), (0, 2, 3, 1))
    return build.reshape(y, (batch, depth, *build.shape(y)[1:]))


def _with_planes(build: Builder, x: Value, axis: int, before: int, after: int) -> Value:
    """Of zeros, at both ends of an axis. A negative count takes some away."""
    shape = build.shape(x)
    ends = [build.expand(np.zeros(()), (*shape[:axis], most(n, 0), *shape[axis + 1 :])) for n in (before, after)]
    x = build.concat([ends[0], x, ends[1]], axis)
    return build.take(x, axis, Span(most(-before, 0), shape[axis] + before + after))


def _depth_pads(call: OnnxCall, total: int) -> Sequence[int]:
    """`total` is what they come to if they are not stated."""
    if call.get("auto_pad") in ("SAME_UPPER", "SAME_LOWER") or call.get("output_shape"):
        return [side[0] for side in halved([total], odd_after=call.get("auto_pad") == "SAME_UPPER")]
    return (0, 0) if call.get("auto_pad") == "VALID" else call.get("pads", [0] * 6)[::3]


def _convolved(build: Builder, call: OnnxCall, x: Value, filters: Sequence[Value]) -> Value:
    """A sum, with a term for each plane of the filters."""
    depth, stride, dilation = build.shape(x)[1], call.get("strides", [1])[0], call.get("dilations", [1])[0]
    span = (len(filters) - 1) * dilation + 1
    if call.op == "Conv":
        x = _with_planes(build, x, 1, *_depth_pads(call, *same_totals([depth], [span], [stride])))
        if not is_likely(span, build.shape(x)[1]):
            raise build.misfit("its window is larger than its input")
        count = (build.shape(x)[1] - span) // stride + 1
        parts = (build.take(x, 1, Span(tap * dilation, count, stride)) for tap in range(len(filters)))
        return reduce(partial(build.add, "add"), map(partial(_on_planes, build, call), parts, filters))
    full = (depth - 1) * stride + span + call.get("output_padding", [0])[0]
    before, after = _depth_pads(call, full - (call.get("output_shape") or [depth * stride] * 3)[-3])
    size, phases = full - before - after, [list[Value]() for _ in range(stride)]
    count = -(-size // stride)
    for tap, weights in enumerate(filters):
        shift, phase = divmod(tap * dilation - before, stride)
        phases[phase].append(_with_planes(build, _on_planes(build, call, x, weights), 1, shift, count - depth - shift))
    batch, _, *plane = shape = build.shape(next(filter(None, phases))[0])
    sums = (reduce(partial(build.add, "add"), terms or [build.expand(np.zeros(()), shape)]) for terms in phases)
    y = build.concat([build.reshape(y, (batch, count, 1, *plane)) for y in sums], 2)
    return build.take(build.reshape(y, (batch, count * stride, *plane)), 1, Span(0, size))


def in_three_dimensions(build: Builder, call: OnnxCall) -> Value:
    x = build.transpose(call[0], (0, 2, 3, 4, 1))
    if call.op.endswith("Pool"):  # a maximum, or a mean, of those of the planes
        batch, depth, *plane = build.shape(y := _on_planes(build, call, x))
        lines = build.transpose(build.reshape(y, (batch, depth, math.prod(plane))), (0, 2, 1))
        y = build.transpose(_along(build, call, slice(1), lines), (0, 2, 1))
        return build.transpose(build.reshape(y, (batch, build.shape(y)[1], *plane)), (0, 4, 1, 2, 3))
    if not build.is_stored(call[1]):
        raise UnsupportedError("with computed weights")
    y = _convolved(build, call, x, [*np.moveaxis(build.evaluated(call[1]), 2, 0)])
    return build.transpose(y if call.optional(2) is None else build.add("add", y, call[2]), (0, 4, 1, 2, 3))
