"""What a fleet's tune found."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from autotune.backends.machine import Machine
from autotune.cache import Contents
from autotune.errors import CheckError, InputError
from autotune.families import Pick, find_family
from autotune.families.fallback import FALLBACK
from autotune.fleet.orders import Failed
from autotune.planning.model import Model
from autotune.planning.plan import Decisions, Planned
from autotune.tuning.report import Report
from autotune.tuning.series import combined


def describe(machine: Machine) -> str:
    cpu = f"{machine.cpu.name}, {machine.cpu.threads} thread{'s' * (machine.cpu.threads > 1)}"
    return f"{cpu} + {machine.beside.name}" if machine.beside else cpu


def just_stored(model: Model, machine: Machine, placement: str, contents: Contents) -> Planned | None:
    """The plan that a worker of this very release has stored. The planner would check each kernel's source for a
    change, which for every model and kind of a large fleet takes a good part of its tune."""
    if not (stored := contents.plans.get(model.key(machine, placement))):
        return None
    network = model.network(fusions := model.fusions_of(stored))
    if list(network.kernel_sites) != [layer.site for layer in stored.layers]:
        return None
    families = ((find_family(layer.family), layer.config) for layer in stored.layers)
    picks = tuple(Pick.of(family, config) if family else FALLBACK for family, config in families)
    cores = next(option for option in machine.core_sets() if option.cpu.core_set == stored.cores)
    return Planned(network, cores, Decisions(picks, ("exact",) * len(picks), fusions, stored.cores))


@dataclass(frozen=True)
class Result:
    device: str
    report: Report


@dataclass(frozen=True)
class WorkerTotals:
    """A worker's part."""

    name: str
    device: str
    orders: int
    trials: int
    busy_seconds: float


@dataclass(frozen=True)
class FleetOutcome:
    results: list[Result]
    """One for each model on each kind of machine."""
    unfinished: dict[str, Failed]
    workers: list[WorkerTotals]
    trials: int
    failed: int
    seconds: float
    phases: dict[str, float]
    """Summed over the workers."""
    notes: list[str]

    @property
    def total(self) -> Report:
        """As a tune on one machine reports, with the results' latencies summed."""
        reports = [result.report for result in self.results]
        total = combined(reports, ", ".join(dict.fromkeys(report.model for report in reports)))
        devices = {backend: name for report in reversed(reports) for backend, name in report.devices.items()}
        own = {name: getattr(self, name) for name in ("trials", "failed", "seconds", "phases", "notes")}
        return replace(total, devices=devices, **own)

    def document(self) -> dict[str, Any]:
        return {
            **asdict(self.total),
            "results": [{"device": result.device, **asdict(result.report)} for result in self.results],
            "workers": list(map(asdict, self.workers)),
            "unfinished": {name: why.message for name, why in self.unfinished.items()},
        }

    def check(self) -> None:
        """Raises the first reason for which a model has no plan."""
        for name, why in self.unfinished.items():
            others = f" and {len(self.unfinished) - 1} more" * (len(self.unfinished) > 1)
            raise (CheckError if why.is_check else InputError)(f"could not finish {name}{others}: {why.message}")
