"""The kernels that a case is run on: the picker's choice, and others that a tune might put in its place."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from autotune.backends.device import Device
from autotune.families import Family, Pick, default_pick, families_for
from autotune.families.catalogue import lowest_estimate
from autotune.families.space import Points
from autotune.ops import Problem
from autotune.runtime.choice import Choice
from autotune.runtime.picker import Picker
from autotune.verification.suite import Case, Suite


@dataclass(frozen=True)
class KernelRun:
    case: Case
    backend: str
    choice: Choice | None
    """None where there is nothing to compute."""
    variant: int = 0
    """0 for the picker's own choice."""


def _drawn_pick(family: Family[Any], points: Points, variant: int, step: int) -> Pick:
    """A variant prefers the same values in every problem, so that problems share their kernels."""
    scores = np.zeros(len(points))
    for index, (name, values) in enumerate(zip(points.names, points.values, strict=True)):
        seeds = ([variant, step, zlib.crc32(f"{name}={value}".encode())] for value in values)
        scores += np.array([np.random.default_rng(seed).random() for seed in seeds])[points.codes[:, index]]
    return Pick.of(family, points.config(int(scores.argmin())))


def _variants(spaces: Sequence[tuple[Family[Any], Points]], variant: int, count: int) -> Iterator[Pick]:
    """The built-in families take turns. A user's own is in every case."""
    built_in, added = ([space for space in spaces if space[0].added == kind] for kind in (False, True))
    for step in range(count):
        for family, points in (*built_in[(variant + step) % max(len(built_in), 1) :][:1], *added):
            yield _drawn_pick(family, points, variant, step)


def _families(suite: Suite, problem: Problem, backend: str) -> list[Family[Any]]:
    if suite.families:
        return [family for family in suite.families if family.backend == backend and family.runs(problem)]
    return [family for family in families_for(problem, backend, added=True) if not family.on_request]


def named_pick(suite: Suite, problem: Problem, device: Device, picker: Picker, chosen: Pick) -> Pick:
    """Where families were named and the picker chose another: their best stored pick, or else a default of theirs."""
    families = _families(suite, problem, device.backend) if suite.families else []
    if not families or chosen.family.key in (family.key for family in families):
        return chosen
    stored = (known.pick for known in picker._open().knowledge.stored(problem, device) if known.pick.family in families)
    defaults = (found[1] for family in families if (found := lowest_estimate(family, problem, device)))
    return next(chain(stored, defaults), chosen)


def runs_of(suite: Suite, case: Case, pickers: dict[str, Picker], variants: int) -> list[KernelRun]:
    """A backend that has no kernel for the case has no run."""
    if (problem := suite.problem(case, next(iter(pickers.values())))) is None:
        return [KernelRun(case, backend, None) for backend in pickers]
    runs, launched = [], suite.layer(problem).problem
    query = replace(problem, structure=None)  # analyses stay in the process that made them
    for backend, picker in pickers.items():
        device = picker._builder().machine.devices[backend]
        families = _families(suite, launched, backend)
        if not (spaces := [(family, points) for family in families if (points := family.points(launched, device))]):
            continue
        choice = picker.choose(problem.op, problem.shape_text)
        picked = choice._pick.family.pick(launched, device, choice._pick.config) or default_pick(launched, device)
        picked = named_pick(suite, launched, device, picker, picked)
        for number, pick in enumerate(dict.fromkeys([picked, *_variants(spaces, case["variant"], variants)])):
            shown: Any = {"family": pick.family.name, "config": pick.family.shown(pick.config)}
            runs.append(
                KernelRun(case, backend, replace(choice, **shown, _pick=pick, _problem=query, _last=[]), number)
            )
    return runs
