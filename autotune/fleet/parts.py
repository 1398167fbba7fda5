"""Shares a model's baseline and its refining among equal devices.

Times are comparable only within an interleaved round on one device. So a part holds whole comparisons: all the rivals
for a problem, both forms of a model, or whole rounds of its swaps. What it has compiled goes on to the model's later
orders. Kernels that a driver builds are left to the model's own worker, which would have to build them again.
"""

import statistics
from collections.abc import Mapping
from dataclasses import replace

from autotune.backends.device import CPU
from autotune.cache.binaries import Binary
from autotune.fleet.orders import BaselineDone, Done, LayersDone
from autotune.fleet.work import Goal, Part, ProblemSearch, Stage
from autotune.graph.rewrites import OPTIONAL
from autotune.tuning.stages.context import Delegated
from autotune.tuning.stages.swaps import STEPS
from autotune.tuning.task import Share

PART_SECONDS = 2.0  # a shorter one would not repay its order
REFINE_RUNS = 300  # of a model in its last order, roughly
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
    is_settled = goal.stage is Stage.REFINE and goal.is_ready and not goal.unsettled
    if is_settled and not any(part.swaps for part in goal.parts):
        goal.parts += _swap_parts(goal, machines)


def swap_count(baseline: BaselineDone, machines: float) -> int:
    """Of parts: so few that each spends as long on swaps as on starting."""
    return int(min(machines, STEPS, baseline.swap_seconds / max(baseline.start_seconds, PART_SECONDS)))


def swap_seconds(baseline: BaselineDone, count: int) -> float:
    """Of one of so many parts."""
    return baseline.start_seconds + baseline.swap_seconds / count


def _swap_parts(goal: Goal, machines: float) -> list[Part]:
    if not (goal.baseline and goal.is_light) or (count := swap_count(goal.baseline, machines)) < 2:
        return []
    seconds = swap_seconds(goal.baseline, count)
    return [Part(goal, Stage.REFINE, seconds, swaps=Share(number, count)) for number in range(count)]


def _serving(goal: Goal) -> list[Part]:
    """Its own parts, and other models' that have its problems. Another kind may have other instructions."""
    found = dict.fromkeys([*goal.parts, *(search.part for search in goal.searches if search.part)])
    return [part for part in found if part.goal.kind == goal.kind]


def _layer_seconds(goal: Goal, stage: Stage) -> dict[ProblemSearch, float]:
    on_cpu = [search for search in goal.unsettled if search.order.backend == CPU and not search.is_taken]
    if stage is Stage.BASELINE:
        return {search: search.kernel_seconds for search in on_cpu if not search.timed_for}
    playoff = goal.baseline.playoff_seconds / max(len(goal.searches), 1) if goal.baseline else 0
    return {search: playoff + (search.retime_seconds if search.slices else 0) for search in on_cpu}


def _count(seconds: Mapping[ProblemSearch, float], machines: float) -> int:
    return int(min(machines, len(seconds), sum(seconds.values()) / PART_SECONDS))


def _deal(goal: Goal, seconds: Mapping[ProblemSearch, float], machines: int) -> None:
    if (count := _count(seconds, machines)) < 2:  # those that time swaps have to agree on the winners
        count = 1 if seconds and goal.stage is Stage.REFINE and _swap_parts(goal, machines) else 0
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
    saved = sum(seconds.values()) * (1 - 1 / max(_count(seconds, machines), 1))
    if goal.baseline and goal.swaps is None and (swaps := _swap_parts(goal, machines)):
        saved += goal.baseline.swap_seconds - swaps[0].seconds
    return goal.refine_seconds - saved


def tail_seconds(goal: Goal, machines: float) -> float:
    """From the end of its search to its plan: what that is likely to take, where `refine_span` is what it may."""
    last = REFINE_RUNS * goal.run_seconds
    if not goal.baseline:
        return 2 * last
    swaps = _swap_parts(goal, machines) if machines >= SPARE else []
    return goal.baseline.start_seconds + last + (swaps[0].seconds if swaps else goal.baseline.swap_seconds)


def take(part: Part, answer: Done, host: str) -> None:
    part.is_over, part.answer, part.host = True, answer, host
    if isinstance(answer, LayersDone):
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
        settled = {search.order.key for search in goal.searches if search.timed_for is Stage.REFINE}
        return Delegated(settled, swaps=goal.swaps)
    if not _serving(goal):
        return Delegated()
    timed = {search.order.key for search in goal.searches if search.timed_for and search.order.backend == CPU}
    if isinstance(work, Part):
        return Delegated(timed, set(OPTIONAL) - {work.fusion})
    gaining = _gaining(goal)
    raced = {part.fusion for part in goal.parts if part.baseline and part not in gaining[1:]}
    return Delegated(timed, raced, next((part.baseline.form.fusions for part in gaining if part.baseline), None))


def binaries(goal: Goal, *stages: Stage) -> list[Binary]:
    answers = [goal.baseline, *(part.answer for part in _serving(goal) if part.stage in stages)]
    return list(dict.fromkeys(binary for answer in answers if answer for binary in answer.binaries))


def with_their_costs(goal: Goal, baseline: BaselineDone) -> BaselineDone:
    """A worker that was spared the defaults cannot tell what a candidate costs."""
    answers = (part.answer for part in _serving(goal))
    if not (seconds := [answer.kernel_seconds for answer in answers if isinstance(answer, LayersDone)]):
        return baseline
    return replace(baseline, kernel_seconds={**baseline.kernel_seconds, CPU: statistics.mean(seconds)})
