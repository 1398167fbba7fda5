"""How long a useful tune takes: one that searches every problem, and gives ten trials to those that take the time."""

import math

import numpy as np

from autotune.tuning.stages.baseline import Baseline
from autotune.tuning.task import Task

USEFUL_TRIALS = 10
MOST_OF_THE_TIME = 0.9
RUNS = 30  # of a layer, to verify and race one candidate
SPARE = 1.25  # trials go where they promise most, so not evenly


def trial_seconds(task: Task, kernel_seconds: float) -> float:
    return kernel_seconds + RUNS * task.seconds


def budget_needed(baseline: Baseline, spent: float) -> float | None:
    """The budget with which the same command gets there, after the `spent` seconds that count against it. None if it
    is there."""
    lacking = 0.0
    for backend, own in baseline.tasks.items():
        tasks = sorted((task for task in own.values() if task.winner and task.is_open), key=lambda t: -t.total_seconds)
        before = np.cumsum([0, *(task.total_seconds for task in tasks)])
        for task, earlier in zip(tasks, before, strict=False):
            matters = earlier < MOST_OF_THE_TIME * before[-1] and not task.is_settled
            trials = max(USEFUL_TRIALS * matters - len(task.costs), not task.is_searched)
            lacking += trials * trial_seconds(task, baseline.kernel_seconds[backend])
    if not lacking:
        return None
    seconds = spent + baseline.repeat_seconds + baseline.reserve.total + SPARE * lacking
    step = 5 if seconds < 60 else 10 if seconds < 180 else 60
    return float(step * math.ceil(seconds / step))
