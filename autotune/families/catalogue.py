"""Finds the families by scanning, so that a new one needs no registration."""

import importlib
import pkgutil
from functools import cache, lru_cache
from typing import Any

from autotune.backends.device import CPU, OPENCL, TORCH, Device
from autotune.errors import InputError
from autotune.families.fallback import FALLBACK
from autotune.families.family import Family, Pick
from autotune.ops import Problem


@cache
def all_families() -> dict[str, Family[Any]]:
    """By key, such as `cpu/pointwise`. Each module of a backend's folder defines one subclass of Family."""
    found = {}
    for backend in (CPU, OPENCL, TORCH):
        package = importlib.import_module(f"autotune.families.{backend}")
        for entry in pkgutil.iter_modules(package.__path__):
            module = importlib.import_module(f"{package.__name__}.{entry.name}")
            for value in vars(module).values():
                if isinstance(value, type) and issubclass(value, Family) and value.__module__ == module.__name__:
                    found[f"{backend}/{entry.name}"] = value(backend, entry.name)
    return found


def families_for(problem: Problem, backend: str) -> list[Family[Any]]:
    return [family for family in all_families().values() if family.backend == backend and family.applies(problem)]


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
    if not best:
        raise InputError(f"no {device.backend} kernel runs {problem}; use another device")
    return min(best, key=lambda entry: entry[0])[1]
