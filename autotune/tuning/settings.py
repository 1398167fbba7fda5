"""What the user asks of every model and device of a tune, on one machine or in a fleet."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from autotune.backends.machine import Machine
from autotune.errors import InputError, unknown_name
from autotune.families import all_families
from autotune.families.space import Space
from autotune.families.space_files import read_overrides
from autotune.ops.formats import check_precision
from autotune.paths import PathLike
from autotune.planning.footprint import parse_size
from autotune.planning.model import Model
from autotune.tuning.budget import parse_budget
from autotune.tuning.measure.pacing import parse_interval
from autotune.tuning.samples import Metric

SAMPLERS = ("model", "tpe", "random")


@dataclass(frozen=True, kw_only=True)
class Settings:
    budget: float
    shares: int = 1
    """That is one of so many equal shares of the user's, which advice on a budget has to be for."""
    placement: str = "auto"
    threads: int | None = None
    precision: str = "fp32"
    tolerance: float | None = None
    """For any other precision than fp32."""
    metric: Metric | None = None
    max_memory: int | None = None
    interval_ms: float = 0
    spaces: Mapping[str, Space] = field(default_factory=dict)
    spaces_file: str = ""
    sampler: str = "model"
    seed: int = 0
    storage: str | None = None
    shipped: bool = True
    retune: bool = False
    """Earlier trials are ignored; the stored winners still compete."""

    def backends(self, machine: Machine) -> list[str]:
        return [backend for backend in machine.devices if self.placement in ("auto", backend)]

    def check_spaces(self, model: Model, machine: Machine) -> None:
        """Refuse at once a user's space that cannot be enumerated, or that is empty for every layer."""
        problems = model.network().distinct
        for key, space in self.spaces.items():
            family = all_families()[key]
            device, served = machine.devices.get(family.backend), list(filter(family.runs, problems))
            if device and served and not sum(len(family.points(problem, device, space)) for problem in served):
                empty = f"{self.spaces_file} leaves {key} no valid configuration for any layer"
                raise InputError(f"{empty}; loosen its constraints")


def checked_settings(
    budget: float | str,
    *,
    max_memory: int | str | None = None,
    interval: float | str | None = None,
    spaces: PathLike | None = None,
    with_scipy: bool = False,
    **as_given: Any,
) -> Settings:
    """From the keywords of `autotune.tune`. Those that need no parsing are fields of `Settings`."""
    settings = Settings(budget=parse_budget(budget), **as_given)
    if settings.sampler not in SAMPLERS:
        raise unknown_name("sampler", settings.sampler, SAMPLERS)
    check_precision(settings.precision)
    overrides = read_overrides(spaces, {key: f.space for key, f in all_families().items()}) if spaces else {}
    if with_scipy:
        overrides.setdefault("cpu/scipy", all_families()["cpu/scipy"].space)
    return replace(
        settings,
        max_memory=None if max_memory is None else parse_size(max_memory),
        interval_ms=1e3 * parse_interval(interval),
        spaces=overrides,
        spaces_file=str(spaces),
        seed=settings.seed + settings.retune * int(time.time()),
    )
