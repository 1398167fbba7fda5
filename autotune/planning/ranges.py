"""The kernels of one layer for all its sizes, and the conditions by which the C runtime takes one for each run.

The sizes that were tuned, and a few others, are *marks*. Each has a pick, which serves the results that are nearest to
its own in volume. Picks in one format read the same packed weights, those of the largest tuned size. Where a few rows
are all the work, each range has several heights of tile, and the one that wastes least runs.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from operator import itemgetter

from autotune.backends.device import CPU, Device
from autotune.backends.launch import Launch, Packed, Run, Workspace
from autotune.errors import InputError
from autotune.families import Pick, default_pick, families_for
from autotune.families.catalogue import lowest_estimate
from autotune.graph.layers import Layer, lone_layer
from autotune.graph.view import View
from autotune.native.program import When
from autotune.ops import Problem
from autotune.ops.dims import FixedSizeError, Scope, Sizes, are_fixed, at, exact_quotient, is_natural, most
from autotune.ops.formats import in_format

WORTH_A_BUILD = 1.25  # how far behind the default a pick that was tuned at a small size may be at a large one
FEW_TILES = 32  # below this many along a layer's rows, a last one that is half empty counts
NEVER_SHORT = 48  # with this many at its usual size, a layer needs no kernel for fewer rows than a tile's


@dataclass(frozen=True)
class Mark:
    problem: Problem
    """At this size, and in its format."""
    pick: Pick
    origin: str
    sizes: Sizes = field(compare=False)

    @property
    def volume(self) -> int:
        return math.prod(self.problem.result)


@dataclass(frozen=True)
class Option:
    mark: Mark
    holds: tuple[int, ...] = ()
    """It may run where none of these is negative."""


@dataclass(frozen=True, eq=False)
class RangePick(Pick):
    """The first of its options that holds runs. As a plain pick it is the last, which always does."""

    options: tuple[Option, ...]
    axes: Scope
    _launches: dict[object, list[tuple[Launch, tuple[int, ...]]]] = field(default_factory=dict)

    def at(self, sizes: Sizes) -> Mark:
        return next(o.mark for o in self.options if all(at(size, sizes) >= 0 for size in o.holds))

    def steps(self, index: int, layer: Layer, device: Device) -> list[Run]:
        views = (*layer.operands, layer.result)
        buffers = list(dict.fromkeys(view.buffer for view in views))
        *operands, result = (replace(view, buffer=str(buffers.index(view.buffer))) for view in views)
        if (plain := Layer("", layer.problem, tuple(operands), result)) not in self._launches:
            self._launches[plain] = list(self._described(plain, device))

        def named(argument: View | Packed) -> View | Packed:
            if isinstance(argument, Packed):
                return replace(argument, operands=tuple(map(named, argument.operands)))  # type: ignore[arg-type]
            if isinstance(argument, Workspace):
                return argument
            return replace(argument, buffer=buffers[int(argument.buffer)])

        is_needed, runs, before = when_needed(layer, self.axes), [], list[tuple[int, ...]]()
        for launch, holds in self._launches[plain]:
            own = replace(launch, arguments=tuple(map(named, launch.arguments)))
            runs.append(Run(index, own, When((*is_needed, *holds), tuple(before))))
            before.append(holds)
        return runs

    def _described(self, layer: Layer, device: Device) -> Iterator[tuple[Launch, tuple[int, ...]]]:
        for option in self.options:
            mark, problem = option.mark, in_format(layer.problem, option.mark.problem.arithmetic or "fp32")
            is_last = option is self.options[-1]
            with self.axes.apart({} if is_last else mark.sizes) as guards:
                runs = problem.falls_back or mark.pick.family.runs(problem)
                launch = mark.pick.launch(replace(layer, problem=problem), device) if runs else None
            if is_last and not launch:
                raise FixedSizeError(f"{mark.pick.family} runs {problem.op} only at some sizes")
            if is_last:
                self.axes.guards |= dict.fromkeys(most(size, -layer.result.size) for size in (*guards, *option.holds))
            if launch:
                yield launch, () if is_last else (*option.holds, *guards)


def when_needed(layer: Layer, axes: Scope) -> tuple[int, ...]:
    """No kernel runs for an empty result. Few can make another of an empty operand, so a guard rules that out."""
    size = layer.operands[0].size if layer.problem.op == "check" else layer.result.size
    for operand in dict.fromkeys(view.size for view in layer.operands if not layer.problem.operator.takes_empty):
        if not are_fixed(operand) and exact_quotient(size, operand) is None:
            axes.guards[most(operand - 1, -size)] = None
    return () if are_fixed(size) else (size - 1,)


def range_pick(
    problem: Problem, tuned: Sequence[Mark], others: Sequence[Sizes], device: Device, axes: Scope, *, is_heavy: bool
) -> RangePick:
    """`others` are further sizes to fit the launches to."""
    options = _Ranges(problem, device, axes, is_heavy).options(tuned, others)
    return RangePick(options[-1].mark.pick.family, options[-1].mark.pick.items, tuple(options), axes)


def packed_weights(problem: Problem, pick: Pick, device: Device) -> set[Packed]:
    arguments = pick.launch(lone_layer(problem), device).arguments if problem.weights else ()
    return {argument for argument in arguments if isinstance(argument, Packed) and argument.operands}


def _weights(mark: Mark, device: Device) -> set[Packed]:
    return packed_weights(mark.problem, mark.pick, device)


def _height(pick: Pick) -> int:
    return max(pick.values("tile_height").values(), default=1)


class _Ranges:
    def __init__(self, problem: Problem, device: Device, axes: Scope, is_heavy: bool) -> None:
        self._problem, self._device, self._axes, self._is_heavy = problem, device, axes, is_heavy

    def options(self, tuned: Sequence[Mark], others: Sequence[Sizes]) -> list[Option]:
        tuned = sorted(filter(self._runs_open, tuned), key=lambda mark: mark.volume) or [self._stand_in(tuned[-1])]
        if self._problem.falls_back or not self._problem.is_open:
            return [Option(tuned[-1])]
        if tuned[-1].pick.family.added:
            raise FixedSizeError(f"{tuned[-1].pick.family} was checked only at the sizes that it was tuned at")
        sizes = sorted(self._at(others), key=lambda pair: (math.prod(pair[0].result), -pair[0].flops))
        leads = {mark.problem.arithmetic: self._lead(mark, sizes) for mark in tuned}
        marks = [self._sharing(mark, leads[mark.problem.arithmetic]) for mark in tuned]
        volume = math.prod(self._problem.result)
        exact = [Option(m, (volume - m.volume, m.volume - volume, *self._fit(m))) for m in marks if m.origin == "exact"]
        for problem, values in sizes:
            own = math.prod(problem.result)
            if all(max(own, mark.volume) >= 2 * min(own, mark.volume) for mark in marks):
                name = min(tuned, key=lambda mark: abs(math.log(mark.volume / own))).problem.arithmetic
                marks.append(self._fitted(leads[name], in_format(problem, name or "fp32"), values))
        marks.sort(key=lambda mark: mark.volume)
        ends: list[int | None] = [math.isqrt(a.volume * b.volume) for a, b in pairwise(marks)]
        options = list(exact)
        for mark, end, after in zip(marks, [*ends, None], [*marks[1:], None], strict=True):
            lead = leads[mark.problem.arithmetic]
            if (
                not after
                or after.pick != mark.pick
                or self._has_few_tiles(mark, lead) != self._has_few_tiles(after, lead)
            ):
                near = replace(mark, origin="near-shape") if mark.origin == "exact" else mark
                options += self._by_height(near, lead, () if end is None else (end - volume,))
        return options + self._last_resort(marks[0], leads[marks[0].problem.arithmetic], tuned[0], options[-1])

    def _runs_open(self, mark: Mark) -> bool:
        """A family may suit a problem only at the one size, as where a window happens to cover the image. One that
        reads an image's padding from a table of zeros cannot where the channels are an open distance apart."""
        with self._axes.apart(mark.sizes), suppress(FixedSizeError):
            problem = in_format(self._problem, mark.problem.arithmetic or "fp32")
            if problem.falls_back or not problem.is_open:
                return True
            if mark.pick.family.runs(problem):
                return not problem.operator.spatial or bool(mark.pick.launch(lone_layer(problem), self._device))
        return False

    def _stand_in(self, mark: Mark) -> Mark:
        problem, device = in_format(mark.problem, "fp32"), self._device
        found = (lowest_estimate(family, problem, device) for family in families_for(problem, device.backend))
        others = (
            Mark(problem, pick, "default", mark.sizes) for _, pick in sorted(filter(None, found), key=itemgetter(0))
        )
        return next(filter(self._runs_open, others), mark)

    def _at(self, others: Sequence[Sizes]) -> Iterator[tuple[Problem, Sizes]]:
        own = [size for shape in (self._problem.result, *self._problem.shapes) for size in shape]
        seen = set()
        for sizes in others:
            values = tuple(at(size, sizes) for size in own)
            if min(values) > 0 and values not in seen:
                seen.add(values)
                with suppress(InputError):
                    yield self._problem.at(sizes), sizes

    def _lead(self, mark: Mark, sizes: Sequence[tuple[Problem, Sizes]]) -> Mark:
        """A tile for one row is wide, and its weights suit no larger size."""
        if not sizes or not self._problem.flops or (self._room(mark) or FEW_TILES) >= FEW_TILES:
            return mark
        problem, values = in_format(sizes[-1][0], mark.problem.arithmetic or "fp32"), sizes[-1][1]
        space, usual = mark.pick.family.space, default_pick(problem, self._device)
        own = mark.pick.relaunched(problem, self._device, [*space.launched, *space.having("tile_height")])
        is_near = own and own.estimate(problem, self._device) <= WORTH_A_BUILD * usual.estimate(problem, self._device)
        lead = Mark(problem, own if own and is_near else usual, "near-shape" if is_near else "default", values)
        return lead if self._runs_open(lead) else mark

    def _sharing(self, mark: Mark, lead: Mark) -> Mark:
        if mark is lead or _weights(mark, self._device) == _weights(lead, self._device):
            return mark
        return self._fitted(lead, mark.problem, mark.sizes)

    def _varying(self, pick: Pick) -> list[str]:
        with self._axes.apart({}):
            return [name for name, value in pick.family.facts(self._problem).items() if not are_fixed(value)]

    def _room(self, mark: Mark) -> int | None:
        return mark.pick.family.tile_room(mark.problem, mark.pick.config)

    def _fit(self, mark: Mark) -> tuple[int, ...]:
        room = mark.pick.family.tile_room(self._problem, mark.pick.config)
        spare = 0 if room is None or _height(mark.pick) == 1 else room - _height(mark.pick)
        return () if is_natural(spare) else (spare,)

    def _with_height(self, mark: Mark, height: int) -> Mark | None:
        if height == _height(mark.pick):
            return mark
        family, varying = mark.pick.family, self._varying(mark.pick)
        space = replace(
            family.space, constraints=tuple(c for c in family.space.constraints if c.names.isdisjoint(varying))
        )
        config = mark.pick.config | dict.fromkeys(space.having("tile_height"), height)
        valid = space.complete(config, family.all_facts(mark.problem, self._device))
        return None if valid is None else replace(mark, pick=Pick.of(family, valid))

    def _heights(self, lead: Mark) -> list[int]:
        height = _height(lead.pick)
        return sorted({height, height - 1, -(-2 * height // 3), min(2, height), 1} - {0}, reverse=True)

    def _fitted(self, lead: Mark, problem: Problem, sizes: Sizes) -> Mark:
        """The lead's kernel, or for a product the default one if that needs no other weights."""
        origin = "near-shape" if lead.origin == "exact" else lead.origin
        mark, room = Mark(problem, lead.pick, origin, sizes), lead.pick.family.tile_room(problem, lead.pick.config)
        if problem.flops and (not problem.weights or (self._is_heavy and room == 1)):
            usual = Mark(problem, default_pick(problem, self._device), "default", sizes)
            if self._runs_open(usual) and _weights(usual, self._device) == _weights(lead, self._device):
                return usual
        if room is not None and room < _height(lead.pick) and self._has_few_tiles(mark, lead):
            mark = self._with_height(mark, next(h for h in self._heights(lead) if h <= room)) or mark
        if self._device.backend != CPU:  # there a launch is a work-group, which some drivers compile for
            return mark
        pick = mark.pick.relaunched(
            problem, self._device, mark.pick.family.space.launched, despite=self._varying(mark.pick)
        )
        return replace(mark, pick=pick or mark.pick)

    def _has_few_tiles(self, mark: Mark, lead: Mark) -> bool:
        rooms, few = (self._room(mark), self._room(lead)), FEW_TILES * _height(lead.pick)
        is_tiled = self._is_heavy and self._problem.weights and self._device.backend == CPU and self._fit(lead)
        return bool(is_tiled) and all(
            room is not None and room < n * few for room, n in zip(rooms, (1, 3), strict=True)
        )

    def _by_height(self, mark: Mark, lead: Mark, holds: tuple[int, ...]) -> list[Option]:
        """A low tile takes little less time than one of half the lead's height, since it waits for its weights."""
        tall = _height(lead.pick)
        if not self._has_few_tiles(mark, lead) or self._room(mark) == 1:
            return [Option(mark, (*holds, *self._fit(mark)))]
        marks = [found for height in self._heights(lead) if (found := self._with_height(mark, height))] or [mark]
        room = mark.pick.family.tile_room(self._problem, mark.pick.config) or 1
        costs = [-(-room // _height(m.pick)) * (max(10 * _height(m.pick), 5 * tall) + 3) for m in marks]
        return [
            Option(one, (*holds, *self._fit(one), *(other - costs[place] for other in costs[place + 1 :])))
            for place, one in enumerate(marks)
        ]

    def _last_resort(self, smallest: Mark, lead: Mark, first_tuned: Mark, last: Option) -> list[Option]:
        is_long = self._problem.operator.spatial and (self._room(lead) or 0) >= NEVER_SHORT * _height(lead.pick)
        expected = (first_tuned.sizes, self._axes.typical)
        if not last.holds or (is_long and all(at(size, sizes) >= 0 for sizes in expected for size in last.holds)):
            return []
        usual = replace(smallest, pick=default_pick(smallest.problem, self._device), origin="default")
        found = self._with_height(smallest, 1) or (self._runs_open(usual) and self._with_height(usual, 1))
        return [Option(found)] if found else []
