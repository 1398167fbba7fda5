"""The second stage: searches each problem's kernels, and then measures what a borrowed pick would have lost."""

import math
import random
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from autotune.cache import Contents
from autotune.cache.records import LossKey
from autotune.errors import CheckError
from autotune.families import Pick
from autotune.selection.lookup import Knowledge, adapt
from autotune.tuning.budget import Clock, OutOfTimeError
from autotune.tuning.jobs import CONVERGED
from autotune.tuning.scheduler import Scheduler
from autotune.tuning.stages.baseline import Baseline, measure_first_kernels
from autotune.tuning.stages.context import Context
from autotune.tuning.task import Task

STAGE = "searching"
LOSSES_SHARE = 0.04  # of the search's time
MOST_SAMPLES = 24

Answers = Sequence[tuple[Task, str, Pick]]
"""What the picker would answer for problems that were not tuned, each with its origin."""


def search(context: Context, baseline: Baseline) -> tuple[bool, Answers]:
    """Improves the tasks. Returns whether nothing was left to gain, and the answers that have been measured."""
    measurer, clock = context.measurer, context.measurer.clock

    def time_left() -> float:
        return clock.left - baseline.reserve.total

    checked, for_losses = measurer.trials, LOSSES_SHARE * max(time_left(), 0)
    scheduler = Scheduler(measurer, baseline.all_tasks, context.knowledge, context.settings, baseline.peak)
    save = partial(context.checkpoint, STAGE, baseline.all_tasks)
    if (converged := scheduler.run(lambda: time_left() - for_losses, save)) and baseline.all_tasks:
        context.progress.note(CONVERGED)
    answers: list[tuple[Task, str, Pick]] = []
    if measurer.trials == checked:
        return converged, answers
    for backend, tasks in baseline.tasks.items():
        searched = [task for task in tasks.values() if task.winner and task.is_open and len(task.costs) > 1]
        answers += [(task, "default", task.default) for task in searched]
        if not context.settings.spaces:  # a borrowed pick may lie outside them, and must not win
            count = math.ceil(for_losses / len(baseline.tasks) / baseline.kernel_seconds[backend])
            answers += (left_out := _left_out_answers(searched, context.knowledge, count))
            twins = dict.fromkeys((task, task.twin(pick)) for task, _, pick in left_out)
            with suppress(OutOfTimeError), measurer.within(time_left() + 0.03 * clock.allowed):
                measurer.measure([(task, pick) for task, pick in twins if pick not in task.costs])
    return converged, answers


def search_task(context: Context, task: Task, peak: float, clock: Clock, retimed: int = 1) -> float:
    """Goes on with one task for the time of `clock`. Returns the share of its time that more trials may save.
    Its best `retimed` records race first."""
    save = partial(context.checkpoint, STAGE, [task])
    measure_first_kernels(context, [task], save, retimed)
    if not task.winner:
        raise CheckError(f"no kernel works ({next(iter(task.failures.values()))})")
    # Its own records would be its nearest neighbours, and hide the others' hints.
    others = context.knowledge.contents.copy()
    others.records.pop(task.key, None)
    knowledge = Knowledge(others, context.settings.shipped)
    scheduler = Scheduler(context.measurer, [task], knowledge, context.settings, peak)
    clock.allowed = max(clock.allowed, clock.elapsed + clock.allowed / 2)  # whatever the start has cost
    return 0 if scheduler.run(lambda: clock.left, save) else max(scheduler.expected_gain(task), 0)


def stale_answers(context: Context, baseline: Baseline) -> Answers:
    best = ((task, context.knowledge.best(task.problem, task.device)) for task in baseline.all_tasks)
    return [(task, known.origin, known.pick) for task, known in best if known.origin == "stale"]


def _left_out_answers(tasks: Sequence[Task], knowledge: Knowledge, count: int) -> Answers:
    """For a random few of the tasks. Taking those whose answer happens to be measured would flatter the estimate."""
    winners = Contents()
    winners.records.update({task.key: task.records() for task in tasks})
    knowledge, answers = knowledge.under(winners), []
    for task in random.Random(0).sample(list(tasks), min(len(tasks), count, MOST_SAMPLES)):
        known = knowledge.borrowed(task.problem, task.device, leave_out=True)
        answers.append((task, known.origin, known.pick))
        elsewhere = [record for _, record in knowledge.neighbours(task.problem, task.device, "near-device")]
        if elsewhere and (pick := adapt(task.problem, task.device, elsewhere)):
            answers.append((task, "near-device", pick))
    return answers[:count]


def losses(answers: Answers) -> dict[LossKey, float]:
    found = {}
    for task, origin, pick in answers:
        cost = task.costs.get(pick) or task.costs.get(task.twin(pick), math.inf)
        if task.winner and cost < math.inf and task.doubted.isdisjoint((task.winner, task.twin(pick))):
            found[LossKey(*task.key, origin)] = max(cost / task.costs[task.winner] - 1, 0)
    return found
