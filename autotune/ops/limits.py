"""What a model with open sizes asks of its inputs, in words for a refusal. A C library holds the same as a table."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from autotune.ops.dims import QUOTE, Dim, as_line, at, axes_in, axes_of, is_natural, stage_of
from autotune.ops.shapes import Shape

_HUGE = 1 << 40
MESSAGE = "%s is %s; this model takes %s%s"
"""Of a limit's subject, size, rule and bound."""


@dataclass(frozen=True)
class Limit:
    subject: str
    rule: str
    bound: int
    size: int = 0
    guard: int = 0
    """It is broken where this is negative."""
    place: int = -1
    """Or else, among all the sizes of the inputs, the one that has to be the bound."""


def size_text(size: int) -> str:
    return str(size).strip(QUOTE)


def axis_name(size: int) -> str:
    """An axis that goes in steps is known by the input's size, and not by the count of its steps."""
    line = as_line(size)
    return line[0].name.removesuffix(f"/{line[1]}") if line else size_text(size)


def limits(inputs: Mapping[str, Shape], guards: Iterable[int]) -> list[Limit]:
    """The first of them that some sizes break tells most. Sizes that depend on the data have none."""
    sizes = [size for shape in inputs.values() for size in shape]
    lines = {line[0].name: size for size in reversed(sizes) if (line := as_line(size))}
    found = [_of_guard(guard, lines) for guard in guards if isinstance(guard, Dim) and not stage_of(guard)]
    found.sort(key=lambda limit: (len(axes_in(limit.guard)), limit.bound * (1 if "most" in limit.rule else -1)))
    return [*_of_inputs(inputs), *found]


def refusal(inputs: Mapping[str, Shape], guards: Iterable[int], given: Mapping[str, Shape]) -> str | None:
    """None if the given shapes, which have the inputs' ranks, break no limit."""
    shapes = [given[name] for name in inputs]
    values, sizes = axes_of(list(inputs.values()), shapes), [size for shape in shapes for size in shape]
    for limit in limits(inputs, [guard for guard in guards if not stage_of(guard) and at(guard, values) < 0]):
        bound, size = at(limit.bound, values), sizes[limit.place] if limit.place >= 0 else at(limit.size, values)
        if limit.place < 0 or size != bound:
            return MESSAGE % (limit.subject, size, limit.rule, bound)
    return None


def _of_inputs(inputs: Mapping[str, Shape]) -> Iterator[Limit]:
    places = ((name, axis, size) for name, shape in inputs.items() for axis, size in enumerate(shape))
    known = set[int]()
    for place, (name, axis, size) in enumerate(places):
        subject, line = f"axis {axis} of input {name!r}", as_line(size)
        if not isinstance(size, Dim):
            yield Limit(subject, "", size, place=place)
        elif not line or size in known:
            yield Limit(subject, f"{axis_name(size)} there, which is ", size, place=place)
        elif line[1] > 1:
            yield Limit(axis_name(size), f"steps of {line[1]}, such as ", size, place=place)
        known.add(size)


def _of_guard(guard: Dim, lines: Mapping[str, int]) -> Limit:
    scope, names = guard.scope, [axis.name for axis in axes_in(guard)]
    constant, lengths = guard.terms.get((), 0), [name for name in names if name not in scope.batches]
    step = math.gcd(*(factor for monomial, factor in guard.terms.items() if monomial))
    if len(names) > 1 and all(atom.name for monomial in guard.terms for atom in monomial):
        if is_natural(size := (constant - guard) // step):
            return Limit(size_text(size), "at most ", constant // step, size, guard)
        if is_natural(size := (guard - constant) // step):
            return Limit(size_text(size), "at least ", -(constant // step), size, guard)
    for name in names if len(names) == 1 else lengths if len(lengths) == 1 else ():
        alone = at(guard, {other: scope.typical[other] for other in names if other != name})
        usual, size = scope.typical[name], lines[name]
        if at(alone, {name: 0}) < 0 <= at(alone, {name: usual}):
            least = bisect_left(range(usual), True, key=lambda value: at(alone, {name: value}) >= 0)
            return Limit(axis_name(size), "at least ", at(size, {name: least}), size, guard)
        if at(alone, {name: _HUGE}) < 0:
            past = bisect_left(range(_HUGE), True, usual, key=lambda value: at(alone, {name: value}) < 0)
            return Limit(axis_name(size), "at most ", at(size, {name: past - 1}), size, guard)
    return Limit(size_text(guard - constant), "at least ", -constant, guard - constant, guard)
