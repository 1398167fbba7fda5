"""Operators that move values: reshapes, slices, joins and padding."""

import itertools
import math
from collections.abc import Sequence

from autotune.models import formulas
from autotune.models.builder import Builder, Span, Value
from autotune.models.layered.call import LayerBuilder
from autotune.models.tflite.call import TfliteCall, any_order, converts, moves, spatial
from autotune.ops.dims import agree

_FAR = 2**62


@converts(moves("RESHAPE"))
def _reshape(build: Builder, call: TfliteCall) -> Value:
    is_given = call.has(1) and len(build.shape(call.stored(1))) == 1
    to = list(call.shape(1)) if is_given else call.get("NewShape", [])
    return build.reshape(call[0], [] if to == [0] and not is_given else to)  # as old files write a scalar


@converts(moves("SQUEEZE"))
def _squeeze(build: Builder, call: TfliteCall) -> Value:
    return formulas.squeeze(build, call[0], call.get("SqueezeDims", None))


@converts(moves("EXPAND_DIMS"))
def _unsqueeze(build: Builder, call: TfliteCall) -> Value:
    return formulas.unsqueeze(build, call[0], [call.number(1, "axes")])


@converts(moves("TRANSPOSE"))
def _transpose(build: Builder, call: TfliteCall) -> Value:
    return build.transpose(call[0], call.numbers(1, "axes"))


@converts(any_order("CONCATENATION"))
def _concat(build: Builder, call: TfliteCall) -> Value:
    parts = call.operands
    return build.concat(parts, call.axis(call.get("Axis"), parts[0]))


@converts(moves("PACK"))
def _stack(build: Builder, call: TfliteCall) -> Value:
    parts = [formulas.unsqueeze(build, x, [call.get("Axis")]) for x in call.operands]
    return build.concat(parts, call.axis(call.get("Axis"), parts[0]))


