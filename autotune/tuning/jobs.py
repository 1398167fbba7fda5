"""What the cache remembers of tuning a model on a machine, and so what is left to do."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from uuid import uuid4

from autotune.backends.device import digest
from autotune.backends.machine import Machine
from autotune.cache import Contents, Job, ModelKey
from autotune.cache.records import now
from autotune.families import Family, all_families
from autotune.families.space import Space
from autotune.planning.coverage import coverage_of
from autotune.planning.model import Model
from autotune.planning.planner import decide, stored_plan
from autotune.plugins import load_plugins
from autotune.selection.lookup import Knowledge
from autotune.tuning.report import Progress, Report
from autotune.tuning.settings import Settings

NOTHING_TO_DO = (
    "nothing to do: a tune with this budget has finished; give a larger --budget to go on, or --retune to search again"
)
REPAIRING = "the driver, the compiler or a kernel has changed, so the stored best few are timed again"
CONVERGED = "stopped before the budget: more trials are expected to gain nothing measurable"
MOST_POINTS = 64  # of a job's history
_REMEMBERED = "devices problems latency_ms max_error rounding_error operators precision kept_in_fp32 fallback families"
_TIMES = "latency_ms operators fallback families plans_tried"
_WHERE_SET = "useful_budget"
_OF_NARROW_PLANS = "tolerance loss formats kept_wide plans_tried"


@dataclass
class JobStatus:
    key: ModelKey
    budget: float
    earlier: Job
    job: Job
    """What this run goes on from: the earlier job, or a new one."""
    is_done: bool
    repair: bool
    """It was finished, and the driver, the compiler or a kernel has changed since."""
    history: list[list[Any]]
    """How far the search had come at each moment, for `autotune explain`: seconds, trials, and `shares_of_defaults`."""

    @staticmethod
    def of(model: Model, machine: Machine, settings: Settings, knowledge: Knowledge, values: str) -> "JobStatus":
        """`values` is a digest of the weights and samples where they matter: in narrow numbers, others lose more."""
        placement, spaces, interval_ms = settings.placement, settings.spaces, settings.interval_ms
        limits: object = (settings.max_memory, (settings.tolerance, values) if values else None, interval_ms)
        limits = (limits, uuid4().hex) if settings.metric else limits  # nothing shows that a function is the same
        added = _added(model, machine)
        searched = {family.key: family for family in added if not family.on_request or family.key in spaces}
        # A user who edits a kernel, or adds one, wants it searched and not just timed again.
        spaces = {**{key: family.space for key, family in searched.items()}, **spaces}
        limits = (limits, [family.code_digest for family in searched.values()]) if searched else limits
        key, request = model.key(machine, placement), _request(model, machine, knowledge, spaces, limits)
        new = Job(model.graph.name, sources=_sources(machine, added), request=request, interval_ms=interval_ms)
        held = knowledge.contents.jobs.get(key, new)
        earlier = new if settings.retune else held
        finished = (earlier.finished_budget or 0) >= settings.budget and earlier.request == new.request
        job = earlier if (earlier.sources, earlier.request) == (new.sources, new.request) else new
        is_done = finished and job is earlier and bool(stored_plan(model, machine, placement, knowledge))
        return JobStatus(key, settings.budget, held, job, is_done, finished and job is new, job.history)

    @property
    def seconds_left(self) -> float:
        return self.budget - self.job.spent_seconds

    def announce(self, progress: Progress) -> None:
        if self.repair:
            progress.note(REPAIRING)
        elif self.job.report.get("unfinished"):
            progress.note("going on with the layers that an earlier tune had no time for")
        elif self.job.spent_seconds:
            progress.note(f"going on from {self.job.spent_seconds:.0f} s of earlier tuning")

    def stored_report(self, **fields: Any) -> Report:
        return Report(**{**self.job.report, **fields}, interval_ms=self.job.interval_ms)

    def unfinished(self, seconds: float, trials: int, shares: Mapping[str, float]) -> Job:
        """After so many seconds and trials of this run."""
        spent, history = min(self.job.spent_seconds + seconds, self.budget), self.history
        point = [round(spent, 1), trials + (self.job.history[-1][1] if self.job.history else 0), shares]
        if shares and not (history and history[-1][1:] == point[1:]):
            self.history = [*(history if len(history) < MOST_POINTS else history[::2]), point]
        return replace(self.job, spent_seconds=spent, finished_budget=None, history=self.history, date=now())

    def finished(self, report: Report, seconds: float) -> Job:
        """A repair leaves the account of the search as it was."""
        names = _REMEMBERED.split() + _OF_NARROW_PLANS.split() * (report.precision != "fp32")
        names += [name for name in _WHERE_SET.split() if getattr(report, name)]
        job = replace(self.unfinished(seconds, 0, {}), report={name: getattr(report, name) for name in names})
        if report.busy:
            return self._disturbed(job)
        if not self.repair:
            return replace(job, finished_budget=self.budget)
        old = self.earlier
        job.report.update({name: old.report[name] for name in _WHERE_SET.split() if name in old.report})
        return replace(job, spent_seconds=old.spent_seconds, finished_budget=old.finished_budget, history=old.history)

    def stopped(self, report: Report) -> Job:
        """Before the baseline was done. That work is kept, and does not count against the next run's budget."""
        useful = max(report.useful_budget or 0, self.job.report.get("useful_budget") or 0)
        account = self.job.report | {"unfinished": report.unfinished, "useful_budget": useful}
        return replace(self.job, finished_budget=None, report=account, date=now())

    def _disturbed(self, job: Job) -> Job:
        """An idle machine's account stands. Else it stays unfinished, and without its times."""
        if self.earlier.report.get("latency_ms") and self.earlier.request == job.request:
            return self.earlier
        timeless = {name: type(job.report[name])() for name in _TIMES.split() if name in job.report}
        return replace(job, report=job.report | timeless | {"busy": True}, history=self.job.history)


