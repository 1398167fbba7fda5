"""One layer's candidates: what the tune found, with the best few timed again now."""

import math
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import numpy as np

from autotune.backends.backend import backend_named, unit_source
from autotune.backends.device import Device
from autotune.cache import Store
from autotune.errors import InputError
from autotune.explanation.subject import Subject
from autotune.explanation.timer import PlanTimer
from autotune.families import Pick, default_pick, families_for, find_family
from autotune.families.catalogue import lowest_estimate
from autotune.graph.layers import Layer
from autotune.ops import Problem
from autotune.planning.plan import Planned
from autotune.tuning.race import paired_ratio


@dataclass(frozen=True)
class Candidate:
    backend: str
    family: str
    config: dict[str, Any]
    status: str
    """`runs`, `default`, `finalist`, `untried`, `tried`, or why it failed."""
    time_ms: float | None
    """Of its kernel alone, timed now in turns with the others. Only the first four kinds are."""
    stored_ms: float | None
    of_default: float | None
    """Its time over the default's, in the search."""


@dataclass(frozen=True)
class LayerDetail:
    name: str
    op: str
    shape: str
    candidates: list[Candidate]
    source: str | None
    """Of the kernel that runs, as its compiler gets it."""


def rivals(problem: Problem, device: Device, subject: Subject) -> list[Pick]:
    """The tune's finalists, then each family's own favourite."""
    favourites = (lowest_estimate(family, problem, device) for family in families_for(problem, device.backend))
    stored = [known.pick for known in subject.knowledge.stored(problem, device)]
    return list(dict.fromkeys([*stored, *(pick for _, pick in filter(None, favourites))]))


def layer_details(timer: PlanTimer, name: str, with_source: bool) -> list[LayerDetail]:
    """One for each problem under this name: an LSTM has two, and a concat a copy for each part."""
    subject = timer.subject
    planned = subject.planned(subject.request.placement)
    running = list(zip(planned.network.layers, planned.decisions.picks, strict=True))
    listed = subject.model.layer_by_layer.layers
    found: dict[Problem, tuple[Layer, Pick | None]] = {
        layer.problem: (layer, pick) for layer, pick in running if layer.name == name
    }
    found = found or {layer.problem: (layer, None) for layer in listed if layer.name == name}  # fused into another
    if not found:
        names = {layer.name for layer in (*planned.network.layers, *listed)}
        hints = [f"did you mean {near!r}?" for near in get_close_matches(name, names, n=1)]
        raise InputError(f"unknown layer {name!r}; {hints[0] if hints else '`autotune inspect` lists the layers'}")
    return [_detail(timer, planned, layer, pick, with_source) for layer, pick in found.values()]


def _detail(timer: PlanTimer, planned: Planned, layer: Layer, running: Pick | None, with_source: bool) -> LayerDetail:
    subject, problem, devices = timer.subject, layer.problem, planned.machine.devices
    if problem.falls_back:
        return LayerDetail(layer.name, problem.op, problem.shape_text, [], None)
    field = [*filter(None, [running]), *(p for device in devices.values() for p in rivals(problem, device, subject))]
    field = list(dict.fromkeys(field))
    samples = timer.time_alone([(problem, pick) for pick in field], planned, seconds=1)
    anchor = float(np.median(samples[:, 0]))
    now = {pick: anchor * paired_ratio(samples[:, i], samples[:, 0]).median for i, pick in enumerate(field)}
    candidates = []
    for device in devices.values():
        stored = {known.pick: known.time_ms for known in subject.knowledge.stored(problem, device)}
        tried, own = _trials(subject, problem, device), [pick for pick in field if pick.backend == device.backend]
        status = dict.fromkeys(own, "untried") | {pick: failure or "tried" for pick, (_, failure) in tried.items()}
        status |= dict.fromkeys(stored, "finalist") | {default_pick(problem, device): "default"}
        status |= {running: "runs"} if running in own and running else {}
        rows = [
            Candidate(p.backend, p.family.name, p.config, text, now.get(p), stored.get(p), tried.get(p, (None,))[0])
            for p, text in status.items()
        ]
        candidates += sorted(rows, key=lambda row: (row.time_ms or math.inf, row.of_default or math.inf))
    source = None
    if with_source and backend_named(field[0].backend).is_native:
        launches = planned.plan().launches if running else [field[0].launch(layer, devices[field[0].backend])]
        source = unit_source([launches[planned.network.layers.index(layer) if running else 0].kernel])
    return LayerDetail(layer.name, problem.op, problem.shape_text, candidates, source)


def _trials(subject: Subject, problem: Problem, device: Device) -> dict[Pick, tuple[float | None, str]]:
    """Each one's cost, or why it failed."""
    found = {}
    for path in filter(None, (subject.sources.cache, subject.sources.overlay)):
        for trial in Store(path).trials(device.key, device.core_set).get(problem.text, ()):
            if family := find_family(f"{device.backend}/{trial.family}"):
                failure = "" if trial.cost else f"failed: {trial.failure}"
                completed = family.pick(problem, device, trial.config)  # with the tunables that came since
                found[completed or Pick.of(family, trial.config)] = trial.cost, failure
    return found
