"""Shares a model's baseline and its refining among equal devices.

Times are comparable only within an interleaved round on one device. So a part holds whole comparisons: all the rivals
for a problem, or both forms of a model. What it has compiled goes on to the model's later orders. Kernels that a
driver builds are left to the model's own worker, which would have to build them again.
"""

import statistics
from collections.abc import Mapping
from dataclasses import replace

from autotune.backends.device import CPU
from autotune.cache.binaries import Binary
from autotune.fleet.orders import Answer, BaselineDone, LayersDone
from autotune.fleet.work import Goal, Part, ProblemSearch, Stage
from autotune.graph.rewrites import OPTIONAL
from autotune.tuning.stages.context import Delegated

PART_SECONDS = 2.0  # a shorter one would not repay its order
SPARE = 2  # machines for each model, from which one is shared: every part repeats some of the work


def offer(goal: Goal, machines: int, models: int) -> None:
    """Gives a goal that is due its next parts, if any. Its kind has so many machines, and unfinished models."""
    if machines < SPARE * models:
        return
    if goal.stage not in goal.offered:
        goal.offered.add(goal.stage)
        _deal(goal, {s: cost for s, cost in _layer_seconds(goal, goal.stage).items() if not s.is_in_part}, machines)
    if goal.is_ready and goal.stage is Stage.BASELINE and _serving(goal) and len(goal.unraced) > 1:
        goal.parts += [Part(goal, goal.stage, goal.serial_seconds, fusion=kind) for kind in goal.unraced]
        goal.unraced = []


def _serving(goal: Goal) -> list[Part]:
    """Its own parts, and other models' that have its problems. Another kind may have other instructions."""
    found = dict.fromkeys([*goal.parts, *(search.part for search in goal.searches if search.part)])
    return [part for part in found if part.goal.kind == goal.kind]


def _layer_seconds(goal: Goal, stage: Stage) -> dict[ProblemSearch, float]:
    on_cpu = [search for search in goal.unsettled if search.order.backend == CPU and not search.worker]
    if stage is Stage.BASELINE:
        return {search: search.kernel_seconds for search in on_cpu if not search.timed_for}
    playoff = goal.baseline.playoff_seconds / max(len(goal.searches), 1) if goal.baseline else 0
    return {search: playoff + (search.retime_seconds if search.slices else 0) for search in on_cpu}


def _count(seconds: Mapping[ProblemSearch, float], machines: float) -> int:
    return int(min(machines, len(seconds), sum(seconds.values()) / PART_SECONDS))


def _deal(goal: Goal, seconds: Mapping[ProblemSearch, float], machines: int) -> None:
    if (count := _count(seconds, machines)) < 2:
        return
    ranked = sorted(seconds, key=lambda search: -search.state.seconds)
    for searches in (ranked[first::count] for first in range(count)):
        goal.parts.append(part := Part(goal, goal.stage, sum(map(seconds.__getitem__, searches)), searches))
        for search in searches:
            search.part = part


def refine_span(goal: Goal, machines: float) -> float:
    """How long refining would take, with so many machines for its parts."""
    if machines < SPARE:
        return goal.refine_seconds
    seconds = _layer_seconds(goal, Stage.REFINE)
    return goal.refine_seconds - sum(seconds.values()) * (1 - 1 / max(_count(seconds, machines), 1))


def take(part: Part, answer: Answer, host: str) -> None:
    part.is_over, part.host = True, host
    if isinstance(answer, BaselineDone):
        part.baseline = answer
    elif isinstance(answer, LayersDone):
        part.kernel_seconds, part.binaries = answer.kernel_seconds, answer.binaries
        for search in (search for search in part.searches if search.order.key in answer.states):
            search.timed_for = part.stage
            if part.stage is Stage.BASELINE and not (search.slices or search.deaths or search.failed_on):
                search.state, search.kernel_seconds = answer.states[search.order.key], answer.kernel_seconds


def _gaining(goal: Goal) -> list[Part]:
    return [part for part in goal.parts if part.baseline and part.baseline.form.fusions != goal.usual]


def deciding(goal: Goal) -> Part | None:
    """The part whose baseline stands for the goal's, once every kind of fusion is raced and at most one has gained."""
    races, gaining = [part for part in goal.parts if part.fusion], _gaining(goal)
    is_decided = goal.stage is Stage.BASELINE and all(part.baseline for part in races) and len(gaining) < 2
    return next(iter(gaining + races), None) if is_decided else None


def drop(goal: Goal) -> None:
    """Its own worker does what no other has begun."""
    goal.unraced = []
    for part in goal.parts:
        part.is_over |= not part.worker


def delegated(work: Goal | Part) -> Delegated:
    """Fusions that gained on different devices have not met, so all but one of them race again on top of that one."""
    goal = work.goal if isinstance(work, Part) else work
    if goal.stage is Stage.REFINE:
        return Delegated({search.order.key for search in goal.searches if search.timed_for is Stage.REFINE})
    if not _serving(goal):
        return Delegated()
    timed = {search.order.key for search in goal.searches if search.timed_for and search.order.backend == CPU}
    if isinstance(work, Part):
        return Delegated(timed, set(OPTIONAL) - {work.fusion})
    gaining = _gaining(goal)
    raced = {part.fusion for part in goal.parts if part.baseline and part not in gaining[1:]}
    return Delegated(timed, raced, next((part.baseline.form.fusions for part in gaining if part.baseline), None))


def binaries(goal: Goal, *stages: Stage) -> list[Binary]:
    return [binary for part in _serving(goal) if part.stage in stages for binary in part.binaries]


def with_their_costs(goal: Goal, baseline: BaselineDone) -> BaselineDone:
    """A worker that was spared the defaults cannot tell what a candidate costs."""
    if not (seconds := [part.kernel_seconds for part in _serving(goal) if part.kernel_seconds]):
        return baseline
    return replace(baseline, kernel_seconds={**baseline.kernel_seconds, CPU: statistics.mean(seconds)})