def _pieces(build: Builder, call: TfliteCall, x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    length = build.shape(x)[axis]
    if len(sizes) != len(call.layer.outputs) or any(size < 0 for size in sizes) or not agree(sum(sizes), length):
        raise build.misfit(f"an axis of {length} does not split into its {len(call.layer.outputs)} outputs")
    starts = itertools.accumulate(sizes, initial=0)
    return [build.take(x, axis, Span(start, size)) for start, size in zip(starts, sizes, strict=False)]


@converts(moves("UNPACK"))
def _unstack(build: Builder, call: TfliteCall) -> Sequence[Value]:
    x = call[0]
    axis = call.axis(call.get("Axis"), x)
    return [formulas.squeeze(build, y, [axis]) for y in _pieces(build, call, x, axis, [1] * len(call.layer.outputs))]


@converts(moves(any_order("SPLIT")))
def _split_evenly(build: Builder, call: TfliteCall) -> Sequence[Value]:
    x, count = call[1], len(call.layer.outputs)
    axis = call.axis(call.number(0, "axes"), x)
    return _pieces(build, call, x, axis, [build.shape(x)[axis] // count] * count)


@converts(moves(any_order("SPLIT_V")))
def _split(build: Builder, call: TfliteCall) -> Sequence[Value]:
    x, sizes = call[0], call.numbers(1)
    axis = call.axis(call.number(2, "axes"), x)
    rest = build.shape(x)[axis] - sum(sizes) - 1
    return _pieces(build, call, x, axis, [rest if size == -1 else size for size in sizes])


@converts(moves(any_order("SLICE")))
def _slice(build: Builder, call: TfliteCall) -> Value:
    x = call[0]
    bounds = zip(build.shape(x), call.by_axis(call.numbers(1, "bounds")), call.by_axis(call.numbers(2)), strict=True)
    for axis, (length, start, size) in enumerate(bounds):
        size = length - start if size == -1 else size
        if start < 0 or size < 0 or start + size > length:
            raise build.misfit(f"an axis of {length} has no {size} values from place {start}")
        x = build.take(x, axis, Span(start, size))
    return x


@converts(moves("STRIDED_SLICE"))
def _strided_slice(build: Builder, call: TfliteCall) -> Value:
    x, axis, to = call[0], 0, list[int]()
    shape, bounds = build.shape(x), list(zip(*(call.numbers(at, "bounds") for at in (1, 2, 3)), strict=True))

    def is_set(mask: str, place: int) -> bool:
        return bool(call.get(f"{mask}Mask") >> place & 1)

    for place, (start, end, step) in enumerate(bounds):
        if is_set("Ellipsis", place):
            stop = len(shape) - sum(not is_set("NewAxis", later) for later in range(place + 1, len(bounds)))
            axis, to = stop, [*to, *shape[axis:stop]]
        elif is_set("NewAxis", place):
            to.append(1)
        else:
            start = (0 if step > 0 else -1) if is_set("Begin", place) else start
            end += start % shape[axis] if call.get("Offset") else 0
            if is_set("ShrinkAxis", place):
                if not -shape[axis] <= start < shape[axis]:
                    raise build.misfit(f"an axis of {shape[axis]} has no place {start}")
                x = build.take(x, axis, Span(start + shape[axis] * (start < 0), 1))
            else:
                end = (_FAR if step > 0 else -_FAR) if is_set("End", place) else end
                x = build.take(x, axis, formulas.span_of(shape[axis], start, end, step))
                to.append(build.shape(x)[axis])
            axis += 1
    return build.reshape(x, [*to, *shape[axis:]])


@converts(moves("REVERSE_V2"))
def _reverse(build: Builder, call: TfliteCall) -> Value:
    x = call[0]
    for axis in {call.axis(axis, x) for axis in call.numbers(1, "axes")}:
        x = build.take(x, axis, Span(build.shape(x)[axis] - 1, build.shape(x)[axis], -1))
    return x


@converts(moves("TILE"))
def _tile(build: Builder, call: TfliteCall) -> Value:
    x, counts = call[0], call.numbers(1)
    if len(counts) != len(build.shape(x)):
        raise build.misfit(f"it has {len(counts)} counts for {len(build.shape(x))} axes")
    return formulas.tile(build, x, counts)


def _amounts(call: TfliteCall, index: int, count: int) -> tuple[list[int], list[int]]:
    amounts = call.numbers(index, "amounts")
    if len(amounts) != 2 * count or any(amount < 0 for amount in amounts):
        raise call.layer.malformed(f"it needs two amounts of 0 or more for each of {count} axes")
    return amounts[::2], amounts[1::2]


@converts(moves(any_order("PAD PADV2")))
def _pad(build: Builder, call: TfliteCall) -> Value:
    x, value = call[0], call.constant(2, "filling").item() if call.has(2) else 0
    before, after = map(call.by_axis, _amounts(call, 1, len(build.shape(x))))
    return build.pad(x, before, after, "constant", value)


@converts(moves(any_order("MIRROR_PAD")))
def _mirror(build: LayerBuilder, call: TfliteCall) -> Value:
    x, repeats_edge = call[0], bool(call.get("Mode"))
    before, after = map(call.by_axis, _amounts(call, 1, len(shape := build.shape(x))))
    if any(amount > length - 1 + repeats_edge for side in (before, after) for amount, length in zip(side, shape)):  # noqa: B905
        raise build.misfit("its padding is longer than what it mirrors")
    if not repeats_edge and build.arithmetic.is_float:
        return build.pad(x, before, after, "reflect", 0)
    for axis, (length, first, last) in enumerate(zip(shape, before, after, strict=True)):
        ends = Span(first - repeats_edge, first, -1), Span(length - 2 + repeats_edge, last, -1)
        x = build.concat([build.take(x, axis, ends[0]), x, build.take(x, axis, ends[1])], axis)
    return x


@converts(moves(spatial("DEPTH_TO_SPACE")))
def _depth_to_space(build: Builder, call: TfliteCall) -> Value:
    block = call.positive("BlockSize")
    return formulas.depth_to_space(build, call[0], block, block, channels_first=False)


@converts(moves(spatial("SPACE_TO_DEPTH")))
def _space_to_depth(build: Builder, call: TfliteCall) -> Value:
    return formulas.space_to_depth(build, call[0], call.positive("BlockSize"), (3, 5, 1))


def _blocks(build: Builder, call: TfliteCall, x: Value) -> list[int]:
    blocks = call.numbers(1)
    if len(blocks) != len(build.shape(x)) - 2 or min(blocks) < 1:
        raise call.layer.malformed("it needs a block of 1 or more for each axis between the batch and the channels")
    return blocks


@converts(moves("SPACE_TO_BATCH_ND"))
def _space_to_batch(build: Builder, call: TfliteCall) -> Value:
    x = call[0]
    count = len(blocks := _blocks(build, call, x))
    before, after = ([0, *side, 0] for side in _amounts(call, 2, count))
    x = build.pad(x, before, after, "constant", 0)
    batch, *image, channels = build.shape(x)
    sizes = [size // block for size, block in zip(image, blocks, strict=True)]
    x = build.reshape(x, (batch, *itertools.chain(*zip(sizes, blocks, strict=True)), channels))
    x = build.transpose(x, (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)))
    return build.reshape(x, (batch * math.prod(blocks), *sizes, channels))


@converts(moves("BATCH_TO_SPACE_ND"))
def _batch_to_space(build: Builder, call: TfliteCall) -> Value:
    x = call[0]
    count, (_, *image, channels) = len(blocks := _blocks(build, call, x)), build.shape(x)
    pairs = itertools.chain(*((count + 1 + axis, axis) for axis in range(count)))
    x = build.transpose(build.reshape(x, (*blocks, -1, *image, channels)), (count, *pairs, -1))
    x = build.reshape(x, (-1, *(size * block for size, block in zip(image, blocks, strict=True)), channels))
    before, after = ([0, *(-crop for crop in side), 0] for side in _amounts(call, 2, count))
    return build.pad(x, before, after, "constant", 0)
