"""Makes several graphs of one model pack its weights alike, so that they share one copy."""

import math
from collections import Counter
from collections.abc import Iterator

from autotune.backends.device import CPU, Device
from autotune.backends.launch import Packed
from autotune.families import Pick
from autotune.graph.layers import lone_layer
from autotune.ops import Problem
from autotune.planning.plan import Planned
from autotune.planning.ranges import packed_weights
from autotune.selection.lookup import Knowledge

WORTH_A_COPY = 1 << 18  # values: a layer with fewer weights keeps a kernel that was tuned for it


def _packed(problem: Problem, pick: Pick, device: Device) -> set[Packed]:
    """Less a bias, which one graph may have fused and another not."""
    weights = lone_layer(problem).operands[1]
    return {packed for packed in packed_weights(problem, pick, device) if weights in packed.operands}


def _fitted(first: Problem, pick: Pick, problem: Problem, device: Device) -> Pick | None:
    """As a plan with open sizes would take it from one size to another."""
    family = pick.family
    if not family.runs(problem):
        return None
    room, facts = family.tile_room(problem, pick.config), family.facts(first)
    heights = {name: min(height, room or height) for name, height in pick.values("tile_height").items()}
    varying = [name for name, value in family.facts(problem).items() if facts.get(name) != value]
    return Pick.of(family, pick.config | heights).relaunched(problem, device, family.space.launched, despite=varying)


def _products(planned: Planned) -> Iterator[tuple[int, object]]:
    """Each by what tells it in any of the graphs: the shape of its weights, and how many such came before."""
    counts = Counter[object]()
    for index, (layer, pick) in enumerate(zip(planned.network.layers, planned.decisions.picks, strict=True)):
        if (problem := layer.problem).weights and problem.flops and problem.is_fp32 and not problem.arithmetic:
            counts[kind := (problem.op, problem.operands[1])] += 1
            if pick.backend == CPU and pick == pick.plain("lossy") and not pick.family.added:
                yield index, (kind, counts[kind])


class Packings:
    def __init__(self) -> None:
        self._first: dict[object, tuple[Problem, Pick]] = {}

    def add(self, planned: Planned) -> None:
        """A plan that has packed them."""
        for index, key in _products(planned):
            self._first.setdefault(key, (planned.network.layers[index].problem, planned.decisions.picks[index]))

    def followed(self, planned: Planned, knowledge: Knowledge) -> Planned:
        """With the first plan's kernels, fitted to these sizes, wherever its own would need another copy."""
        picks, reasons, cpu = list(planned.decisions.picks), list(planned.decisions.reasons), planned.machine.cpu
        for index, key in _products(planned):
            problem = planned.network.layers[index].problem
            is_small = math.prod(problem.operands[1]) < WORTH_A_COPY
            if key not in self._first or (is_small and reasons[index] == "exact") or knowledge.pinned(problem, cpu):
                continue
            if _packed(problem, picks[index], cpu) != (packed := _packed(*self._first[key], cpu)):
                pick = _fitted(*self._first[key], problem, cpu)
                if pick and _packed(problem, pick, cpu) == packed:
                    picks[index], reasons[index] = pick, "near-shape"
        return planned.deciding(picks=tuple(picks), reasons=tuple(reasons))
