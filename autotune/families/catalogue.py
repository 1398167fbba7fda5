"""Finds the families by scanning, so that a new one needs no registration."""

import importlib
import pkgutil
import re
from functools import cache, lru_cache
from typing import Any

from autotune.backends.backend import backend_named, backend_names
from autotune.backends.device import CPU, Device
from autotune.errors import InputError
from autotune.families.fallback import FALLBACK
from autotune.families.family import Family, Pick
from autotune.ops import Problem
from autotune.plugins import load_plugins


@cache
def all_families() -> dict[str, Family[Any]]:
    """By key. The public class `LayerNorm`, in any module of the folder `cpu`, is the family `cpu/layer_norm`."""
    found: dict[str, Family[Any]] = {}
    for backend in backend_names():
        package = importlib.import_module(backend_named(backend).families)
        families = []
        for entry in pkgutil.iter_modules(package.__path__):
            module = importlib.import_module(f"{package.__name__}.{entry.name}")
            for value in (value for name, value in vars(module).items() if not name.startswith("_")):
                if isinstance(value, type) and issubclass(value, Family) and value.__module__ == module.__name__:
                    families.append(value(backend, re.sub(r"\B(?=[A-Z])", "_", value.__name__).lower()))
        found |= {family.key: family for family in sorted(families, key=lambda family: family.name)}
    return found


def find_family(key: str) -> Family[Any] | None:
    """The family that a cache names, which may be a plug-in's."""
    if key not in all_families() and key != FALLBACK.family.key:
        load_plugins()
    return all_families().get(key)


def families_for(problem: Problem, backend: str, *, added: bool = False) -> list[Family[Any]]:
    """With `added`, also those that users have added to a built-in operator, which never run untuned."""
    if added := added or problem.operator.added:
        load_plugins()
    candidates = [f for f in list(all_families().values()) if f.backend == backend and (added or not f.added)]
    able = [family for family in candidates if family.runs(problem)]
    return [family for family in able if family.formats] or able


def runs_as_it_stands(problem: Problem) -> bool:
    """Else it becomes other layers, as a `dense` becomes a matmul."""
    return problem.operator.added or bool(families_for(problem, CPU))


def lowest_estimate(family: Family[Any], problem: Problem, device: Device) -> tuple[float, Pick] | None:
    if not (points := family.points(problem, device)):
        return None
    costs = family.estimate(problem, device, points.columns)
    return float(costs.min()), Pick.of(family, points.config(int(costs.argmin())))


@lru_cache(maxsize=4096)
def default_pick(problem: Problem, device: Device) -> Pick:
    """What runs untuned: the configuration with the lowest estimate, over all the families that apply."""
    if problem.falls_back:
        return FALLBACK
    best = [found for f in families_for(problem, device.backend) if (found := lowest_estimate(f, problem, device))]
    if not best and problem.operator.added and families_for(problem, device.backend):
        raise InputError(f"no configuration is valid for {problem} here; change the shape, or loosen the constraints")
    if not best:
        raise InputError(f"no {device.backend} kernel runs {problem}; use another device")
    return min(best, key=lambda entry: entry[0])[1]
