"""The kernels that a case is run on: the picker's choice, and others that a tune might put in its place."""

import zlib
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from autotune.backends.device import Device
from autotune.families import Pick, default_pick, families_for
from autotune.ops import Problem
from autotune.runtime.choice import Choice
from autotune.runtime.picker import Picker
from autotune.verification.suite import Case, Suite


@dataclass(frozen=True)
class Run:
    case: Case
    backend: str
    choice: Choice | None
    """None where there is nothing to compute."""
    variant: int = 0
    """0 for the picker's own choice."""


@lru_cache(maxsize=256)
def drawn_pick(problem: Problem, device: Device, variant: int, step: int) -> Pick | None:
    """The families take turns. A variant prefers the same values in every problem, so problems share their kernels."""
    families = [family for family in families_for(problem, device.backend) if not family.on_request]
    spaces = [(family, points) for family in families if (points := family.points(problem, device))]
    if not spaces:
        return None
    (family, points), scores = spaces[(variant + step) % len(spaces)], 0.0
    for index, (name, values) in enumerate(zip(points.names, points.values, strict=True)):
        seeds = ([variant, step, zlib.crc32(f"{name}={value}".encode())] for value in values)
        scores += np.array([np.random.default_rng(seed).random() for seed in seeds])[points.codes[:, index]]
    return Pick.of(family, points.config(int(np.argmin(scores))))


def runs_of(suite: Suite, case: Case, pickers: dict[str, Picker], variants: int) -> list[Run]:
    """A backend that has no kernel for the case has no run."""
    if (problem := suite.problem(case, next(iter(pickers.values())))) is None:
        return [Run(case, backend, None) for backend in pickers]
    runs, launched = [], suite.launched(problem)
    query = replace(problem, structure=None)  # analyses stay in the process that made them
    for backend, picker in pickers.items():
        device = picker._builder().machine.devices[backend]
        if not any(family.points(launched, device) for family in families_for(launched, backend)):
            continue
        choice = picker.choose(problem.op, problem.shape_text)
        picks = [choice._pick.family.pick(launched, device, choice.config) or default_pick(launched, device)]
        others = (drawn_pick(replace(launched, structure=None), device, case["variant"], n) for n in range(variants))
        for number, pick in enumerate(dict.fromkeys(filter(None, [*picks, *others]))):
            own = replace(choice, family=pick.family.name, config=pick.config, _pick=pick, _problem=query, _last=[])
            runs.append(Run(case, backend, own, number))
    return runs
