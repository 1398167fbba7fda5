"""Chooses each site's kernel, thread count and sharing of work by swapping them in the model.

Alone, a layer finds its input in every core's cache. In the model the layer before has just written it, split among the
cores in its own way, so a layer's time depends on that layer's pick as well as on its own. A step offers every site one
rival, and times four plans: with none of the rivals, with those at even sites, at odd sites, and with all. Each layer
is then known in all four cases, and the best mix is a shortest path.

A host may move a virtual machine's cores apart after the tune, and a system may do the same to threads. What passes
between them then takes several times as long, so a pick also pays for that, however little it cost when it was timed.

One device takes the steps in turn, each from the result of the last. Equal devices take them at once, all from one
plan. Only differences within a round count, so the rounds of a step may come from several devices too.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autotune.backends.device import CPU
from autotune.families import Pick
from autotune.families.common.costs import crossing_bytes
from autotune.graph.layers import Network
from autotune.ops import Array
from autotune.planning.plan import Planned
from autotune.tuning.budget import Clock
from autotune.tuning.measure.whole_model import FEWEST_PROFILES, WholeModel
from autotune.tuning.race import TIE
from autotune.tuning.stages.variants import with_picks
from autotune.tuning.task import Share, Task, Tasks

STEPS = 10
MOST_ROUNDS = 31
TIMING = 0.7  # of the time that a device has for a step: its plans have to be built and bound too
CLOSE, CLOSE_SHARING = 1.15, 1.6  # times the winner's cost alone; what threads exchange shows only in the model
DOUBT = 1.5  # standard errors that a rival must gain by
CROSSING_SPEED = 40e9  # bytes a second between two chiplets, for cores that are so far apart half of the time

Move = Callable[[Task, Pick, Pick], bool]
"""Whether a measured pick is a rival, of one kind, to the site's own."""

Named = tuple[tuple[str, tuple[tuple[str, Any], ...]], ...]
"""Picks as plain data."""


@dataclass(frozen=True)
class Step:
    """As one device timed it, for another."""

    picks: Named
    rivals: Named
    doubt: float
    samples: Array | None
    """Seconds as rounds × the four plans × layers. None where a plan failed, or the machine was busy."""


def _default(task: Task, own: Pick, rival: Pick) -> bool:
    return rival == task.default and task.costs[rival] < CLOSE_SHARING * task.costs[own]


def _close(task: Task, own: Pick, rival: Pick) -> bool:
    return task.costs[rival] < CLOSE * task.costs[own]


def _differing_in(name: str) -> Move:
    def move(task: Task, own: Pick, rival: Pick) -> bool:
        differs = rival.config.get(name) != own.config.get(name)
        return differs and task.costs[rival] < CLOSE_SHARING * task.costs[own]

    return move


def _moves(picks: Sequence[Pick]) -> Iterator[Move]:
    """Neighbours get rivals of one kind together, since a run of layers may gain where each alone would lose."""
    yield _default
    yield _close
    for role in ("sharing", "threads"):
        yield from map(_differing_in, sorted({name for pick in picks for name in pick.values(role)}, reverse=True))
    while True:
        yield _close


def has_neighbours(network: Network) -> bool:
    return any(isinstance(source, int) for layer in network.layers for source in layer.sources)


def _offers(planned: Planned, tasks: Tasks, picks: list[Pick]) -> Iterator[tuple[list[Pick], float]]:
    """Each step's rivals to `picks` as they then are, and the doubt that those must overcome."""
    own = [tasks[CPU].get(layer.problem) for layer in planned.network.layers]
    ranked = {task: sorted(task.verified & task.costs.keys(), key=task.rank) for task in filter(None, own)}
    offered = [{pick} for pick in picks]
    for _, move in zip(range(STEPS), _moves(planned.decisions.picks), strict=False):
        rivals = [
            next((rival for rival in ranked[task] if rival not in had and move(task, pick, rival)), pick)
            if task and not task.pin
            else pick
            for task, pick, had in zip(own, picks, offered, strict=True)
        ]
        if rivals != picks:
            for had, rival in zip(offered, rivals, strict=True):
                had.add(rival)
            yield rivals, 0 if move is _default else DOUBT


def swapped(whole: WholeModel, planned: Planned, tasks: Tasks, clock: Clock, seconds: float) -> Planned:
    """The plan after as many steps as fit in so many seconds."""
    picks, ends, longest = list(planned.decisions.picks), clock.elapsed + seconds, 0.0
    for rivals, doubt in _offers(planned, tasks, picks):
        if (started := clock.elapsed) + longest > ends:
            break
        if (samples := _timed(whole, with_picks(planned, picks), rivals, seconds / STEPS, MOST_ROUNDS)) is not None:
            picks[:] = _mixed(planned.network, picks, [(rivals, samples, doubt)])
        longest = clock.elapsed - started
    return with_picks(planned, picks)


