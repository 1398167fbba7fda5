"""Layers that only move values."""

import math
from collections.abc import Sequence
from itertools import pairwise, permutations

import numpy as np

from autotune.models import formulas
from autotune.models.builder import Value
from autotune.models.converters import UnsupportedError
from autotune.models.layered.call import LayerBuilder, LayerCall
from autotune.models.ncnn.converters.quantised import keeps_bytes
from autotune.models.ncnn.converters.table import blob_axis, converts, with_rank
from autotune.models.ncnn.expressions import evaluate, extent, letters
from autotune.models.ncnn.layout import OPEN, memory_shape

_AXIS_KEYS = {"w": 0, "h": 1, "d": 11, "c": 2}
_CROP_KEYS = {"w": (0, 3, 6), "h": (1, 4, 7), "d": (13, 14, 15), "c": (2, 5, 8)}
"""The offset from the start, the size, and the offset from the end."""
_NO_BATCH = 233


@converts("Split")
def _split(build: LayerBuilder, call: LayerCall) -> Sequence[Value]:
    return [call[0]] * len(call.layer.outputs)


@converts("Noop", "Packing", "DeepCopy", "Cast")
def _unchanged(build: LayerBuilder, call: LayerCall) -> Sequence[Value]:
    return call.operands


@converts("MemoryData")
def _constant(build: LayerBuilder, call: LayerCall) -> Value:
    shape = (1, *memory_shape(call.layer))
    if call.readers & {"MatMul", "Gemm"}:
        return call.weights.around("values", shape, 0, math.sqrt(3 / max(*shape[-2:], 1)))
    return call.weights.around("values", shape, 0.75, 0.5)  # positive, since it may be a divisor


@converts("Flatten")
def _flatten(build: LayerBuilder, call: LayerCall) -> Value:
    return build.reshape(call[0], (build.shape(call[0])[0], -1))


@converts("Reshape")
def _reshape(build: LayerBuilder, call: LayerCall) -> Value:
    layer, x, shape = call.layer, call[0], build.shape(call[0])
    if 6 in layer.settings:
        to = evaluate(layer.settings[6], list(map(build.shape, call.operands)))[::-1]
    else:
        w, h, d, c = (layer.integer(key, OPEN) for key in _AXIS_KEYS.values())
        to = [w] if h == OPEN else [h, w] if c == OPEN else [c, h, w] if d == OPEN else [c, d, h, w]
    source, target = layer.integer(12, _NO_BATCH), layer.integer(13, _NO_BATCH)
    if (source, target) != (_NO_BATCH, _NO_BATCH):
        return _reshape_with_batch(build, x, to, source, target)
    to = [shape[0], *(size or extent(shape, name) for size, name in zip(to, letters((1, *to))[1:], strict=True))]
    if not layer.integer(3):
        return build.reshape(x, to)
    return formulas.reshape_channels_last(build, x, to)


def _reshape_with_batch(build: LayerBuilder, x: Value, to: list[int], source: int, target: int) -> Value:
    """The batch is axis `source` of the shape that is read, and axis `target` of the shape `to`."""
    shape = build.shape(x)
    if source == _NO_BATCH:
        x = build.reshape(x, shape[1:])
    else:
        order = list(range(1, len(shape)))
        order.insert(build.axis(source, len(shape)), 0)
        x = build.transpose(x, order)
    y = build.reshape(x, [size or build.shape(x)[axis] for axis, size in enumerate(to)])
    if target == _NO_BATCH:
        return build.reshape(y, (1, *build.shape(y)))
    target = build.axis(target, len(to))
    return build.transpose(y, (target, *(axis for axis in range(len(to)) if axis != target)))


@converts("Squeeze")
def _squeeze(build: LayerBuilder, call: LayerCall) -> Value:
    x, shape = call[0], build.shape(call[0])
    flagged = [axis for axis, name in enumerate(letters(shape)) if axis and call.layer.integer(_AXIS_KEYS[name])]
    axes = [blob_axis(build, x, axis) for axis in call.layer.integers(3)] or flagged
    kept = [size for axis, size in enumerate(shape) if size != 1 or axis not in axes]
    return build.reshape(x, kept if len(kept) > 1 else (shape[0], 1))


