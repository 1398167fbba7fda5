"""Plans a model at a size that was not tuned, with the kernels that won at the sizes that were.

Only the dimensions that change with the size become launch arguments. The others stay constants, as in the tuned
kernel, and one binary then serves every size of a layer.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from autotune.backends.device import CPU, Device
from autotune.families import Family, Launch, Pick, default_pick
from autotune.families.fallback import FALLBACK
from autotune.graph.formats import format_sites, with_formats
from autotune.graph.layers import Layer, Network
from autotune.planning.model import Model
from autotune.planning.plan import Planned

DISTANCE_COST = 0.05  # of a pick's estimate, for each doubling between its size and the new one
WORTH_A_BUILD = 1.25  # how far behind the default the known picks may be, at half or twice the tuned sizes
HEAVY = 0.02  # of a model's operations: such a layer's launch is fitted to each size
WORTH_A_TILE = 0.004  # of a model's time at some size, which one more kernel has to save
WORTH_A_LAUNCH = 1.05  # how far behind the best estimate a tuned launch may be
SIGHTINGS = 3  # of a kernel at different sizes, to learn which of its dimensions change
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


def _kernel(pick: Pick) -> Pick:
    """Without what changes from launch to launch."""
    compiled = () if pick is FALLBACK else pick.family.space.compiled
    return Pick(pick.family, tuple(item for item in pick.items if item[0] in compiled))


def _volume(planned: Planned) -> float:
    return math.log2(sum(view.size for view in planned.network.inputs.values()) or 1)


def _with_rank(planned: Planned, fields: Sequence[Sequence[Pick]], rank: int) -> Planned:
    picks = tuple(field[min(rank, len(field) - 1)] for field in fields)
    return replace(planned, decisions=replace(planned.decisions, picks=picks, reasons=("near-shape",) * len(picks)))


def _formatted_as(tuned: Planned, model: Model) -> Network:
    """The model with that plan's fusions, and each layer in the format that it has there."""
    network = model.network(tuned.decisions.fusions.wide)
    formats = {_role(layer): layer.problem.arithmetic for layer in tuned.network.layers if layer.problem.arithmetic}
    if not formats:
        return network
    sites = format_sites(network).items()
    return with_formats(network, {site: formats.get(_role(network.layers[at]), "") for at, site in sites})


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
        planned = _with_rank(*self._fields(model), 0)
        self._observe(planned)
        return self._opened(planned)

    def all_forms(self, models: Sequence[Model]) -> list[Planned]:
        """Plans of these sizes that between them hold every known pick of every layer, to build their kernels."""
        for model in models:
            self._add_tiles(model)
        ranks = range(max(map(len, self._picks.values()), default=1))
        plans, seen = [], Counter[tuple[_Role, Pick]]()
        for planned, fields in map(self._fields, models):
            here: set[tuple[_Role, Pick]] = set()
            for rank in ranks:
                form = _with_rank(planned, fields, rank)
                kernels = set(zip(map(_role, form.network.layers), map(_kernel, form.decisions.picks), strict=True))
                if not rank or any(seen[kernel] < SIGHTINGS for kernel in kernels - here):
                    self._observe(form)
                    plans.append(form)
                    here |= kernels
            seen.update(here)
        return list(map(self._opened, plans))

    def _add_tiles(self, model: Model) -> None:
        """A tile that fits the tuned size may be half empty at another. Other heights read the same weights."""
        planned = _with_rank(*self._fields(model), 0)
        pairs = zip(planned.network.layers, planned.decisions.picks, strict=True)
        own = [(a, pick, planned.machine.devices[pick.backend]) for a, pick in pairs if pick.values("tile_height")]
        least = WORTH_A_TILE * sum(pick.estimate(layer.problem, device) for layer, pick, device in own)
        for layer, pick, device in own:
            known, cost = self._picks[_role(layer)], partial(Pick.estimate, problem=layer.problem, device=device)
            if cost(pick) > 5 * least:
                alike = ((k, free) for k in known if k.backend == pick.backend and (free := k.values("tile_height")))
                others = (k.relaunched(layer.problem, device, [*free, *k.family.space.launched]) for k, free in alike)
                if cost(best := min(filter(None, others), key=cost, default=pick)) < cost(pick) - least:
                    known[best].append(_volume(planned))

    def _fields(self, model: Model) -> tuple[Planned, list[list[Pick]]]:
        """The model with the nearest tuned size's decisions, and the picks that can run each layer, best first."""
        volumes = list(map(_volume, self._anchors))
        volume = math.log2(sum(map(math.prod, model.graph.input_shapes.values())) or 1)
        nearest = min(self._anchors, key=lambda anchor: abs(_volume(anchor) - volume))
        network, outside = _formatted_as(nearest, model), not min(volumes) - 1 < volume < max(volumes) + 1
        sides = {_role(a): b.backend for a, b in zip(nearest.network.layers, nearest.decisions.picks, strict=True)}
        usual = nearest.decisions.picks[0].backend if sides else CPU
        devices = [nearest.machine.devices[sides.get(_role(layer), usual)] for layer in network.layers]
        heavy = HEAVY * model.graph.flops
        fields = [
            self._ranked(a, b, volume, outside, a.problem.flops > heavy)
            for a, b in zip(network.layers, devices, strict=True)
        ]
        return Planned(network, nearest.machine, nearest.decisions), fields

    def _ranked(self, layer: Layer, device: Device, volume: float, outside: bool, is_heavy: bool) -> list[Pick]:
        problem, known, costs = layer.problem, self._picks[_role(layer)], dict[Pick, float]()
        if problem.falls_back:
            return [default_pick(problem, device)]
        for pick, volumes in known.items():
            if pick.backend == device.backend:
                weight = 1 + DISTANCE_COST * min(abs(volume - other) for other in volumes)
                as_tuned = pick.family.pick(problem, device, pick.config)
                # On OpenCL a launch is a work-group, which some drivers compile for.
                free = pick.family.space.launched if device.backend == CPU or not as_tuned else ()
                fitted = pick.relaunched(problem, device, free) if free and (is_heavy or not as_tuned) else None
                pairs = ((as_tuned, weight), (fitted, weight * WORTH_A_LAUNCH))
                options = [(factor * one.estimate(problem, device), one) for one, factor in pairs if one]
                if options:
                    cost, best = min(options, key=lambda option: option[0])
                    costs[best] = min(cost, costs.get(best, cost))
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
            for name, value in zip(launch.kernel.integers, launch.integers, strict=True):
                if self._first.setdefault((role, _kernel(pick), name), value) != value:
                    self._open[role, pick.family] |= {name, *_AT_BORDERS}

    def _opened(self, planned: Planned) -> Planned:
        pairs = zip(planned.network.layers, planned.decisions.picks, strict=True)
        picks = tuple(
            OpenPick(pick.family, pick.items, frozenset(names))
            if (names := self._open[_role(layer), pick.family])
            else pick
            for layer, pick in pairs
        )
        return planned.deciding(picks=picks)