def timed_steps(whole: WholeModel, planned: Planned, tasks: Tasks, clock: Clock, share: Share) -> list[Step]:
    """One device's share of the steps, or of one step's rounds where the devices outnumber the steps."""
    offers, steps, longest = list(_offers(planned, tasks, list(planned.decisions.picks))), list[Step](), 0.0
    places = max(len(offers), share.among) if offers else 0
    dealt = [((place + 1) * len(offers) - 1) // places for place in range(places)]  # no share has more than the first
    for number in (own := dealt[share.number :: share.among]):
        if steps and longest > clock.left:
            break
        (rivals, doubt), started, rounds = offers[number], clock.elapsed, math.ceil(MOST_ROUNDS / dealt.count(number))
        samples = _timed(whole, planned, rivals, TIMING * clock.left / (len(own) - len(steps)), rounds)
        steps.append(Step(_named(planned.decisions.picks), _named(rivals), doubt, samples))
        longest = clock.elapsed - started
    return steps


def with_steps(planned: Planned, tasks: Tasks, steps: Sequence[Step]) -> Planned | None:
    """The best mix of what other devices have timed. None unless they all began with one plan, of picks known here."""
    measured = (pick for task in tasks[CPU].values() for pick, cost in task.costs.items() if cost < math.inf)
    known = [*planned.decisions.picks, *measured]
    by_name, firsts = dict(zip(_named(known), known, strict=True)), {step.picks for step in steps}
    if len(firsts) > 1 or any(name not in by_name for step in steps for name in (*step.picks, *step.rivals)):
        return None
    rounds = defaultdict[tuple[Named, float], list[Array]](list)
    for step in steps:
        if step.samples is not None:
            rounds[step.rivals, step.doubt].append(step.samples)
    timed = [([by_name[name] for name in names], np.concatenate(own), doubt) for (names, doubt), own in rounds.items()]
    if not timed:
        return planned
    return with_picks(planned, _mixed(planned.network, [by_name[name] for name in firsts.pop()], timed))


def _named(picks: Sequence[Pick]) -> Named:
    return tuple((pick.family.key, pick.items) for pick in picks)


def _timed(whole: WholeModel, base: Planned, rivals: Sequence[Pick], seconds: float, most: int) -> Array | None:
    pairs = list(zip(base.decisions.picks, rivals, strict=True))
    plans = [[pair[(even, odd)[at % 2]] for at, pair in enumerate(pairs)] for even, odd in np.ndindex(2, 2)]
    field = whole.enter([with_picks(base, plan) for plan in plans])
    whole.keep(field)
    if not max(contender.error for contender in field) < 10 * field[0].error + base.usual_error:
        return None  # one has failed
    samples = np.stack(whole.profile_within(field, seconds, max(most, FEWEST_PROFILES)), axis=1)
    return None if whole.is_disturbed() else samples


def _mixed(network: Network, picks: Sequence[Pick], steps: Sequence[tuple[Sequence[Pick], Array, float]]) -> list[Pick]:
    options = list(zip(picks, *(rivals for rivals, *_ in steps), strict=True))
    doubts = np.array([[math.inf if own[0] == rival else 0 for rival in own[1:]] for own in options]).T
    pairs = zip(network.layers, options, strict=True)
    crossing = np.array([[crossing_bytes(layer.problem, pick.config) for pick in own] for layer, own in pairs]).T
    risks = (crossing[1:] - crossing[0]) / CROSSING_SPEED
    sides = best_mix([samples for _, samples, _ in steps], doubts + [[doubt] for *_, doubt in steps], risks)
    return [own[side] for own, side in zip(options, sides, strict=True)]


def best_mix(steps: Sequence[Array], doubts: Array, risks: Array | float = 0) -> list[int]:
    """For each layer, the step whose rival it takes, counted from 1, or else 0. Each step has seconds as rounds × the
    four plans × layers. `doubts` are steps × layers, and infinite where there is no rival. `risks` are the seconds
    that each rival pays besides."""
    changes = [samples - samples[:, :1] for samples in steps]
    medians = np.array([np.median(own, axis=0) for own in changes])
    # A normal sample's median has a standard error of 1.86 median deviations over the root of its size.
    pairs = zip(changes, medians, strict=True)
    errors = np.array([1.86 * np.median(abs(a - b)[:, 1:], axis=(0, 1)) / math.sqrt(len(a)) for a, b in pairs])
    ties = TIE / 2 * np.array([np.median(samples[:, 0], axis=0) for samples in steps])
    fees = doubts * np.maximum(errors + ties, 1e-15) + risks
    totals, sources = np.array([0, *[math.inf] * len(steps)]), list[Array]()
    for layer, fee in enumerate(fees.T):
        _, odd, even, both = medians[:, :, layer].T
        paths = totals[:, None] + _pair_costs(*((even, odd) if layer % 2 else (odd, even)), both) + [0, *fee]
        totals, sources = paths.min(axis=0), [*sources, paths.argmin(axis=0)]
    sides = [int(totals.argmin())]
    for source in sources[:0:-1]:
        sides.append(int(source[sides[-1]]))
    return sides[::-1]


def _pair_costs(before: Array, own: Array, both: Array) -> Array:
    """A layer's change of time, by the side of the one before × its own. Rivals of different steps have not met, so
    each counts as it did at its worst: beside a neighbour that kept its pick, or beside one that changed."""
    costs = np.zeros((len(both) + 1,) * 2)
    costs[1:, 0], costs[0, 1:] = before, own
    costs[1:, 1:] = np.maximum(before, both - own)[:, None] + np.maximum(own, both - before)
    np.fill_diagonal(costs[1:, 1:], both)
    return costs
