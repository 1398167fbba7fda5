"""What the cache remembers of tuning a model on a machine, and so what is left to do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from autotune.backends.device import digest
from autotune.backends.machine import Machine
from autotune.cache import Job, ModelKey
from autotune.cache.records import now
from autotune.families import Family, all_families
from autotune.families.space import Space
from autotune.planning.planner import Model, stored_plan
from autotune.plugins import load_plugins
from autotune.selection.lookup import Knowledge
from autotune.tuning.report import Report

NOTHING_TO_DO = "nothing to do: this is already tuned; give a larger --budget to go on, or --retune to search again"
REPAIRING = "the driver, the compiler or a kernel has changed, so the stored best few are timed again"
_REMEMBERED = (
    "devices",
    "problems",
    "latency_ms",
    "max_error",
    "operators",
    "precision",
    "kept_in_fp32",
    "fallback",
    "families",
)


@dataclass(frozen=True)
class JobStatus:
    key: ModelKey
    budget: float
    earlier: Job
    job: Job
    """What this run goes on from: the earlier job, or a new one."""
    is_done: bool
    repair: bool
    """It was finished, and the driver, the compiler or a kernel has changed since."""

    @staticmethod
    def of(
        model: Model,
        machine: Machine,
        placement: str,
        knowledge: Knowledge,
        *,
        budget: float,
        spaces: Mapping[str, Space],
        limits: object,
        interval_ms: float,
        retune: bool,
    ) -> "JobStatus":
        added = _added(model, machine)
        searched = {family.key: family for family in added if not family.on_request or family.key in spaces}
        # A user who edits a kernel, or adds one, wants it searched and not just timed again.
        spaces = {**{key: family.space for key, family in searched.items()}, **spaces}
        limits = (limits, [family.code_digest for family in searched.values()]) if searched else limits
        key, request = model.key(machine, placement), _request(model, machine, knowledge, spaces, limits)
        new = Job(model.graph.name, sources=_sources(machine, added), request=request, interval_ms=interval_ms)
        earlier = knowledge.contents.jobs.get(key, new) if not retune else new
        finished = (earlier.finished_budget or 0) >= budget and earlier.request == new.request
        job = earlier if (earlier.sources, earlier.request) == (new.sources, new.request) else new
        is_done = finished and job is earlier and bool(stored_plan(model, machine, placement, knowledge))
        return JobStatus(key, budget, earlier, job, is_done, finished and job is new)

    @property
    def seconds_left(self) -> float:
        return self.budget - self.job.spent_seconds

    def stored_report(self, **fields: Any) -> Report:
        return Report(**{**self.job.report, **fields}, interval_ms=self.job.interval_ms)

    def finished(self, report: Report, history: list[list[Any]], seconds: float) -> Job:
        """After a run that took so many seconds. A repair leaves the account of the search as it was."""
        kept = {name: getattr(report, name) for name in _REMEMBERED}
        if self.repair:
            earlier = self.earlier
            spent, budget, history = earlier.spent_seconds, earlier.finished_budget, earlier.history
        else:
            spent, budget = min(self.job.spent_seconds + seconds, self.budget), self.budget
        return replace(self.job, spent_seconds=spent, finished_budget=budget, history=history, report=kept, date=now())


def _added(model: Model, machine: Machine) -> list[Family[Any]]:
    """Only those that could run one of its layers, so that the others leave a finished tune finished."""
    load_plugins()
    added = [
        family for _, family in sorted(all_families().items()) if family.added and family.backend in machine.devices
    ]
    problems = [*model.network().distinct, *model.layer_by_layer.distinct] if added else []
    return [family for family in added if any(map(family.applies, problems))]


def _sources(machine: Machine, added: Sequence[Family[Any]]) -> str:
    families = [family for family in all_families().values() if family.backend in machine.devices and not family.added]
    return digest([family.source_digest(machine.devices[family.backend]) for family in (*families, *added)])


def _request(model: Model, machine: Machine, knowledge: Knowledge, spaces: Mapping[str, Space], limits: object) -> str:
    """Changes with anything of the user's that makes a finished search worth repeating."""
    problems = model.layer_by_layer.distinct if knowledge.contents.pins else ()
    pins = (knowledge.pinned(problem, device) for problem in problems for device in machine.devices.values())
    lists = [(key, s.parameters, [c.text for c in s.constraints]) for key, s in sorted(spaces.items())]
    return digest(lists, limits, [known.pick for known in pins if known])