@converts("ExpandDims")
def _expand_dims(build: LayerBuilder, call: LayerCall) -> Value:
    shape, axes = build.shape(call[0]), call.layer.integers(3)
    if not axes:  # early files flag the new axes by name
        flagged = [name for name, key in _AXIS_KEYS.items() if call.layer.integer(key)]
        axes = [letters((*shape, *[1] * len(flagged))).index(name) - 1 for name in flagged]
    return formulas.unsqueeze(build, call[0], [build.axis(axis, len(shape) - 1 + len(axes)) + 1 for axis in axes])


@converts("Permute")
def _permute(build: LayerBuilder, call: LayerCall) -> Value:
    """ncnn numbers the orders lexicographically. Early converters also used an image's orders on a matrix."""
    x, number = call[0], call.layer.integer(0)
    if len(build.shape(x)) == 2:
        return x
    if len(build.shape(x)) == 3 and number > 1:
        x = with_rank(build, x, 4)
    orders = list(permutations(range(1, min(len(build.shape(x)), 5))))
    if not 0 <= number < len(orders):
        raise build.misfit(f"a blob of {len(orders[0])} axes has no order {number}")
    return build.transpose(x, (0, *orders[number]))


@converts("Concat")
@keeps_bytes
def _concat(build: LayerBuilder, call: LayerCall) -> Value:
    batch = max(build.shape(x)[0] for x in call.operands)
    parts = [x if build.shape(x)[0] == batch else build.expand(x, (batch, *build.shape(x)[1:])) for x in call.operands]
    return build.concat(parts, blob_axis(build, parts[0], call.layer.integer(0)))


