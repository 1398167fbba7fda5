"""How long a useful tune takes: one that searches every problem, and gives ten trials to those that take the time."""

import math

import numpy as np

from autotune.backends.backend import backend_named, backend_of
from autotune.backends.device import CPU
from autotune.tuning.scheduler import LAUNCH_SECONDS, RUNS, TURNS_SHARE
from autotune.tuning.stages.baseline import Baseline
from autotune.tuning.stages.deadline import Deadline
from autotune.tuning.task import Task

USEFUL_TRIALS = 10
MOST_OF_THE_TIME = 0.9
SPARE = 1.5  # trials go where they promise most, so not evenly


def _trial_seconds(task: Task, kernel_seconds: float) -> float:
    """Where a launch needs no compiler, about one trial in three is of a new kernel."""
    new_kernels = 1 if backend_of(task.device).compiles_at_launch(task.device) else 1 / 3
    return new_kernels * kernel_seconds + LAUNCH_SECONDS + 2 * RUNS * task.seconds


def budget_needed(baseline: Baseline, spent: float) -> float | None:
    """The budget with which the same command gets there, after the `spent` seconds that count against it. None if it
    is there."""
    lacking = turns = 0.0
    for backend, own in baseline.tasks.items():
        tasks = sorted((task for task in own.values() if task.winner and task.is_open), key=lambda t: -t.total_seconds)
        before = np.cumsum([0, *(task.total_seconds for task in tasks)])
        for task, earlier in zip(tasks, before, strict=False):
            matters = earlier < MOST_OF_THE_TIME * before[-1] and not task.is_settled
            seconds = _trial_seconds(task, baseline.kernel_seconds[backend])
            lacking += max(USEFUL_TRIALS * matters - len(task.costs), 0) * seconds
            turns += seconds * (not task.is_searched)
    if not (lacking := max(lacking, turns / TURNS_SHARE)):
        return None
    return _rounded_up(spent + baseline.repeat_seconds + baseline.reserve.total + SPARE * lacking)


def budget_guessed(deadline: Deadline, problems: int, elapsed: float) -> float:
    """The same where not even the baseline is done, and so only the compiler's speed is known."""
    each, progress = max(deadline.kernel_seconds, backend_named(CPU).least_trial_seconds), deadline.progress
    return _rounded_up(elapsed + each * (progress["kernels"] - progress["built"] + SPARE * problems / TURNS_SHARE))


def _rounded_up(seconds: float) -> float:
    step = 5 if seconds < 60 else 10 if seconds < 180 else 60
    return float(step * math.ceil(seconds / step))
