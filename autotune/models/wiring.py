"""A file's layers, in any format: an order that can run, those that the outputs need, and their names in messages."""

import heapq
from collections.abc import Collection, Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Protocol, TypeVar

from autotune.errors import InputError


class Wired(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def inputs(self) -> Sequence[str]: ...
    @property
    def outputs(self) -> Sequence[str]: ...


W = TypeVar("W", bound=Wired)
_MOST_NAMED = 6


def in_order(layers: Sequence[W], given: Collection[str] = ()) -> list[W]:
    """The file's own order, as far as that has each layer after those that it reads from."""
    makers: dict[str, int] = {}
    for place, layer in enumerate(layers):
        for tensor in layer.outputs:
            if tensor in makers or tensor in given:
                raise InputError(
                    f"{quoted(tensor)} is made twice: layer {quoted(layer.name)} makes it a second time; rename one"
                )
            makers[tensor] = place
    needs = {place: [makers[x] for x in layer.inputs if x in makers] for place, layer in enumerate(layers)}
    sorter, ready, order = TopologicalSorter(needs), list[int](), []
    try:
        sorter.prepare()
    except CycleError as error:
        names = listed(quoted(layers[place].name) for place in error.args[1][1:])
        raise InputError(f"the graph has a cycle through the layers {names}; correct their inputs") from None
    while sorter.is_active():
        for place in sorter.get_ready():
            heapq.heappush(ready, place)
        sorter.done(place := heapq.heappop(ready))
        order.append(layers[place])
    return order


def needed(layers: Iterable[W], results: Iterable[str]) -> list[W]:
    """Of layers in order, with no side effects, those that the results depend on."""
    live, kept = set(results), []
    for layer in reversed(list(layers)):
        if not live.isdisjoint(layer.outputs):
            live.update(layer.inputs)
            kept.append(layer)
    return kept[::-1]


def quoted(text: str) -> str:
    """Text from a file, fit for a message of one line."""
    return repr(text if len(text) <= 120 else text[:120] + "…")


def printable(text: str) -> str:
    return text if text.isprintable() and len(text) <= 120 else quoted(text)


def listed(names: Iterable[str]) -> str:
    names = list(names)
    rest = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {rest} more" if rest > 0 else "")
