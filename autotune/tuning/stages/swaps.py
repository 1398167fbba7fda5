"""Chooses each site's kernel, thread count and sharing of work by swapping them in the model.

Alone, a layer finds its input in every core's cache. In the model the layer before has just written it, split among the
cores in its own way, so a layer's time depends on that layer's pick as well as on its own. A step offers every site one
rival, and times four plans: with none of the rivals, with those at even sites, at odd sites, and with all. Each layer
is then known in all four cases, and the best mix is a shortest path.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from autotune.backends.device import CPU
from autotune.families import Pick
from autotune.graph.layers import Network
from autotune.ops import Array
from autotune.planning.plan import Planned
from autotune.tuning.budget import Clock
from autotune.tuning.measure.whole_model import WholeModel
from autotune.tuning.race import TIE
from autotune.tuning.stages.variants import with_picks
from autotune.tuning.task import Task, Tasks

STEPS = 10
MOST_ROUNDS = 31
CLOSE, CLOSE_SHARING = 1.15, 1.6  # times the winner's cost alone; what threads exchange shows only in the model
DOUBT = 1.5  # standard errors that a rival must gain by

Move = Callable[[Task, Pick, Pick], bool]
"""Whether a measured pick is a rival, of one kind, to the site's own."""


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


def swapped(whole: WholeModel, planned: Planned, tasks: Tasks, clock: Clock, seconds: float) -> Planned:
    """The plan after as many steps as fit in so many seconds."""
    own = [tasks[CPU].get(layer.problem) for layer in planned.network.layers]
    ranked = {task: sorted(task.verified & task.costs.keys(), key=task.rank) for task in filter(None, own)}
    picks, ends, longest = list(planned.decisions.picks), clock.elapsed + seconds, 0.0
    offered = [{pick} for pick in picks]
    for _, move in zip(range(STEPS), _moves(picks), strict=False):
        if (started := clock.elapsed) + longest > ends:
            break
        rivals = [
            next((rival for rival in ranked[task] if rival not in had and move(task, pick, rival)), pick)
            if task and not task.pin
            else pick
            for task, pick, had in zip(own, picks, offered, strict=True)
        ]
        if rivals != picks:
            for had, rival in zip(offered, rivals, strict=True):
                had.add(rival)
            picks = _step(whole, planned, picks, rivals, seconds / STEPS, 0 if move is _default else DOUBT)
            longest = clock.elapsed - started
    return with_picks(planned, picks)


def _step(
    whole: WholeModel, base: Planned, picks: list[Pick], rivals: list[Pick], seconds: float, doubt: float
) -> list[Pick]:
    pairs = list(zip(picks, rivals, strict=True))
    plans = [[pair[(even, odd)[at % 2]] for at, pair in enumerate(pairs)] for even, odd in np.ndindex(2, 2)]
    field = whole.enter([with_picks(base, plan) for plan in plans])
    whole.keep(field)
    if not max(contender.error for contender in field) < 10 * field[0].error + base.usual_error:
        return picks  # one has failed
    samples = np.stack(whole.profile_within(field, seconds, MOST_ROUNDS), axis=1)
    if whole.is_disturbed():
        return picks
    return [pair[side] for pair, side in zip(pairs, best_mix(samples, doubt), strict=True)]


def best_mix(samples: Array, doubt: float) -> list[int]:
    """For each layer, 1 if its rival is taken. `samples` are seconds as rounds × the four plans × layers."""
    changes = samples - samples[:, :1]
    medians = np.median(changes, axis=0)
    # A normal sample's median has a standard error of 1.86 median deviations over the root of its size.
    errors = 1.86 * np.median(abs(changes - medians)[:, 1:], axis=(0, 1)) / math.sqrt(len(samples))
    fees = doubt * (errors + TIE / 2 * np.median(samples[:, 0], axis=0))
    totals, sources = np.array([0, math.inf]), list[Array]()
    for layer, fee in enumerate(fees):
        by_parity = medians[:, layer].reshape(2, 2)
        paths = totals[:, None] + (by_parity if layer % 2 else by_parity.T) + [0, fee]  # the one before × this one
        totals, sources = paths.min(axis=0), [*sources, paths.argmin(axis=0)]
    sides = [int(totals.argmin())]
    for source in sources[:0:-1]:
        sides.append(int(source[sides[-1]]))
    return sides[::-1]
