"""Layers that only move values, and those that compute with shapes."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from autotune.models import formulas
from autotune.models.builder import Value
from autotune.models.converters import UnsupportedError
from autotune.models.formulas import span_of
from autotune.models.layered.call import LayerBuilder, LayerCall
from autotune.models.tnn.converters.table import converts, lists, numbers, rest, with_rank

_PAD_MODES = ("constant", "reflect", "edge")
_GUESSED_INDEX = "The indices of Gather layers are in the .tnnmodel, so each is taken to be the single index 0"


@converts("Reformat", "Dropout", "Identity")
def _unchanged(build: LayerBuilder, call: LayerCall) -> Value:
    return call[0]


@converts("Shape")
def _shape(build: LayerBuilder, call: LayerCall) -> Value:
    return np.array(build.shape(call[0]))


@converts("Reshape")
def _reshape(build: LayerBuilder, call: LayerCall) -> Value:
    layer, x, shape = call.layer, call[0], build.shape(call[0])
    (written,) = lists(layer, 2, 1)
    to = numbers(call, 1) if len(call.inputs) > 1 else [*shape[: layer.integer(0)], *written]
    to = [size or (shape[axis] if axis < len(shape) else 1) for axis, size in enumerate(to)]
    if not layer.integer(3 + len(written)) or min(len(to), len(shape)) < 2:
        return build.reshape(x, to)
    return formulas.reshape_channels_last(build, x, to)


@converts("Flatten")
def _flatten(build: LayerBuilder, call: LayerCall) -> Value:
    return build.reshape(call[0], (math.prod(build.shape(call[0])[: call.layer.integer(0, 1)]), -1))


@converts("Squeeze")
def _squeeze(build: LayerBuilder, call: LayerCall) -> Value:
    return formulas.squeeze(build, call[0], *lists(call.layer, 0, 1))


@converts("Unsqueeze")
def _unsqueeze(build: LayerBuilder, call: LayerCall) -> Value:
    return formulas.unsqueeze(build, call[0], *lists(call.layer, 0, 1))


@converts("Permute")
def _permute(build: LayerBuilder, call: LayerCall) -> Value:
    """Axes that the order leaves out follow it."""
    (order,) = lists(call.layer, 0, 1)
    rank = max(len(order), len(build.shape(call[0])))
    order = [build.axis(axis, rank) for axis in order]
    return build.transpose(with_rank(build, call[0], rank), order + [a for a in range(rank) if a not in order])


@converts("Concat")
def _concat(build: LayerBuilder, call: LayerCall) -> Value:
    rank = max(len(build.shape(x)) for x in call.operands)
    return build.concat([with_rank(build, x, rank) for x in call.operands], build.axis(call.layer.integer(0, 1), rank))


@converts("SplitV")
def _split(build: LayerBuilder, call: LayerCall) -> Sequence[Value]:
    x, count, (sizes,) = call[0], len(call.layer.outputs), lists(call.layer, 1, 1)
    axis = build.axis(call.layer.integer(0, 1), len(build.shape(x)))
    length = build.shape(x)[axis]
    sizes = [length - sum(sizes) - 1 if size == -1 else size for size in sizes] or [length // count] * count
    if len(sizes) != count or sum(sizes) != length or min(sizes) < 1:
        raise build.misfit(f"cannot split an axis of {length} into {count} parts of {sizes}")
    return [build.take(x, axis, range(*ends)) for ends in pairwise([0, *accumulate(sizes)])]


@converts("StridedSlice")
def _strided_slice(build: LayerBuilder, call: LayerCall) -> Value:
    """An end of 0 is the end of the axis."""
    begins, ends, steps = lists(call.layer, 0, 3)
    x = with_rank(build, call[0], max(len(begins), len(build.shape(call[0]))))
    for axis, (begin, end, step) in enumerate(zip(begins, ends, steps, strict=True)):
        x = build.take(
            x, axis, span_of(size := build.shape(x)[axis], begin, end or (size if step > 0 else -size - 1), step)
        )
    return x


@converts("StridedSliceV2")
def _slice(build: LayerBuilder, call: LayerCall) -> Value:
    x, (begins, ends, axes, steps) = call[0], lists(call.layer, 0, 4)
    begins, ends = (numbers(call, i) if len(call.inputs) > i else stated for i, stated in ((1, begins), (2, ends)))
    for axis, begin, end, step in zip(axes, begins, ends, steps or [1] * len(axes), strict=True):
        axis = build.axis(axis, len(build.shape(x)))
        x = build.take(x, axis, span_of(build.shape(x)[axis], begin, end, step))
    return x


@converts("Gather")
def _gather(build: LayerBuilder, call: LayerCall) -> Value:
    layer, x, shape = call.layer, call[0], build.shape(call[0])
    if not layer.integer(1) and not layer.integer(2, 1):
        return build.gather(x, call[1], axis=layer.integer(0))
    if layer.integer(1) or not isinstance(x, str):
        raise UnsupportedError("with an operand that only the .tnnmodel has")
    if _GUESSED_INDEX not in build.graph.notes:
        build.graph.notes.append(_GUESSED_INDEX)
    axis = build.axis(layer.integer(0), len(shape))
    return build.reshape(build.take(x, axis, range(1)), shape[:axis] + shape[axis + 1 :] or (1,))


@converts("Pad")
def _pad(build: LayerBuilder, call: LayerCall) -> Value:
    layer, mode = call.layer, call.choice(8, _PAD_MODES, "type")
    before, after = ([0, *map(layer.integer, keys)] for keys in ((6, 2, 4), (7, 3, 5)))
    return build.pad(with_rank(build, call[0], 4), before, after, mode, layer.real(9))


@converts("PadV2")
def _pad_any_axis(build: LayerBuilder, call: LayerCall) -> Value:
    layer, rank = call.layer, len(build.shape(call[0]))
    if len(call.inputs) == 1 and layer.integer(0) != rank:
        raise build.misfit(f"it pads {layer.integer(0)} axes, not {rank}")
    end = 1 + 2 * layer.integer(0)
    amounts = numbers(call, 1) if len(call.inputs) > 1 else list(map(layer.integer, range(1, end)))
    return build.pad(call[0], amounts[:rank], amounts[rank:], call.choice(end, _PAD_MODES, "type"), layer.real(end + 1))


@converts("Expand")
def _expand(build: LayerBuilder, call: LayerCall) -> Value:
    to = numbers(call, 1) if len(call.inputs) > 1 else lists(call.layer, 0, 1)[0]
    return build.expand(call[0], [max(size, 1) for size in to])


@converts("Tile")
def _tile(build: LayerBuilder, call: LayerCall) -> Value:
    x, repeats = call[0], numbers(call, 1) if len(call.inputs) > 1 else rest(call.layer, 0)
    x = build.reshape(x, (*[1] * (len(repeats) - len(build.shape(x))), *build.shape(x)))
    return formulas.tile(build, x, repeats)


@converts("ShuffleChannel")
def _shuffle(build: LayerBuilder, call: LayerCall) -> Value:
    return build.add("shuffle", with_rank(build, call[0], 4), groups=call.layer.positive(0, 1))


@converts("PixelShuffle")
def _pixel_shuffle(build: LayerBuilder, call: LayerCall) -> Value:
    block = call.layer.positive(0)
    return formulas.depth_to_space(build, with_rank(build, call[0], 4), block, block, channels_first=True)


@converts("Reorg")
def _reorg(build: LayerBuilder, call: LayerCall) -> Value:
    x, block, channels_first = with_rank(build, call[0], 4), call.layer.positive(0), bool(call.layer.integer(3))
    if call.layer.integer(1):
        return formulas.depth_to_space(build, x, block, block, channels_first=channels_first)
    return formulas.space_to_depth(build, x, block, (1, 3, 5) if channels_first else (3, 5, 1))
