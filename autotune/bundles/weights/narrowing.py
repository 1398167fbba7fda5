"""Finds the fewest bytes that give an array back exactly.

Readers widen a file's halves and dequantise its integers, and rewrites fold scales into them. The values still show
that, so it is undone here from the values alone, whatever the file's format was.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from autotune.bundles.weights import tracing
from autotune.ops import Array

WORTH_A_STEP = 96  # bytes, about those of its words
_SAMPLE = 12  # values, of which one in 2000 passes for a half by chance
_WHOLE_TOPS = np.array([127, *range(1, 256)], np.float32)  # the usual one first
_HALF_TOPS = np.arange(1024, 2048, dtype=np.float32) * 16
"""A scale can take over any power of two, so a row's largest half is one of these."""


class Narrow(NamedTuple):
    bytes: int
    widened: Callable[[], Any]
    """Gives the array, traced from what is stored."""

    def then(self, step: Callable[..., Any], *others: "Narrow") -> "Narrow":
        size = self.bytes + sum(other.bytes for other in others) + WORTH_A_STEP
        return Narrow(size, lambda: step(self.widened(), *(other.widened() for other in others)))


def as_it_is(values: Array) -> Narrow:
    return Narrow(values.nbytes, lambda: tracing.stored(values))


def narrowed(values: Array) -> Narrow:
    """Of a contiguous array."""
    best = as_it_is(values)
    if values.nbytes > 2 * WORTH_A_STEP:
        forms = {"f": (_repeated, _floats, _sparse), "i": (_repeated, _integers, _ramps), "u": (_repeated, _integers)}
        with np.errstate(all="ignore"):
            found = [form(values) for form in forms.get(values.dtype.kind, (_repeated,))]
        best = min([best, *filter(None, found)], key=lambda narrow: narrow.bytes)
    return best


def _bits(values: Array) -> Array:
    return values.view(f"u{values.itemsize}")


def _repeated(values: Array) -> Narrow | None:
    for axis in (axis for axis, size in enumerate(values.shape) if size > 1):
        slices = np.moveaxis(_bits(values), axis, 0)
        if np.array_equal(slices[0], slices[-1]) and (slices == slices[0]).all():
            return narrowed(values.take([0], axis)).then(lambda one: np.broadcast_to(one, values.shape).copy())
    return None


