"""How far a cache has tuned each layer of a model on a machine, what it lacks, and why."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from autotune.backends.device import Device
from autotune.cache import Job
from autotune.cache.misses import MissLog
from autotune.errors import counted
from autotune.ops import Problem
from autotune.paths import PathLike, absolute
from autotune.planning.inherited import with_inherited
from autotune.planning.model import Model
from autotune.planning.plan import Planned
from autotune.selection.lookup import Knowledge, key_of, work

SEARCHED, PINNED, TIMED_DEFAULT, UNMEASURED, FALLBACK = "searched", "pinned", "timed_default", "unmeasured", "fallback"
STATES = {
    SEARCHED: "searched",
    PINNED: "pinned",
    TIMED_DEFAULT: "with only a timed default",
    UNMEASURED: "with no current measurement",
    FALLBACK: "in another framework",
}
BUSY = "was tuned on a busy machine, so its kernels were chosen by disturbed times; tune again when that is idle"

Coverage = dict[str, dict[str, Any]]
"""For each of the states, its `layers` and their `share` of the time, which is None where nothing tells it."""


def state_of(problem: Problem, device: Device, knowledge: Knowledge, origin: str) -> str:
    if problem.falls_back:
        return FALLBACK
    if origin != "exact":
        return UNMEASURED
    if knowledge.pinned(problem, device):
        return PINNED
    return SEARCHED if knowledge.was_searched(key_of(problem, device)) else TIMED_DEFAULT


def states_of(planned: Planned, knowledge: Knowledge) -> list[str]:
    known, devices, decisions = cache(state_of), planned.machine.devices, planned.decisions
    layers = zip(planned.network.layers, decisions.picks, decisions.reasons, strict=True)
    return [known(layer.problem, devices[pick.backend], knowledge, origin) for layer, pick, origin in layers]


def coverage_of(model: Model, planned: Planned, knowledge: Knowledge) -> Coverage:
    """With the times that the cache holds."""
    problems = [layer.problem for layer in planned.network.layers]
    devices = [planned.machine.devices[pick.backend] for pick in planned.decisions.picks]
    times = stored_times(problems, devices, knowledge, _latest_job(model, planned, knowledge))
    return tally(model, states_of(planned, knowledge), times)


def useful_budget(model: Model, planned: Planned, knowledge: Knowledge) -> float | None:
    """What the last tune advised, if its budget cut the search short."""
    job = _latest_job(model, planned, knowledge)
    return job.report.get("useful_budget") if job else None


def was_busy(model: Model, planned: Planned, knowledge: Knowledge) -> bool:
    """Whether it has only been tuned beside other programs."""
    job = _latest_job(model, planned, knowledge)
    return bool(job and job.report.get("busy"))


def shortfall(model: Model, planned: Planned, knowledge: Knowledge) -> str:
    """What someone who ships this plan should know, as the rest of a sentence about it. Nothing if it is tuned."""
    coverage = coverage_of(model, planned, knowledge)
    if was_busy(model, planned, knowledge):
        return BUSY
    if not any(row["layers"] for state, row in coverage.items() if state not in (SEARCHED, PINNED)):
        return ""
    advice = f"; {budget_advice(useful_budget(model, planned, knowledge))}" * bool(coverage[TIMED_DEFAULT]["layers"])
    return f"has {in_words(coverage)}{advice}"


def _latest_job(model: Model, planned: Planned, knowledge: Knowledge) -> Job | None:
    """Of this model on the plan's devices, or else on its CPU."""
    jobs, own = with_inherited(knowledge.contents, model).jobs, model.key(planned.machine, "auto")
    keys = [key for key in jobs if key.model == own.model and key.devices[0] == own.devices[0] and key in jobs]
    ranked = sorted(keys, key=lambda key: (key.threads == own.threads, key.machine == own.machine, jobs[key].date))
    return jobs[ranked[-1]] if ranked else None


def stored_times(
    problems: Sequence[Problem], devices: Sequence[Device], knowledge: Knowledge, job: Job | None
) -> list[float] | None:
    """Each layer's time in any unit. One with no record counts by its work. Those of another framework were timed
    inside the model by its tune, and without that there are no times."""

    @cache
    def recorded(problem: Problem, device: Device) -> float | None:
        return next((known.time_ms for known in knowledge.stored(problem, device)), None)

    held = list(zip(problems, map(recorded, problems, devices), strict=True))
    rate = sum(ms for _, ms in held if ms) / (sum(work(problem) for problem, ms in held if ms) or 1) or 1
    times = [0 if problem.falls_back else ms or rate * work(problem) for problem, ms in held]
    if not (others := sum(problem.falls_back for problem in problems)):
        return times
    if not (rows := job.report.get("fallback") if job else None):
        return None
    theirs, total = min(sum(row["share"] for row in rows), 1), sum(times) or 1
    return [
        theirs / others if p.falls_back else (1 - theirs) * ms / total for p, ms in zip(problems, times, strict=True)
    ]


def tally(model: Model, states: Sequence[str], times: Sequence[float] | None) -> Coverage:
    """A head that runs after the plan counts as a layer in another framework, which nothing has timed."""
    counts, total = Counter([*states, *[FALLBACK] * bool(model.graph.head)]), sum(times or ())

    def share(state: str) -> float | None:
        if counts[state] in (0, counts.total()):
            return float(bool(counts[state]))
        if not times or not total or (state == FALLBACK and model.graph.head):
            return None
        return sum(time for own, time in zip(states, times, strict=True) if own == state) / total

    return {state: {"layers": counts[state], "share": share(state)} for state in STATES}


def share_text(share: float | None) -> str:
    """Never rounded to all or nothing."""
    if share is None:
        return ""
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 - 1e-9 else f"{share:.0%}"


def in_words(coverage: Coverage) -> str:
    """As in `3 layers searched (96% of the time), 1 in another framework (4%)`."""
    parts: list[str] = []
    for state, row in ((state, row) for state, row in coverage.items() if row["layers"]):
        count, share = row["layers"] if parts else counted(row["layers"], "layer"), share_text(row["share"])
        parts.append(f"{count} {STATES[state]}" + f" ({share}{' of the time' * (not parts)})" * bool(share))
    return ", ".join(parts) or "no layers"


def budget_advice(seconds: float | None) -> str:
    return f"a useful tune takes about --budget {seconds:.0f}s" if seconds else "a larger --budget goes on"


@dataclass(frozen=True)
class Gap:
    problem: str
    backend: str
    layers: int
    origin: str
    reason: str


def gaps(planned: Planned, knowledge: Knowledge) -> list[Gap]:
    """The problems whose layers run anything but a measured, current winner."""
    found, decisions = [], planned.decisions
    for problem, layers in planned.network.distinct.items():
        missed = [index for index in layers if decisions.reasons[index] != "exact"]
        if missed and not problem.falls_back:
            device = planned.machine.devices[decisions.picks[missed[0]].backend]
            reason = knowledge.miss_reason(problem, device, knowledge.best(problem, device))
            origin = decisions.reasons[missed[0]]
            found.append(Gap(problem.text, device.backend, len(missed), origin, reason or "the plan is out of date"))
    return found


def miss_log(given: PathLike | None) -> MissLog | None:
    """The file that is given, else the one that AUTOTUNE_MISSES names."""
    path = given or os.environ.get("AUTOTUNE_MISSES")
    return MissLog(absolute(path)) if path else None


def log_misses(planned: Planned, knowledge: Knowledge, path: PathLike | None) -> None:
    if log := miss_log(path):
        for gap in gaps(planned, knowledge):
            log.add(gap.problem, gap.reason)
