"""Gives a graph's results the form that torch would have: their types, their strides and the memory that they share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from autotune.models.pytorch.inference import is_static, memories_of

Results = Callable[[Mapping[str, Any], Sequence[Any]], tuple[Any, ...]]
"""From a session's outputs and the call's arguments."""


def output_name(index: int) -> str:
    return f"output_{index}"


def _is_whole(example: Any) -> bool:
    """Whether it covers its memory."""
    dense = is_static(example) and torch.empty_like(example).stride() == example.stride()
    return dense and example.numel() * example.element_size() == example.untyped_storage().nbytes()


def bases_of(arguments: Sequence[Any], results: Sequence[Any]) -> dict[int, int] | None:
    """For each result that is a view, what of: a position among the arguments followed by the results. None if some
    share memory in a way that cannot be made again. Both are given as examples."""
    owners = {memory: at for at, x in enumerate(arguments) for memory in memories_of(x)}
    tensors = [(index, y) for index, y in enumerate(results) if isinstance(y, torch.Tensor)]
    bases, everything = {}, [*arguments, *results]
    for index, y in sorted(tensors, key=lambda entry: not _is_whole(entry[1])):
        for memory in memories_of(y):
            if (at := owners.setdefault(memory, len(arguments) + index)) != len(arguments) + index:
                base = everything[at]
                if base.dtype != y.dtype or not is_static(y) or (at >= len(arguments) and not _is_whole(base)):
                    return None
                bases[index] = at
    return bases


def results_from(examples: Sequence[Any], bases: Mapping[int, int]) -> Results:
    makers = [(lambda _: None) if i in bases else _maker(output_name(i), y) for i, y in enumerate(examples)]
    views = [
        (i, at, tuple(examples[i].shape), examples[i].stride(), examples[i].storage_offset()) for i, at in bases.items()
    ]

    def results(outputs: Mapping[str, Any], arguments: Sequence[Any]) -> tuple[Any, ...]:
        made: list[Any] = [make(outputs) for make in makers]
        for index, at, shape, strides, offset in views:
            base = (arguments[at] if at < len(arguments) else made[at - len(arguments)]).detach()
            made[index] = base.as_strided(shape, strides, base.storage_offset() + offset)
        return tuple(made)

    return results


def _maker(name: str, example: Any) -> Callable[[Mapping[str, Any]], Any]:
    """The output in its own memory, unless the code after the graph expects another type or other strides."""
    if not isinstance(example, torch.Tensor):
        return (lambda _: example) if is_static(example) else lambda outputs: outputs[name].item()
    dtype = example.dtype
    if not is_static(example) or example.is_contiguous() or 0 in example.stride():
        return lambda outputs: torch.from_numpy(outputs[name]).to(dtype)
    shape, strides = tuple(example.shape), torch.empty_like(example).stride()
    return lambda outputs: torch.empty_strided(shape, strides, dtype=dtype, device="cpu").copy_(
        torch.from_numpy(outputs[name])
    )