def _sparse(values: Array) -> Narrow | None:
    """Pruned weights, and the zeros that a transposed convolution's phases are padded with."""
    is_set = _bits(values) != 0
    if values.itemsize != 4 or not 0 < np.count_nonzero(is_set) < 0.9 * values.size:
        return None
    size, widened = narrowed(values[is_set]).then(lambda kept: tracing.spread(kept, is_set).reshape(values.shape))
    return Narrow(size + values.size // 8, widened)


def _ramps(values: Array) -> Narrow | None:
    """Tables of offsets rise in even steps, so nearly all their second differences are 0."""
    if values.dtype != np.int32:
        return None
    bends = np.diff(np.pad(values.ravel(), (2, 0)), 2)
    found = _sparse(bends) if np.count_nonzero(bends) < bends.size // 4 else None
    return found and found.then(lambda own: tracing.accumulated(tracing.accumulated(own)).reshape(values.shape))


def _integers(values: Array) -> Narrow | None:
    """Bytes or nibbles above a least value, which may be one for each channel as a zero point is; or else 16 bits."""
    dtype, low, high = values.dtype, int(values.min()), int(values.max())
    if dtype.itemsize == 8:
        is_held = dtype.kind == "i" and max(-low, high) < 2**31
        return narrowed(values.astype(np.int32)).then(lambda own: own.astype(dtype)) if is_held else None
    if high - low < 16 and values.size % 2 == 0:
        first, second = (values - low).astype(np.uint8).reshape(2, -1)
        pairs = as_it_is(first | second << 4).then(lambda own: np.concatenate([own & 15, own >> 4]).astype(dtype))
        return pairs.then(lambda own: own.reshape(values.shape) + low)
    for narrow in (np.iinfo(np.int8), np.iinfo(np.uint8)) if dtype.itemsize > 1 else ():
        if narrow.min <= low and high <= narrow.max:
            return as_it_is(values.astype(narrow.dtype)).then(lambda own: own.astype(dtype))
    for others in _groupings(values) if dtype.itemsize == 2 else ():
        least = values.min(others, keepdims=True)
        if (values.max(others, keepdims=True) - least.astype(np.int32)).max() < 256:
            above = as_it_is((values - least).astype(np.uint8))
            return above.then(lambda own, least: np.add(own, least, dtype=dtype), narrowed(least))
    is_short = dtype.itemsize > 2 and max(-low, high) < 2**15
    return narrowed(values.astype(np.int16)).then(lambda own: own.astype(dtype)) if is_short else None


def _groupings(values: Array) -> list[tuple[int, ...]]:
    """The axes that one scale or zero point may span: all, or all but a channel's."""
    axes = range(values.ndim)
    channels = (axis for axis in axes if 1 < values.shape[axis] <= values.size // 4)
    return [tuple(axes), *(tuple(other for other in axes if other != axis) for axis in channels)]


def _floats(values: Array) -> Narrow | None:
    if values.dtype != np.float32:
        return None
    if whole := _scaled(values, _WHOLE_TOPS, _to_whole):
        return whole
    if _are_same(values.ravel()[:_SAMPLE], _to_half(values.ravel()[:_SAMPLE])) and _are_same(values, _to_half(values)):
        return as_it_is(_to_half(values)).then(lambda own: own.astype(np.float32))
    if not (_bits(values) & 0xFFFF).any():
        upper = as_it_is((_bits(values) >> 16).astype(np.uint16))
        return upper.then(lambda own: np.left_shift(own, 16, dtype=np.uint32).view(np.float32))
    return _scaled(values, _HALF_TOPS, _to_half)


def _to_whole(values: Array) -> Array:
    return np.rint(values).astype(np.int16)


def _to_half(values: Array) -> Array:
    return values.astype(np.float16)


def _are_same(values: Array, others: Array) -> bool:
    """Bit for bit. A NaN is never taken for the same, since conversions need not keep its bits."""
    others = others.astype(np.float32, copy=False)
    return np.array_equal(values, others) and np.array_equal(np.signbit(values), np.signbit(others))


def _scaled(values: Array, tops: Array, rounded: Callable[[Array], Array]) -> Narrow | None:
    """As what `rounded` gives, times one scale or one for each channel."""
    for others in _groupings(values):
        shape = [1 if axis in others else size for axis, size in enumerate(values.shape)]
        rows = values[None] if len(others) == values.ndim else np.moveaxis(values, int(np.argmax(shape)), 0)
        found = []
        for row in rows:
            if (scale := _scale_of(row.ravel(), tops, rounded)) is None:
                break
            found.append(scale)
        else:
            scales = np.array(found, np.float32).reshape(shape)
            terms = rounded(np.where(scales == 0, np.copysign(1, values), values / scales))
            return narrowed(terms).then(np.multiply, as_it_is(scales))
    return None


def _scale_of(row: Array, tops: Array, rounded: Callable[[Array], Array]) -> Any:
    """The largest value is one of `tops` times the scale, rounded, so their quotient is the scale or a neighbour."""
    if not (largest := max(row.max(), -row.min())):
        return 0
    sign = np.float32(-1 if rounded is _to_whole and np.signbit(row[row == 0]).any() else 1)
    sample = row[:: max(len(row) // _SAMPLE, 1)]
    for some in (tops[:1], tops[1:]):
        scales = sign * ((largest / some).view(np.int32)[:, None] + np.array([0, -1, 1], np.int32)).view(np.float32)
        scales = scales.reshape(-1, 1)
        for scale in scales[(rounded(sample / scales) * scales == sample).all(1), 0][:_SAMPLE]:
            if _are_same(row, rounded(row / scale) * scale):
                return scale
    return None
