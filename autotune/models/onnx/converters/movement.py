"""Operators that only move values."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

from autotune.models.builder import Builder, Value
from autotune.models.onnx.call import OnnxCall, converts
from autotune.models.subpixel import depth_to_space


@converts("Reshape", any_type=True)
def _reshape(build: Builder, call: OnnxCall) -> Value:
    shape, to = build.shape(call[0]), call.numbers("shape", 1)
    if not call.get("allowzero"):
        to = [size or shape[build.axis(axis, len(shape))] for axis, size in enumerate(to)]
    return build.reshape(call[0], to)


@converts("Flatten", any_type=True)
def _flatten(build: Builder, call: OnnxCall) -> Value:
    shape, axis = build.shape(call[0]), call.get("axis", 1)
    return build.reshape(call[0], (math.prod(shape[:axis]), math.prod(shape[axis:])))


@converts("Squeeze", any_type=True)
def _squeeze(build: Builder, call: OnnxCall) -> Value:
    shape = build.shape(call[0])
    axes = call.setting("axes", 1) or [axis for axis, size in enumerate(shape) if size == 1]
    dropped = {build.axis(axis, len(shape)) for axis in axes}
    return build.reshape(call[0], [size for axis, size in enumerate(shape) if axis not in dropped])


@converts("Unsqueeze", any_type=True)
def _unsqueeze(build: Builder, call: OnnxCall) -> Value:
    shape, axes = list(build.shape(call[0])), call.numbers("axes", 1)
    for axis in sorted([build.axis(axis, len(shape) + len(axes)) for axis in axes]):
        shape.insert(axis, 1)
    return build.reshape(call[0], shape)


@converts("Transpose", any_type=True)
def _transpose(build: Builder, call: OnnxCall) -> Value:
    return build.transpose(call[0], call.get("perm") or range(len(build.shape(call[0])))[::-1])


@converts("Expand")
def _expand(build: Builder, call: OnnxCall) -> Value:
    return build.expand(call[0], call.numbers("shape", 1))


@converts("Tile")
def _tile(build: Builder, call: OnnxCall) -> Value:
    x = call[0]
    for axis, count in enumerate(call.numbers("repeats", 1)):
        shape = build.shape(x)
        outer, inner = math.prod(shape[:axis]), math.prod(shape[axis:])
        to = (*shape[:axis], shape[axis] * count, *shape[axis + 1 :])
        if shape[axis] == 1:
            x = build.expand(x, to)
        elif count != 1:
            x = build.reshape(build.expand(build.reshape(x, (outer, 1, inner)), (outer, count, inner)), to)
    return x


@converts("Concat", any_type=True)
def _concat(build: Builder, call: OnnxCall) -> Value:
    if any(isinstance(part, str) for part in call.operands):
        call.require_exact_constants()
    return build.concat(call.operands, call.attributes["axis"])


@converts("Split", any_type=True)
def _split(build: Builder, call: OnnxCall) -> Sequence[Value]:
    shape, count = build.shape(call[0]), len(call.wanted)
    axis = build.axis(call.get("axis", 0), len(shape))
    length = shape[axis]
    if sizes := call.setting("split", 1):
        edges = [0, *accumulate(sizes)]
    else:
        edges = [min(part * -(-length // count), length) for part in range(count + 1)]
    if edges[-1] != length or len(edges) != count + 1:
        raise build.misfit(f"cannot split an axis of {length} into {sizes}")
    return [build.take(call[0], axis, range(*ends)) for ends in pairwise(edges)]


@converts("Slice", any_type=True)
def _slice(build: Builder, call: OnnxCall) -> Value:
    x, starts, ends = call[0], call.numbers("starts", 1), call.numbers("ends", 2)
    axes, steps = call.setting("axes", 3) or range(len(starts)), call.setting("steps", 4) or [1] * len(starts)
    shape = build.shape(x)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        axis = build.axis(axis, len(shape))
        # Going backwards, ONNX moves a start that is before the axis onto it, where Python takes nothing.
        x = build.take(x, axis, range(shape[axis])[max(start, -shape[axis]) : end : step])
    return x


@converts("Pad")
def _pad(build: Builder, call: OnnxCall) -> Value:
    rank, amounts = len(build.shape(call[0])), call.numbers("pads", 1)
    axes = call.setting("axes", 3) or range(rank)
    before, after = [0] * rank, [0] * rank
    for axis, first, last in zip(axes, amounts[: len(axes)], amounts[len(axes) :], strict=True):
        before[axis], after[axis] = first, last
    (value,) = call.setting("value", 2) or [0]
    return build.pad(call[0], before, after, call.get("mode", "constant"), value)


@converts("DepthToSpace")
def _depth_to_space(build: Builder, call: OnnxCall) -> Value:
    block = call.attributes["blocksize"]
    return depth_to_space(build, call[0], block, block, channels_first=call.get("mode") == "CRD")


@converts("SpaceToDepth")
def _space_to_depth(build: Builder, call: OnnxCall) -> Value:
    (batch, channels, height, width), block = build.shape(call[0]), call.attributes["blocksize"]
    y = build.reshape(call[0], (batch, channels, height // block, block, width // block, block))
    y = build.transpose(y, (0, 1, 3, 5, 2, 4) if call.get("mode") == "CRD" else (0, 3, 5, 1, 2, 4))
    return build.reshape(y, (batch, -1, height // block, width // block))
