"""What a borrowed pick costs: problems are left out of the cache in turn, and the picker's answer is then measured."""

import math
import random
from collections.abc import Sequence
from contextlib import suppress

from autotune.cache import Contents
from autotune.cache.records import LossKey
from autotune.families import Pick
from autotune.selection.lookup import Knowledge, adapt
from autotune.tuning.budget import OutOfTimeError
from autotune.tuning.measure.measurer import Measurer
from autotune.tuning.task import Task

MOST_SAMPLES = 24

Answers = Sequence[tuple[Task, str, Pick]]
"""With their origins."""


def left_out_answers(tasks: Sequence[Task], knowledge: Knowledge, count: int) -> Answers:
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


def measure_answers(measurer: Measurer, answers: Answers, seconds: float) -> None:
    twins = dict.fromkeys((task, task.twin(pick)) for task, _, pick in answers)
    with suppress(OutOfTimeError), measurer.within(seconds):
        measurer.measure([(task, pick) for task, pick in twins if pick not in task.costs])


def losses(answers: Answers) -> dict[LossKey, float]:
    found = {}
    for task, origin, pick in answers:
        cost = task.costs.get(pick) or task.costs.get(task.twin(pick), math.inf)
        if task.winner and cost < math.inf:
            found[LossKey(*task.key, origin)] = max(cost / task.costs[task.winner] - 1, 0)
    return found
