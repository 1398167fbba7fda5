"""Operators that only move values."""

from collections.abc import Sequence
from itertools import accumulate

import torch

from autotune.models import formulas
from autotune.models.builder import Builder, Span, Value
from autotune.models.converters import require
from autotune.models.pytorch.call import TorchCall, converts
from autotune.ops.dims import whole
from autotune.ops.dtypes import INT64

_PAD_MODES = {"reflect": "reflect", "reflection": "reflect", "replicate": "edge", "replication": "edge"}
_PAD_MODES |= {"circular": "wrap", "constant": "constant"}


@converts("view reshape _unsafe_view view_as reshape_as flatten unflatten squeeze unsqueeze ravel view_copy")
@converts("clone contiguous alias detach lift_fresh_copy positive resolve_conj resolve_neg")
@converts("dropout feature_dropout alpha_dropout feature_alpha_dropout native_dropout")
def _same_values(build: Builder, call: TorchCall) -> Value:
    require(call.dtype == call.types[0])
    return call[0]


@converts("expand expand_as broadcast_to")
def _expand(build: Builder, call: TorchCall) -> Value:
    return build.expand(call[0], call.shape)


@converts("copy fill")
def _overwrite(build: Builder, call: TorchCall) -> Value:
    return call.filling(call[1])


@converts("permute")
def _permute(build: Builder, call: TorchCall) -> Value:
    return build.transpose(call[0], call[1])


@converts("transpose swapaxes swapdims t mT")
def _transpose(build: Builder, call: TorchCall) -> Value:
    axes = list(range(len(call.shape)))
    if len(axes) > 1:
        a, b = (-2, -1) if call.op in ("t", "mT") else (call[1], call[2])
        axes[a], axes[b] = axes[b], axes[a]
    return build.transpose(call[0], axes)


@converts("full full_like new_full scalar_tensor")
@converts("zeros zeros_like new_zeros ones ones_like new_ones empty empty_like new_empty")
def _filled(build: Builder, call: TorchCall) -> Value:
    return call.filling(call.get("fill_value", call.get("s", int("ones" in call.op))))


@converts("arange")
def _count(build: Builder, call: TorchCall) -> Value:
    (count,), start, step = call.shape, whole(call.get("start", 0)), whole(call.get("step", 1))
    build.arithmetic = INT64
    return build.positions(count, start) if step == 1 else formulas.affine(build, build.positions(count), step, start)


def _along(build: Builder, x: Value, axis: int) -> tuple[int, int]:
    shape = build.shape(x)
    return build.axis(axis, len(shape)), shape[axis]


def _place(index: int | None, length: int) -> int:
    return 0 if index is None else max(index + length, 0) if index < 0 else index


@converts("slice")
def _slice(build: Builder, call: TorchCall) -> Value:
    axis, length = _along(build, call[0], call["dim"])
    return build.take(call[0], axis, Span(_place(call["start"], length), call.shape[axis], call["step"]))


@converts("select narrow")
def _select(build: Builder, call: TorchCall) -> Value:
    axis, length = _along(build, call[0], call["dim"])
    return build.take(call[0], axis, Span(_place(whole(call.constant(2)), length), call.get("length", 1)))


@converts("split split_with_sizes unsafe_split chunk unsafe_chunk unbind")
def _split(build: Builder, call: TorchCall) -> Sequence[Value]:
    axis, _ = _along(build, call[0], call["dim"])
    sizes = [1 if call.op == "unbind" else shape[axis] for shape in call.shapes]
    return [
        build.take(call[0], axis, Span(end - size, size)) for size, end in zip(sizes, accumulate(sizes), strict=True)
    ]


@converts("cat concat concatenate")
def _concat(build: Builder, call: TorchCall) -> Value:
    return build.concat(call[0], call["dim"] % len(call.shape))


@converts("stack")
def _stack(build: Builder, call: TorchCall) -> Value:
    axis = call["dim"] % len(call.shape)
    return build.concat([build.reshape(x, (*call.shape[:axis], 1, *call.shape[axis + 1 :])) for x in call[0]], axis)


@converts("flip")
def _flip(build: Builder, call: TorchCall) -> Value:
    x = call[0]
    for axis, length in (_along(build, x, dim) for dim in call["dims"]):
        x = build.take(x, axis, Span(length - 1, length, -1))
    return x


