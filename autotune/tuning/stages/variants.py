"""Variants of a plan, and the race that chooses among them."""

import math
from collections.abc import Sequence

import numpy as np

from autotune.backends.machine import Machine
from autotune.families import Pick, default_pick
from autotune.graph.layers import Network
from autotune.graph.sites import Fusions
from autotune.planning.plan import Decisions, Planned
from autotune.tuning.measure.whole_model import Contender, WholeModel
from autotune.tuning.race import TIE, beats, paired_ratio
from autotune.tuning.task import Start

MODEL_ROUNDS = 81


def default_plan(
    network: Network, fusions: Fusions, machine: Machine, backend: str, start: Start = default_pick
) -> Planned:
    picks = tuple(start(layer.problem, machine.devices[backend]) for layer in network.layers)
    return Planned(network, machine, Decisions(picks, ("default",) * len(picks), fusions, machine.cpu.core_set))


def with_picks(base: Planned, picks: Sequence[Pick], flush_period: int | None = None) -> Planned:
    return base.deciding(picks=tuple(picks), reasons=("exact",) * len(picks), flush_period=flush_period)


def race_plans(whole: WholeModel, field: Sequence[Contender], seconds: float, most: int = MODEL_ROUNDS) -> Contender:
    """The first that runs, unless another leads and then beats it again on fresh samples. Each of the two timings has
    about so many seconds, and at `most` so many rounds. On a busy machine the first stays."""
    field = [contender for contender in dict.fromkeys(field) if contender.error < math.inf]
    if len(field) == 1:
        return field[0]
    rounds = whole.rounds_within(field, seconds, most)
    samples = whole.time(field, rounds)
    ratios = [paired_ratio(samples[:, index], samples[:, 0]).median for index in range(len(field))]
    if whole.is_disturbed() or min(ratios) > 1 - TIE:
        return field[0]
    leader = field[int(np.argmin(ratios))]
    return leader if beats(*whole.time([leader, field[0]], max(rounds, 7)).T) and not whole.is_disturbed() else field[0]