def with_coverage(report: Report, model: Model, machine: Machine, settings: Settings, contents: Contents) -> Report:
    """By the cache as the tune leaves it, which is what `cache check` will judge."""
    knowledge = Knowledge(contents, settings.shipped)
    return replace(
        report, coverage=coverage_of(model, decide(model, machine, settings.placement, knowledge), knowledge)
    )


def stored_tolerance(contents: Contents, key: ModelKey) -> float | None:
    """The relative error that a tune was held to. None where it had a metric of the user's."""
    report = job.report if (job := contents.jobs.get(key)) else {}
    return report.get("tolerance") if report.get("loss") == report.get("max_error") else None


def shares_of_defaults(problems: Iterable[tuple[str, float, float]]) -> dict[str, float]:
    """The best kernels' time over the defaults', on each backend where all have been timed. A problem is its backend,
    the seconds of all its layers, and its speed-up."""
    best, defaults = defaultdict[str, float](float), defaultdict[str, float](float)
    for backend, seconds, speed_up in problems:
        best[backend] += seconds
        defaults[backend] += seconds * speed_up
    return {backend: round(best[backend] / total, 4) for backend, total in defaults.items() if 0 < total < math.inf}


def _added(model: Model, machine: Machine) -> list[Family[Any]]:
    """Only those that could run one of its layers, so that the others leave a finished tune finished."""
    load_plugins()
    added = [
        family for _, family in sorted(all_families().items()) if family.added and family.backend in machine.devices
    ]
    problems = [*model.network().distinct, *model.layer_by_layer.distinct] if added else []
    return [family for family in added if any(map(family.runs, problems))]


def _sources(machine: Machine, added: Sequence[Family[Any]]) -> str:
    families = [family for family in all_families().values() if family.backend in machine.devices and not family.added]
    return digest([family.source_digest(machine.devices[family.backend]) for family in (*families, *added)])


def _request(model: Model, machine: Machine, knowledge: Knowledge, spaces: Mapping[str, Space], limits: object) -> str:
    """Changes with anything of the user's that makes a finished search worth repeating."""
    problems = model.layer_by_layer.distinct if knowledge.contents.pins else ()
    pins = (knowledge.pinned(problem, device) for problem in problems for device in machine.devices.values())
    lists = [(key, s.parameters, [c.text for c in s.constraints]) for key, s in sorted(spaces.items())]
    return digest(lists, limits, [known.pick for known in pins if known])
