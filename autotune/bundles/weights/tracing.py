"""Derives a recipe from a family's own packing function, by running that on arrays that note what is done to them.

Views, copies, conversions, elementwise arithmetic and products with a small matrix become steps. Anything else, such as
a sum or a maximum, gives a plain array, which is stored as it is if the result depends on it. So a packing needs no
description besides its numpy, and one that does more than recipes can is still right, only larger.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from autotune.bundles.weights.writes import Block, Recipe, Span, UndescribedError, recipe_of
from autotune.native.memory import mapped
from autotune.native.recipe import LONGEST_SUM, TYPES, UFUNCS, Operation
from autotune.ops import Array, Shape

_FLOAT = np.dtype(np.float32)
_OPERATIONS = {ufunc: operation for operation, ufunc in UFUNCS.items()}
_ON_FLOATS = range(Operation.ADD, Operation.RINT + 1)
_ON_INTEGERS = (Operation.ADD, Operation.SUBTRACT, *range(Operation.BITWISE_AND, Operation.RIGHT_SHIFT + 1))
_KEEPING_VALUES = ("reshape", "ravel", "copy", "astype", "ascontiguousarray")
"""Where these give no view, they give the same values in the same order."""


class Traced(NDArrayOperatorsMixin):
    """Real values, and the block that they lie in."""

    def __init__(self, values: Array, block: Block | None = None) -> None:
        """With no `block`, the values are all of a new allocation."""
        self.values, self.block = values, block or Block(values.ctypes.data, values.nbytes)

    @property
    def span(self) -> Span:
        return Span(self.values.dtype, self.block, self.values.ctypes.data - self.block.start, self.values.strides)

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.values, dtype, copy=copy)

    def __getitem__(self, key: Any) -> Any:
        return self._derived(self.values[_plain(key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        if np.isscalar(target := self[key]):
            target = self[(*np.index_exp[key], ...)]
        if isinstance(target, Traced):
            _assign(target, value)
        elif np.size(target):
            raise UndescribedError

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if not callable(member := getattr(self.values, name)):
            return self._derived(member)
        return lambda *arguments, **keywords: self._derived(member(*_plain(arguments), **_plain(keywords)), name)

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        if function in _FUNCTIONS and (result := _FUNCTIONS[function](*arguments, **keywords)) is not None:
            return result
        return self._derived(function(*_plain(arguments), **_plain(keywords)), function.__name__)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, out: Any = (None,), **keywords: Any) -> Any:
        result = getattr(ufunc, method)(*_plain(operands), **keywords)
        if method == "__call__" and isinstance(result, np.ndarray) and result.size:
            result = _product(result, *operands) if ufunc is np.matmul else _elementwise(ufunc, result, operands, *out)
        if out[0] is None or out[0] is result:
            return result
        out[0][...] = result
        return out[0]

    def _derived(self, result: Any, how: str = "") -> Any:
        if not isinstance(result, np.ndarray) or not result.size:
            return result
        if 0 <= result.ctypes.data - self.block.start < self.block.size:
            return Traced(result, self.block)
        if how not in _KEEPING_VALUES or not _converts(self.values.dtype, result.dtype):
            return result
        _note_copy((made := Traced(result)).reshape(self.values.shape), self)
        return made


def stored(values: Array) -> Traced:
    """An array that a recipe reads."""
    traced = Traced(np.require(values, requirements="C"))
    traced.block.fill(traced.values)
    return traced


def empty(shape: Any, dtype: Any = float) -> Any:
    return Traced(values) if (values := np.zeros(shape, dtype)).size else values


def zeros(shape: Any, dtype: Any = float) -> Any:
    if isinstance(made := empty(shape, dtype), Traced):
        made.block.fill(None)
    return made


def spread(values: Traced, is_set: Array) -> Traced:
    """Zeros, with the values in turn where `is_set`."""
    made, bits = empty(is_set.size, values.dtype), stored(np.packbits(is_set, axis=None, bitorder="little"))
    made.values[is_set.ravel()] = values.values
    made.block.write(Operation.SPREAD, made.shape, made.span, values.span, bits.span)
    return made


def accumulated(row: Traced) -> Traced:
    """In place."""
    np.cumsum(row.values, dtype=np.int32, out=row.values)
    row.block.write(Operation.ACCUMULATE, row.shape, row.span)
    return row


def finished(values: Any, dtype: Any) -> Recipe:
    """Of the values, flat and contiguous in this type."""
    flat = _traced(_contiguous(values, dtype)).ravel()
    return recipe_of((flat if flat.nbytes == flat.block.size else flat.copy()).block)


def _plain(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return type(value)(map(_plain, value))
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    return value.values if isinstance(value, Traced) else value


def _traced(value: Any) -> Any:
    """A plain array is stored as it is now, and one that repeats a value as that value."""
    if isinstance(value, Traced):
        return value
    values = np.array(value, order="C")
    each = values.reshape(-1).view(f"V{values.itemsize}")
    return (
        np.broadcast_to(stored(values.flat[:1].reshape(())), values.shape)
        if (each == each[0]).all()
        else stored(values)
    )


def _converts(source: np.dtype[Any], target: np.dtype[Any]) -> bool:
    """As C does it, through a float or an int32."""
    is_known = source in TYPES and target in TYPES and source.itemsize <= 4
    is_past_int32 = "u4" in (source, target) and ("f" in (source.kind, target.kind) or target.itemsize == 8)
    return source == target or (is_known and not is_past_int32 and (source.kind, target.itemsize) != ("f", 8))


def _broadcast(array: Traced, shape: Shape) -> Traced:
    return Traced(np.broadcast_to(array.values, shape), array.block)


def _operand(value: Traced, target: Traced, *, is_copied: bool = False) -> Span:
    """As a step can read it while it writes the target: apart from that, and for arithmetic along the same axis."""
    own = _broadcast(value, target.shape)
    overlaps = own.block is target.block and own.span != target.span and np.shares_memory(own.values, target.values)
    if overlaps or (not is_copied and value.size == target.size and _fastest_axis(own) != _fastest_axis(target)):
        own, source = Traced(np.empty_like(target.values, value.dtype)), own
        _assign(own, source)
    return own.span


def _fastest_axis(array: Traced) -> int:
    return min(range(array.ndim), key=lambda axis: (array.shape[axis] == 1, abs(array.strides[axis])), default=0)


def _note_copy(target: Traced, source: Traced) -> None:
    if source.span != target.span or source.shape != target.shape:
        is_copied = source.dtype == target.dtype
        operand = _operand(source, target, is_copied=is_copied)
        target.block.write(Operation.COPY if is_copied else Operation.CONVERT, target.shape, target.span, operand)


def _assign(target: Traced, value: Any) -> None:
    if not isinstance(value, Traced) or not _converts(value.dtype, target.dtype):
        value = _traced(np.asarray(value).astype(target.dtype))
    _note_copy(target, value := value.reshape(value.shape[max(value.ndim - target.ndim, 0) :]))
    target.values[...] = value.values


def _elementwise(ufunc: Any, result: Array, operands: Sequence[Any], out: Any) -> Any:
    operation, dtype = _OPERATIONS.get(ufunc), result.dtype
    is_whole = dtype.kind in "iu" and dtype.itemsize <= 4
    known = _ON_FLOATS if dtype == _FLOAT else _ON_INTEGERS if is_whole else ()
    if operation is None or operation not in known or not any(isinstance(x, Traced) for x in operands):
        return result
    inputs = [x if isinstance(x, Traced) else _traced(np.asarray(x).astype(dtype)) for x in operands]
    if not all(_converts(x.dtype, dtype) and (x.dtype.kind != "f" or not is_whole) for x in inputs):
        return result
    if operation is Operation.RIGHT_SHIFT and inputs[0].dtype != dtype:
        return result
    target = out if isinstance(out, Traced) and out.dtype == dtype else Traced(result)
    target.block.write(operation, target.shape, target.span, *(_operand(x, target) for x in inputs))
    target.values[...] = result
    return target


def _product(result: Array, matrix: Any, other: Any) -> Any:
    if not (matrix.dtype == other.dtype == _FLOAT and matrix.ndim == 2 <= other.ndim and len(matrix.T) <= LONGEST_SUM):
        return result
    made, shape = Traced(result), (*result.shape, matrix.shape[1])
    parts = made[..., None], _traced(matrix)[:, None], _traced(other).mT[..., None, :, :]
    made.block.write(Operation.PRODUCT, shape, *(_broadcast(part, shape).span for part in parts))
    return made


def _contiguous(values: Any, dtype: Any = None) -> Any:
    result = np.ascontiguousarray(_plain(values), dtype)
    return values._derived(result, "ascontiguousarray") if isinstance(values, Traced) else result


def _concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Any:
    if axis is None or not (like := np.concatenate(_plain(arrays), axis)).size:
        return None
    made, end = empty(like.shape, like.dtype), 0
    for part in arrays:
        np.moveaxis(made, axis, 0)[end : (end := end + part.shape[axis])] = np.moveaxis(part, axis, 0)
    return made


def _pad(array: Traced, widths: Any, **keywords: Any) -> Any:
    if keywords:
        return None
    pairs = np.broadcast_to(widths, (array.ndim, 2))
    made = zeros(array.shape + pairs.sum(1), array.dtype)
    made[tuple(slice(start, start + size) for start, size in zip(pairs[:, 0], array.shape, strict=True))] = array
    return made


def _einsum(subscripts: str, *operands: Any, **keywords: Any) -> Any:
    """An outer product of two."""
    given, _, wanted = subscripts.partition("->")
    if keywords or len(operands) != 2 or set(given) != {",", *wanted}:
        return None
    factors = (
        x.transpose([own.index(name) for name in wanted if name in own])[
            tuple(slice(None) if name in own else None for name in wanted)
        ]
        for x, own in zip(operands, given.split(","), strict=True)
    )
    first, second = factors
    if first.dtype != _FLOAT:
        return None if not np.isin(second, (0, 1)).all() else first & np.negative(second)
    return operator.mul(first, second) + 0  # as a sum begins at 0, which takes the sign off a zero


def _take(array: Any, indices: Array, axis: int, mode: str = "raise") -> Any:
    """As copies of evenly spaced slices."""
    places = np.take(np.arange(array.shape[axis]), indices, mode=mode)  # type: ignore[call-overload]
    made = empty((*array.shape[:axis], places.size, *array.shape[axis + 1 :]), array.dtype)
    for target, source in even_runs(places.ravel().tolist()):
        np.moveaxis(made, axis, 0)[target] = np.moveaxis(array, axis, 0)[source]
    return made.reshape(*array.shape[:axis], *places.shape, *array.shape[axis + 1 :])


def even_runs(places: Sequence[int]) -> Iterator[tuple[slice, slice]]:
    """Parts of the list, each with the places in it. One that only repeats a place has that once, to broadcast."""
    start = 0
    while start < len(places):
        end, step = start + 1, max(places[min(start + 1, len(places) - 1)] - places[start], 0)
        while end < len(places) and places[end] - places[end - 1] == step:
            end += 1
        yield slice(start, end), slice(places[start], places[end - 1] + 1, step or 1)
        start = end


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.concatenate: _concatenate,
    np.hstack: lambda arrays: _concatenate(arrays, int(arrays[0].ndim > 1)),
    np.pad: _pad,
    np.einsum: _einsum,
    np.take: _take,
}


class _Numpy:
    """numpy has no hook for the functions that make an array, which a packing then fills."""

    zeros, empty, ascontiguousarray = map(staticmethod, (zeros, empty, _contiguous))

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)


def traceable(function: Any) -> Any:
    """A copy of one of our functions, whose new arrays are traced, and those of the functions that it calls."""
    if function is np or function is mapped:
        return _Numpy() if function is np else lambda size: zeros(size, np.uint8)
    if not isinstance(function, FunctionType) or not function.__module__.startswith("autotune.families."):
        return function
    names = _globals(function.__module__)
    made = FunctionType(function.__code__, names, None, function.__defaults__, function.__closure__)
    made.__kwdefaults__ = function.__kwdefaults__
    if not names:
        names |= function.__globals__  # first as they are, since some lead back here
        names |= {name: traceable(value) for name, value in function.__globals__.items()}
    return made


@cache
def _globals(module: str) -> dict[str, Any]:
    return {}
