"""Times plans as a camera loop runs them: once in an interval, while threads and devices go to sleep in between."""

import time
from collections.abc import Sequence

import numpy as np

from autotune.errors import InputError
from autotune.native.steps import Steps
from autotune.ops import Array
from autotune.tuning.budget import parse_budget

LONGEST_INTERVAL = 2.0  # seconds; all is asleep long before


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


def idle_after_a_run(steps: Steps, interval: float) -> None:
    """Leave the machine as the next frame finds it: the last to run was this plan, one interval ago."""
    if (left := interval - steps.time()) > 0:
        time.sleep(left)


def time_paced(plans: Sequence[Steps], rounds: int, interval: float) -> Array:
    """The seconds of one run of each plan, as rounds × plans. Each round starts from a different one."""
    seconds = np.zeros((rounds, len(plans)))
    for number in range(rounds):
        for index in np.roll(range(len(plans)), -number):
            idle_after_a_run(plans[index], interval)
            seconds[number, index] = plans[index].time()
    return seconds