@converts("roll")
def _roll(build: Builder, call: TorchCall) -> Value:
    x = call[0] if call["dims"] else build.reshape(call[0], (-1,))
    for shift, dim in zip(call["shifts"], call["dims"] or [0], strict=True):
        axis, length = _along(build, x, dim)
        cut = _place(-shift, length) if -length <= shift <= length else -shift % length
        x = build.concat([build.take(x, axis, Span(cut, length - cut)), build.take(x, axis, Span(0, cut))], axis)
    return x


@converts("repeat tile")
def _repeat(build: Builder, call: TorchCall) -> Value:
    x = build.reshape(call[0], (1,) * (len(call.shape) - len(build.shape(call[0]))) + build.shape(call[0]))
    for axis, size in enumerate(call.shape):
        if (length := build.shape(x)[axis]) != 1:
            x = formulas.repeat(build, x, axis, size // length)
    return build.expand(x, call.shape)


@converts("slice_scatter select_scatter")
def _assign(build: Builder, call: TorchCall) -> Value:
    require(call.get("step", 1) == 1 and set(call.types) == {call.dtype})
    x, (axis, length), is_one = call[0], _along(build, call[0], call["dim"]), call.op == "select_scatter"
    start, size = _place(call["index" if is_one else "start"], length), 1 if is_one else build.shape(call[1])[axis]
    require(size)
    new = build.reshape(call[1], (*call.shape[:axis], size, *call.shape[axis + 1 :]))
    before, after = Span(0, start), Span(start + size, length - start - size)
    return build.concat([build.take(x, axis, before), new, build.take(x, axis, after)], axis)


@converts("pad constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d")
@converts("replication_pad1d replication_pad2d replication_pad3d")
def _pad(build: Builder, call: TorchCall) -> Value:
    mode, amounts = _PAD_MODES[call.get("mode", call.op.partition("_")[0])], call[1]
    require(mode == "constant" or min(amounts) >= 0)
    before, after = ([0] * (len(call.shape) - len(amounts) // 2) + list(amounts[side::2])[::-1] for side in (0, 1))
    return build.pad(call[0], before, after, mode, call.filling(call.get("value", 0)).item())


@converts("pixel_shuffle")
def _pixel_shuffle(build: Builder, call: TorchCall) -> Value:
    x = build.reshape(call[0], (-1, *build.shape(call[0])[-3:]))
    return formulas.depth_to_space(build, x, call[1], call[1], channels_first=True)


@converts("channel_shuffle native_channel_shuffle")
def _channel_shuffle(build: Builder, call: TorchCall) -> Value:
    x = build.reshape(call[0], (call.shape[0], call[1], -1, *call.shape[2:]))
    return build.transpose(x, (0, 2, 1, *range(3, len(call.shape) + 1)))


@converts("embedding")
def _embedding(build: Builder, call: TorchCall) -> Value:
    return build.gather(call[0], call[1], axis=0, from_end=False)


@converts("index_select")
def _index_select(build: Builder, call: TorchCall) -> Value:
    return build.gather(call[0], call["index"], axis=call["dim"], from_end=False)


@converts("gather")
def _gather(build: Builder, call: TorchCall) -> Value:
    x, (axis, _) = call[0], _along(build, call[0], call["dim"])
    for other, size in enumerate(call.shape):
        x = x if other == axis else build.take(x, other, Span(0, size))
    return build.gather(x, call["index"], axis=axis, elements=True, from_end=False)


@converts("index _unsafe_index")
def _index(build: Builder, call: TorchCall) -> Value:
    """Neighbouring axes that are indexed together are read as one."""
    axes, shape = [axis for axis, indices in enumerate(call[1]) if indices is not None], build.shape(call[0])
    require(not {torch.bool, torch.uint8} & set(call.types[1:]) and axes[-1] - axes[0] == len(axes) - 1)
    flat = formulas.flat_index(build, [call[1][axis] for axis in axes], [shape[axis] for axis in axes])
    x = build.reshape(call[0], (*shape[: axes[0]], -1, *shape[axes[-1] + 1 :]))
    return build.gather(x, flat, axis=axes[0])


@converts("tril triu")
def _triangle(build: Builder, call: TorchCall) -> Value:
    return formulas.triangle(build, call[0], call["diagonal"], upper=call.op == "triu")