@converts("Slice")
def _slice(build: LayerBuilder, call: LayerCall) -> Sequence[Value]:
    layer, x, count = call.layer, call[0], len(call.layer.outputs)
    axis = blob_axis(build, x, layer.integer(1))
    length, edges = build.shape(x)[axis], [0]
    if indices := layer.integers(2):
        edges += [*(index + length if index < 0 else index for index in indices[: count - 1]), length]
    else:
        for part, size in enumerate(layer.integers(0)[:count]):
            edges.append(edges[-1] + ((length - edges[-1]) // (count - part) if size == OPEN else size))
    if len(edges) != count + 1 or edges != sorted(edges) or edges[-1] > length:
        raise build.misfit(f"cannot cut an axis of {length} into {count} parts at {edges[1:]}")
    return [build.take(x, axis, range(*ends)) for ends in pairwise(edges)]


@converts("Crop")
def _crop(build: LayerBuilder, call: LayerCall) -> Value:
    layer, x, shape = call.layer, call[0], build.shape(call[0])
    starts, ends, axes = map(layer.integers, (9, 10, 11))
    if 19 in layer.settings:
        shapes = list(map(build.shape, call.operands))
        starts, ends, axes = (evaluate(layer.settings.get(key, ""), shapes) for key in (19, 20, 21))
    if starts:
        for axis, start, end in zip(axes or range(len(starts)), starts, ends, strict=True):
            axis = blob_axis(build, x, axis)
            x = build.take(
                x, axis, range(shape[axis])[0 if start == OPEN else start : None if end in (0, OPEN) else end]
            )
        return x
    if layer.integer(0) == OPEN and len(call.inputs) > 1:
        raise UnsupportedError("with computed bounds")
    for axis, name in enumerate(letters(shape)[1:], start=1):
        start, size, margin = (max(layer.integer(key), 0) for key in _CROP_KEYS[name])
        room = shape[axis] - start - margin
        if len(call.inputs) == 1:
            size = min(size or room, room)
        else:  # as large as the second blob
            size = extent(build.shape(call[1]), name) if name in letters(build.shape(call[1])) else room
        x = build.take(x, axis, range(start, start + size))
    return x


@converts("CopyTo")
def _copy_to(build: LayerBuilder, call: LayerCall) -> Value:
    """The first blob, with the second written into it."""
    layer, shape = call.layer, build.shape(call[0])
    offsets = {axis: layer.integer(_CROP_KEYS[name][0]) for axis, name in enumerate(letters(shape)) if axis}
    starts = layer.integers(9)
    for axis, start in zip(layer.integers(11) or range(len(starts)), starts, strict=True):
        axis = blob_axis(build, call[0], axis)
        offsets[axis] = 0 if start == OPEN else start % shape[axis]

    def pasted(x: Value, patch: Value, axis: int) -> Value:
        if axis == len(shape):
            return patch
        start, end = offsets[axis], offsets[axis] + build.shape(patch)[axis]
        middle = pasted(build.take(x, axis, range(start, end)), patch, axis + 1)
        return build.concat(
            [build.take(x, axis, range(start)), middle, build.take(x, axis, range(end, shape[axis]))], axis
        )

    return pasted(call[0], build.expand(with_rank(build, call[1], len(shape)), (shape[0], *[1] * (len(shape) - 1))), 1)


@converts("Padding")
@keeps_bytes
def _padding(build: LayerBuilder, call: LayerCall) -> Value:
    layer, x, rank = call.layer, call[0], len(build.shape(call[0]))
    if len(call.inputs) > 1:
        raise UnsupportedError("with computed amounts")
    mode, padded = call.choice(4, ("constant", "edge", "reflect"), "type"), min(rank - 1, 3)
    before, after = ([*[0] * (rank - padded), *map(layer.integer, keys[-padded:])] for keys in ((7, 0, 2), (8, 1, 3)))
    if mode != "constant" or not layer.integer(6):
        return build.pad(x, before, after, mode, layer.real(5))
    values = build.per_channel(call.weights.around("values", (layer.integer(6),), 0, 0.5), x)
    inside = build.expand(np.ones((), np.float32), (1, 1, *build.shape(x)[2:]))
    border = build.add("mul", build.add("sub", 1, build.pad(inside, before, after, mode, 0)), values)
    return build.add("add", build.pad(x, before, after, mode, 0), border)


@converts("ShuffleChannel")
def _shuffle(build: LayerBuilder, call: LayerCall) -> Value:
    shape, groups = build.shape(call[0]), call.layer.positive(0, 1)
    if shape[1] % groups:
        raise build.misfit(f"{groups} groups do not divide {shape[1]} channels")
    x = build.reshape(call[0], shape if len(shape) == 4 else (*shape[:2], 1, -1))
    return build.reshape(build.add("shuffle", x, groups=shape[1] // groups if call.layer.integer(1) else groups), shape)


@converts("PixelShuffle")
def _pixel_shuffle(build: LayerBuilder, call: LayerCall) -> Value:
    block = call.layer.positive(0, 1)
    return formulas.depth_to_space(
        build, with_rank(build, call[0], 4), block, block, channels_first=not call.layer.integer(1)
    )


@converts("Reorg")
def _reorg(build: LayerBuilder, call: LayerCall) -> Value:
    order = call.choice(1, ((1, 3, 5), (3, 5, 1)), "mode")
    return formulas.space_to_depth(build, with_rank(build, call[0], 4), call.layer.positive(0, 1), order)


@converts("YoloV5Focus")
def _focus(build: LayerBuilder, call: LayerCall) -> Value:
    """The custom layer that ncnn's own examples register, in place of four strided slices and a concat."""
    return formulas.space_to_depth(build, with_rank(build, call[0], 4), 2, (5, 3, 1))


@converts("Tile")
def _tile(build: LayerBuilder, call: LayerCall) -> Value:
    x, repeats = call[0], call.layer.integers(2)
    if not repeats:
        return formulas.repeat(build, x, blob_axis(build, x, call.layer.integer(0)), call.layer.positive(1, 1))
    x = with_rank(build, x, max(len(build.shape(x)), len(repeats) + 1))
    return formulas.tile(build, x, repeats)


@converts("Flip")
def _flip(build: LayerBuilder, call: LayerCall) -> Value:
    x = call[0]
    for axis in {blob_axis(build, x, axis) for axis in call.layer.integers(0)}:
        x = build.take(x, axis, range(build.shape(x)[axis])[::-1])
    return x
