"""What a cache lacks of a model on a machine, and why."""

import os
from dataclasses import dataclass

from autotune.cache.misses import MissLog
from autotune.paths import PathLike, absolute
from autotune.planning.plan import Planned
from autotune.selection.lookup import Knowledge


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
