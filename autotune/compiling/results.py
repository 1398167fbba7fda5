"""Gives a graph's results the form that torch would have: their types, their strides and the memory that they share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from autotune.models.pytorch.inference import Inferred, is_known, memories_of
from autotune.models.pytorch.symbols import Symbols
from autotune.native.open_bound import is_cache
from autotune.ops import Array, Shape
from autotune.ops.dims import Sizes, at, places_of_axes


def output_name(index: int) -> str:
    return f"output_{index}"


def _is_whole(example: Any) -> bool:
    """Whether it covers its memory."""
    dense = is_known(example) and torch.empty_like(example).stride() == example.stride()
    return dense and example.numel() * example.element_size() == example.untyped_storage().nbytes()


def bases_of(arguments: Sequence[Any], results: Sequence[Any]) -> dict[int, int] | None:
    """For each result that is a view, what of: a position among the arguments followed by the results. None if some
    share memory in a way that cannot be made again. Both are given as examples."""
    owners = {memory: place for place, x in enumerate(arguments) for memory in memories_of(x)}
    tensors = [(index, y) for index, y in enumerate(results) if isinstance(y, torch.Tensor)]
    bases, everything = {}, [*arguments, *results]
    for index, y in sorted(tensors, key=lambda entry: not _is_whole(entry[1])):
        for memory in memories_of(y):
            if (place := owners.setdefault(memory, len(arguments) + index)) != len(arguments) + index:
                base = everything[place]
                if base.dtype != y.dtype or not is_known(y) or (place >= len(arguments) and not _is_whole(base)):
                    return None
                bases[index] = place
    return bases


class Results:
    """Makes them from a plan's outputs and the call's arguments."""

    def __init__(
        self, inferred: Inferred, shapes: Sequence[Shape], arguments: Sequence[Any], bases: Mapping[int, int]
    ) -> None:
        """`shapes` are those of the plan's inputs, and `arguments` examples."""
        examples, size = inferred.results, inferred.symbols.size

        def strides(example: Any) -> Shape:
            return tuple(map(size, example.stride()))

        self.computed = {
            i for i, y in enumerate(examples) if i not in bases and (isinstance(y, torch.Tensor) or not is_known(y))
        }
        self.has_views = bool(bases)
        self._makers = [
            _maker(output_name(i), None if i in bases else y, inferred.symbols) for i, y in enumerate(examples)
        ]
        self._views = [
            (i, base, inferred.symbols.shape(examples[i]), strides(examples[i]), size(examples[i].storage_offset()))
            for i, base in bases.items()
        ]
        self._viewed = {base: strides(arguments[base]) for base in bases.values() if base < len(arguments)}
        self._axes = places_of_axes(shapes)

    def sizes(self, inputs: Sequence[Array]) -> Sizes:
        return {name: inputs[number].shape[place] // divisor for name, number, place, divisor in self._axes}

    def fit(self, arguments: Sequence[Any], sizes: Sizes) -> bool:
        """Whether the arguments that some are views of have the strides that those were worked out for."""
        return all(
            length < 2 or own == at(stride, sizes)
            for base, strides in self._viewed.items()
            for length, own, stride in zip(arguments[base].shape, arguments[base].stride(), strides, strict=True)
        )

    def __call__(self, outputs: Mapping[str, Any], arguments: Sequence[Any], sizes: Sizes) -> tuple[Any, ...]:
        made = [make(outputs, sizes) for make in self._makers]
        for index, place, shape, strides, offset in self._views:
            base = (arguments[place] if place < len(arguments) else made[place - len(arguments)]).detach()
            start = base.storage_offset() + at(offset, sizes)
            made[index] = base.as_strided(_at(shape, sizes), _at(strides, sizes), start)
        return tuple(made)


def _at(shape: Shape, sizes: Sizes) -> list[int]:
    return [at(size, sizes) for size in shape]


def _maker(name: str, example: Any, symbols: Symbols) -> Callable[[Mapping[str, Any], Sizes], Any]:
    """The output in its own memory, unless the code after the graph expects another type or other strides."""
    if not isinstance(example, torch.Tensor):
        if not is_known(example):
            return lambda outputs, _: outputs[name].item()
        value = symbols.size(example) if isinstance(example, torch.SymInt) else example
        return lambda _, sizes: at(value, sizes)
    dtype = example.dtype
    if not is_known(example) or example.is_contiguous() or 0 in map(symbols.size, example.stride()):
        return lambda outputs, _: _as_tensor(outputs[name]).to(dtype)
    shape, strides = symbols.shape(example), tuple(map(symbols.size, torch.empty_like(example).stride()))
    return lambda outputs, sizes: torch.empty_strided(
        _at(shape, sizes), _at(strides, sizes), dtype=dtype, device="cpu"
    ).copy_(torch.from_numpy(outputs[name]))


def _as_tensor(array: Array) -> Any:
    tensor = torch.from_numpy(array)
    if is_cache(array):
        tensor.untyped_storage().autotune_cache = array
    return tensor


def as_cache(tensor: Any) -> Array:
    """The very array, if the tensor is a cache that a plan gave, so that it can grow where it is."""
    own, array = tensor.numpy(force=True), getattr(tensor.untyped_storage(), "autotune_cache", None)
    return array if array is not None and array.__array_interface__ == own.__array_interface__ else own
