"""Times plans as a camera loop runs them: once in an interval, while threads and devices go to sleep in between."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from autotune.errors import InputError
from autotune.native.steps import Steps
from autotune.ops import Array
from autotune.tuning.budget import parse_budget

LONGEST_INTERVAL = 2.0  # seconds; all is asleep long before
WARM_SECONDS = 0.002  # with no interval: for the last plan's threads to stop spinning, and this one's to wake
P = TypeVar("P")
T = TypeVar("T")


def parse_interval(interval: float | str | None) -> float:
    """Seconds. None and 0 mean back to back."""
    if interval in (None, 0, "0", "0s", "0ms"):
        return 0.0
    try:
        seconds = parse_budget(interval or "")
    except InputError:
        raise InputError(f"malformed interval {interval!r}; give the time from run to run, such as 33ms") from None
    if seconds > LONGEST_INTERVAL:
        raise InputError(f"an interval of {seconds:g} s is too long to time; give one such as 33ms, or at most 2s")
    return seconds


def make_ready(steps: Steps, interval: float, warm: float = WARM_SECONDS) -> None:
    """Leave the machine as this plan's next run finds it in use: the last to run was this plan, one interval ago."""
    seconds = steps.time()
    if interval > seconds:
        time.sleep(interval - seconds)
    while not interval and 0 < seconds < warm:
        seconds += steps.time()


def in_turns(plans: Sequence[P], visit: Callable[[P], T], rounds: Iterable[int]) -> list[list[T]]:
    """What `visit` gives, as rounds × plans. Each round starts from a different plan."""
    visits = ({i: visit(plans[i]) for i in np.roll(range(len(plans)), -number)} for number in rounds)
    return [[found[index] for index in range(len(plans))] for found in visits]


def time_paced(plans: Sequence[Steps], rounds: Iterable[int], interval: float) -> Array:
    """The seconds of single runs, as rounds × plans."""

    def visit(steps: Steps) -> float:
        make_ready(steps, interval)
        return steps.time()

    return np.array(in_turns(plans, visit, rounds))
