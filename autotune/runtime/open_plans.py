"""Plans a model at a size that was not tuned, with the kernels that won at the sizes that were.

Only the dimensions that change with the size become launch arguments. The others stay constants, as in the tuned
kernel, and one binary then serves every size of a layer.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from autotune.backends.device import Device
from autotune.families import Family, Launch, Pick, default_pick
from autotune.graph.layers import Layer
from autotune.runtime.plan import Decisions, Planned
from autotune.runtime.planner import Model

DISTANCE_COST = 0.05  # of a pick's estimate, for each doubling between its size and the new one
WORTH_A_BUILD = 1.25  # how far behind the default the known picks may be, at half or twice the tuned sizes
_AT_BORDERS = frozenset({"LEFT_TILES", "RIGHT_TILE"})  # these change with a width too seldom for a few sizes to show it

_Role = tuple[str, str]
"""A layer's name and operator, which are the same at every size."""


@dataclass(frozen=True)
class OpenPick(Pick):
    open_sizes: frozenset[str] = frozenset()

    def launch(self, layer: Layer, device: Device, open_sizes: Any = False) -> Launch:
        return super().launch(layer, device, self.open_sizes)


def _role(layer: Layer) -> _Role:
    return layer.name, layer.problem.op


def _volume(planned: Planned) -> float:
    return math.log2(sum(view.size for view in planned.network.inputs.values()) or 1)


class OpenPlanner:
    def __init__(self, anchors: Sequence[Planned]) -> None:
        """`anchors` are the plans at the sizes that were given."""
        self._anchors = [replace(anchor, network=replace(anchor.network, constants={})) for anchor in anchors]
        self._picks: defaultdict[_Role, dict[Pick, list[float]]] = defaultdict(lambda: defaultdict(list))
        """With the volumes that each was chosen for."""
        self._first: dict[tuple[_Role, Pick, str], int] = {}
        self._open: defaultdict[tuple[_Role, Family[Any]], set[str]] = defaultdict(set)
        for anchor in anchors:
            for layer, pick in zip(anchor.network.layers, anchor.decisions.picks, strict=True):
                self._picks[_role(layer)][pick].append(_volume(anchor))

    def plan(self, model: Model) -> Planned:
        planned = self._picked(model)
        self._observe(planned)
        return self._opened(planned)

    def all_forms(self, models: Sequence[Model]) -> list[Planned]:
        """Plans of these sizes that between them hold every known pick of every layer, to build their kernels."""
        ranks = range(max(map(len, self._picks.values()), default=1))
        plans = [self._picked(model, rank) for model in models for rank in ranks]
        for planned in plans:
            self._observe(planned)
        return list(map(self._opened, plans))

    def _picked(self, model: Model, rank: int = 0) -> Planned:
        volumes = list(map(_volume, self._anchors))
        volume = math.log2(sum(map(math.prod, model.graph.input_shapes.values())) or 1)
        nearest = min(self._anchors, key=lambda anchor: abs(_volume(anchor) - volume))
        network, outside = model.network(nearest.decisions.declined), not min(volumes) - 1 < volume < max(volumes) + 1
        sides = {_role(a): b.backend for a, b in zip(nearest.network.layers, nearest.decisions.picks, strict=True)}
        usual = nearest.decisions.picks[0].backend if sides else "cpu"
        picks = []
        for layer in network.layers:
            ranked = self._ranked(layer, nearest.machine.devices[sides.get(_role(layer), usual)], volume, outside)
            picks.append(ranked[min(rank, len(ranked) - 1)])
        decisions = replace(nearest.decisions, picks=tuple(picks), reasons=("near-shape",) * len(picks))
        return Planned(network, nearest.machine, decisions)

    def _ranked(self, layer: Layer, device: Device, volume: float, outside: bool) -> list[Pick]:
        problem, known, costs = layer.problem, self._picks[_role(layer)], dict[Pick, float]()
        if problem.falls_back:
            return [default_pick(problem, device)]
        for pick, volumes in known.items():
            if pick.backend == device.backend:
                valid = pick.family.pick(problem, device, pick.config) or pick.relaunched(problem, device)
                away = min(abs(volume - other) for other in volumes)
                costs |= {valid: valid.estimate(problem, device) * (1 + DISTANCE_COST * away)} if valid else {}
        if outside or not costs:
            default = default_pick(problem, device)
            if WORTH_A_BUILD * (cost := default.estimate(problem, device)) < min(costs.values(), default=math.inf):
                known[default].append(volume)
                costs[default] = cost
        return sorted(costs, key=costs.__getitem__)

    def _observe(self, planned: Planned) -> None:
        """A dimension is open from the first time that it has a second value."""
        for layer, pick in zip(planned.network.layers, planned.decisions.picks, strict=True):
            launch, role = pick.launch(layer, planned.machine.devices[pick.backend], True), _role(layer)
            kernel = Pick(
                pick.family, tuple(item for item in pick.items if item[0] not in ("threads", "grain", "split"))
            )
            for name, value in zip(launch.kernel.integers, launch.integers, strict=True):
                if self._first.setdefault((role, kernel, name), value) != value:
                    self._open[role, pick.family] |= {name, *_AT_BORDERS}

    def _opened(self, planned: Planned) -> Planned:
        pairs = zip(planned.network.layers, planned.decisions.picks, strict=True)
        picks = tuple(
            OpenPick(pick.family, pick.items, frozenset(names))
            if (names := self._open[_role(layer), pick.family])
            else pick
            for layer, pick in pairs
        )
        decisions: Decisions = replace(planned.decisions, picks=picks)
        return replace(planned, decisions=decisions)
