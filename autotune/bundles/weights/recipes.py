"""The recipes for all of a model's plans and sizes, which read each of its weights from one stored array."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from autotune.backends.launch import Packed
from autotune.bundles.weights import tracing
from autotune.bundles.weights.narrowing import WORTH_A_STEP, Narrow, narrowed
from autotune.bundles.weights.writes import Recipe, recipe_of
from autotune.errors import pass_interrupt
from autotune.memo import cached_property
from autotune.native.recipe import follow, to_words
from autotune.ops import Array

_WORTH_A_SEARCH = 2048  # bytes
_MOST_READ = 16  # times its own size, since a recipe reads all of an array that it takes slices from
_WORTH_A_NOTE = 0.02  # of the weights


def _memory_order(values: Array) -> list[int]:
    return sorted(range(values.ndim), key=lambda axis: -abs(values.strides[axis]))


def _as_in_memory(values: Array) -> Array:
    """A matrix and a transposed view of it are stored as one, and a packing adds up its terms in the same order."""
    return np.require(values.transpose(_memory_order(values)), requirements="C")


def _digest(values: Array) -> bytes:
    return values.dtype.str.encode() + hashlib.sha256(_as_in_memory(values).reshape(-1).view(np.uint8).data).digest()


class _Weight:
    def __init__(self, values: Array) -> None:
        self.values, self._slices = values, dict[int, dict[int, int]]()

    @cached_property
    def narrow(self) -> Narrow:
        return narrowed(_as_in_memory(self.values))

    def traced(self, like: Array) -> Any:
        """`like` has the same bytes."""
        order = _memory_order(like)
        return self.narrow.widened().reshape(like.transpose(order).shape).transpose(np.argsort(order))

    def slices(self, axis: int) -> dict[int, int]:
        """The place of each along the axis, by a hash of its values."""
        if axis not in self._slices:
            self._slices[axis] = {key: place for place, key in enumerate(_hashes(self.values, axis))}
        return self._slices[axis]


def _hashes(values: Array, axis: int) -> Iterable[int]:
    return (hash(part.tobytes()) for part in np.moveaxis(values[None], axis + 1, 0))


class Recipes:
    """With `packed`, each constant is stored as its kernel reads it."""

    def __init__(self, weights: Iterable[Array], *, packed: bool = False) -> None:
        """`weights` are those of the graph, from which a plan's fusions make theirs."""
        self._is_packed, self._known = packed, {} if packed else {_digest(x): _Weight(x) for x in weights if x.size}
        self._originals, self._made = list(self._known.values()), dict[object, Recipe]()
        self._undescribed = Counter[str]()

    def of_constant(self, values: Array) -> Recipe:
        """For its values in the order of their axes."""
        return self._recipe(np.ravel, [values], (), values.dtype, lambda: np.ravel(values))

    def of_packed(self, packed: Packed, constants: Mapping[str, Array]) -> Recipe:
        operands = [constants[view.buffer].reshape(view.shape) for view in packed.operands]
        compute = partial(packed.compute, constants)
        return self._recipe(packed.function, operands, packed.arguments, packed.dtype.numpy, compute)

    @property
    def notes(self) -> list[str]:
        size, names = self._undescribed.total(), ", ".join(sorted(self._undescribed))
        if size <= _WORTH_A_NOTE * sum(weight.values.nbytes for weight in self._originals):
            return []
        return [f"{size / 1e6:.2g} MB of weights are stored packed, since a start cannot repeat the work of {names}"]

    def _recipe(self, function: Any, operands: list[Array], arguments: Any, dtype: Any, compute: Any) -> Recipe:
        if self._is_packed:
            return _reading(compute())
        digests = list(map(_digest, operands))
        key = function, arguments, dtype, *((d, x.shape, x.strides) for d, x in zip(digests, operands, strict=True))
        if key in self._made:
            return self._made[key]
        expected, recipe = compute(), None
        if not expected.size:
            return _reading(expected)
        if operands and all(x.size for x in operands):
            recipe = _derived(function, list(map(self._traced, digests, operands)), arguments, expected)
            if not recipe and expected.nbytes >= max(x.nbytes for x in operands):
                self._undescribed[f"{function.__module__}.{function.__name__}"] += expected.nbytes
        if not recipe:
            recipe = tracing.finished(narrowed(expected).widened(), expected.dtype)
        return self._made.setdefault(key, recipe if _gives(recipe, expected) else _reading(expected))

    def _traced(self, digest: bytes, values: Array) -> Any:
        if digest not in self._known:
            for axis in range(values.ndim) if values.nbytes >= _WORTH_A_SEARCH else ():
                if (joined := self._of_slices(values, axis)) is not None:
                    return joined
            self._known[digest] = _Weight(values)
        return self._known[digest].traced(values)

    def _of_slices(self, values: Array, axis: int) -> Any:
        """Fusions join the weights of several layers, and put channels in another order."""
        size, sources = values.size // values.shape[axis], list[tuple[tuple[_Weight, int], int]]()
        alike = [
            (weight, along)
            for weight in self._known.values()
            for along, length in enumerate((1, *weight.values.shape), -1)
            if weight.values.dtype == values.dtype and weight.values.size == size * length <= _MOST_READ * values.size
        ]
        for key in _hashes(values, axis):
            recent = [sources[-1][0]] if sources else []
            if not (source := next((own for own in (*recent, *alike) if key in own[0].slices(own[1])), None)):
                return None
            sources.append((source, source[0].slices(source[1])[key]))
        groups = [(source, [place for _, place in own]) for source, own in groupby(sources, lambda pair: pair[0])]
        if 2 * WORTH_A_STEP * sum(len(list(tracing.even_runs(places))) for _, places in groups) > values.nbytes:
            return None
        order, end = _memory_order(values), 0
        made = tracing.empty(values.transpose(order).shape, values.dtype).transpose(np.argsort(order))
        wholes = {weight: weight.traced(weight.values)[None] for (weight, _), _ in groups}
        for (weight, along), places in groups:
            part = np.moveaxis(made, axis, 0)[end : (end := end + len(places))]
            for target, run in tracing.even_runs(places):
                part[target] = np.moveaxis(wholes[weight], along + 1, 0)[run].reshape(-1, *part.shape[1:])
        return made


def _derived(function: Any, operands: list[Any], arguments: Any, expected: Array) -> Recipe | None:
    """None unless it gives the very bytes, and what it has to store besides the weights is the lesser part."""
    weights = {id(array) for operand in operands for array in recipe_of(operand.block).arrays}
    try:
        with np.errstate(all="ignore"):
            recipe = tracing.finished(tracing.traceable(function)(*operands, *arguments), expected.dtype)
    except Exception as error:  # a function may do anything to an array
        pass_interrupt(error)
        return None
    besides = sum(array.nbytes for array in recipe.arrays if id(array) not in weights)
    return recipe if 2 * besides <= expected.nbytes and _gives(recipe, expected) else None


def _reading(values: Array) -> Recipe:
    return recipe_of(tracing.stored(values).block) if values.size else Recipe(to_words(0, 0, []), ())


def _gives(recipe: Recipe, expected: Array) -> bool:
    return np.array_equal(follow(*recipe), expected.view(np.uint8))
