"""Operators that only move values."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

from autotune.models import formulas
from autotune.models.builder import Builder, Span, Value
from autotune.models.onnx.call import OnnxCall, converts
from autotune.ops.dims import agree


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
    return formulas.squeeze(build, call[0], call.setting("axes", 1))


@converts("Unsqueeze", any_type=True)
def _unsqueeze(build: Builder, call: OnnxCall) -> Value:
    return formulas.unsqueeze(build, call[0], call.numbers("axes", 1))


@converts("Transpose", any_type=True)
def _transpose(build: Builder, call: OnnxCall) -> Value:
    return build.transpose(call[0], call.get("perm") or range(len(build.shape(call[0])))[::-1])


@converts("Expand")
def _expand(build: Builder, call: OnnxCall) -> Value:
    return build.expand(call[0], call.numbers("shape", 1))


@converts("Tile")
def _tile(build: Builder, call: OnnxCall) -> Value:
    if len(counts := call.numbers("repeats", 1)) != len(build.shape(call[0])):
        raise build.misfit(f"{counts} is not a count for each axis")
    return formulas.tile(build, call[0], counts)


@converts("Concat", any_type=True)
def _concat(build: Builder, call: OnnxCall) -> Value:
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
    if not agree(edges[-1], length) or len(edges) != count + 1:
        raise build.misfit(f"cannot split an axis of {length} into {sizes}")
    return [build.take(call[0], axis, Span(first, end - first)) for first, end in pairwise(edges)]


@converts("Slice", any_type=True)
def _slice(build: Builder, call: OnnxCall) -> Value:
    x, starts, ends = call[0], call.numbers("starts", 1), call.numbers("ends", 2)
    axes, steps = call.setting("axes", 3) or range(len(starts)), call.setting("steps", 4) or [1] * len(starts)
    shape = build.shape(x)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        axis = build.axis(axis, len(shape))
        # Going backwards, ONNX moves a start that is before the axis onto it, where Python takes nothing.
        x = build.take(
            x, axis, formulas.span_of(shape[axis], max(start, -shape[axis]) if step < 0 else start, end, step)
        )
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
    return formulas.depth_to_space(build, call[0], block, block, channels_first=call.get("mode") == "CRD")


@converts("SpaceToDepth")
def _space_to_depth(build: Builder, call: OnnxCall) -> Value:
    block = call.attributes["blocksize"]
    if not all(agree(size % block, 0) for size in build.shape(call[0])[2:]):
        raise build.misfit(f"its rows and columns are not multiples of {block}")
    return formulas.space_to_depth(build, call[0], block, (1, 3, 5) if call.get("mode") == "CRD" else (3, 5, 1))
