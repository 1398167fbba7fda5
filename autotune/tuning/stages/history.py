"""How far a search had come at each moment, which its job keeps for `autotune explain`."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from autotune.cache import Job
from autotune.ops import Problem
from autotune.tuning.task import Task

MOST_POINTS = 64


def speed_up(task: Task) -> float:
    """Of the winner over the default, from costs, which are paired ratios: the machine's drift is no progress."""
    assert task.winner
    ratio = task.costs.get(task.default, math.inf) / task.costs[task.winner]
    return ratio if math.isfinite(ratio) else 1


def _share_of_defaults(tasks: Iterable[Task]) -> float | None:
    best = defaults = 0.0
    for task in tasks:
        if not task.winner:
            return None
        best += task.total_seconds
        defaults += task.total_seconds * speed_up(task)
    return round(best / defaults, 4) if 0 < defaults < math.inf else None


def extended(
    history: list[list[Any]], job: Job, seconds: float, trials: int, tasks: Mapping[str, Mapping[Problem, Task]]
) -> list[list[Any]]:
    """With this moment added. `job` is as this run found it, and `trials` are this run's own."""
    shares = {backend: share for backend, own in tasks.items() if (share := _share_of_defaults(own.values()))}
    return with_point(history, job, seconds, trials, shares)


def with_point(
    history: list[list[Any]], job: Job, seconds: float, trials: int, shares: Mapping[str, float]
) -> list[list[Any]]:
    if not shares:
        return history
    earlier = job.history[-1][1] if job.history else 0
    return [*(history if len(history) < MOST_POINTS else history[::2]), [round(seconds, 1), earlier + trials, shares]]
