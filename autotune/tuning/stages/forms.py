"""Chooses a model's form, by timing the whole model with default kernels."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from autotune.backends.machine import Machine
from autotune.graph.layers import Network
from autotune.graph.rewrites import BANDS, OPTIONAL
from autotune.graph.sites import Fusions, Site
from autotune.planning.plan import Planned
from autotune.planning.planner import has_own_memory
from autotune.tuning.measure.whole_model import Contender, WholeModel
from autotune.tuning.race import beats
from autotune.tuning.stages.context import Context
from autotune.tuning.stages.variants import race_plans

FORM_ROUNDS = 31
SITE_ROUNDS = 11
SHARE = 0.01  # of the budget, for each timing


@dataclass(frozen=True)
class Form:
    """What decides the problems that a model poses: its fusions, and the set of cores that it runs on."""

    fusions: Fusions
    cores: str


def best_form(context: Context, untuned: Planned, defaults: Callable[[Form], Planned]) -> Planned:
    """The set of cores, and then each kind of fusion: at all its sites, and at those where it gains by itself."""
    whole, clock = context.whole, context.measurer.clock
    best, spent, seconds = untuned, clock.elapsed, SHARE * clock.allowed
    changes: list[Machine | str] = [*context.machine.core_sets()[1:], *OPTIONAL]
    for change in changes:
        fusions, machine = best.decisions.fusions, best.machine
        if isinstance(change, Machine):
            other = defaults(Form(fusions, change.cpu.core_set))
        elif change == BANDS and has_own_memory(machine):
            continue  # the device would have to run this form too
        else:
            other = defaults(Form(fusions.flipped(change), machine.cpu.core_set))
        same = other.machine == machine and other.network.distinct == best.network.distinct
        if same or clock.left <= (8 if isinstance(change, str) else 1) * spent:
            continue
        field = whole.enter([best, other], keep=True)
        if all(contender.error < math.inf for contender in field):
            winner = race_plans(whole, field, seconds, FORM_ROUNDS)
            if mixed := _mixed(whole, winner, field[winner is field[0]], seconds):
                field = [winner, *whole.enter([defaults(Form(mixed, machine.cpu.core_set))], keep=True)]
                winner = race_plans(whole, field, seconds, FORM_ROUNDS)
            best = winner.planned
        whole.keep([])
    return best


def _mixed(whole: WholeModel, winner: Contender, loser: Contender, seconds: float) -> Fusions | None:
    """The winner's fusions, with the loser's alternative at the sites whose own layers were faster in it."""
    own, other = winner.planned.network, loser.planned.network
    differing = [site for site, choice in other.fusions.items() if own.fusions.get(site, choice) != choice]
    if len(differing) < 2:
        return None
    rounds = whole.rounds_within([winner, loser], seconds, SITE_ROUNDS)
    profiles = [[whole.profile([contender], 1)[0, 0] for contender in (winner, loser)] for _ in range(rounds)]
    own_times, other_times = map(np.array, zip(*profiles, strict=True))
    gaining = {
        site.id: other.fusions[site]
        for site in differing
        if beats(other_times[:, _layers_at(other, site)].sum(1), own_times[:, _layers_at(own, site)].sum(1))
    }
    if not 0 < len(gaining) < len(differing):
        return None
    fusions = winner.planned.decisions.fusions
    return Fusions.of(fusions.declined, dict(fusions.exceptions) | gaining)


def _layers_at(network: Network, site: Site) -> list[int]:
    return [index for index, layer in enumerate(network.layers) if layer.name in site.labels]
