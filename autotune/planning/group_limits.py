"""Other configurations for layers whose work-groups have a fixed size that their compiled kernel cannot run in.

A kernel that needs many registers gets a lower limit than its device's, which only the driver knows, once it is built.
"""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from autotune.backends.device import Device
from autotune.backends.launch import Run
from autotune.backends.opencl.device import OpenclDevice
from autotune.backends.opencl.launch import OpenclLaunch
from autotune.errors import InputError, ignoring
from autotune.families import Pick, default_pick
from autotune.ops import Problem
from autotune.planning.plan import Plan, Planned
from autotune.planning.ranges import RangePick, range_pick

P = TypeVar("P", bound=Planned)
MOST_ROUNDS = 4  # of taking other configurations, whose kernels have limits of their own


def limit_in(refusal: str) -> int | None:
    """From the message of the C runtime, where that runs in another process."""
    found = re.search(r"work-groups of at most (\d+)", refusal)
    return int(found[1]) if found else None


def pick_within(limit: int, pick: Pick, problem: Problem, device: Device) -> Pick:
    """The default among those with small enough groups, or else the same pick."""
    assert isinstance(device, OpenclDevice)
    device = replace(device, max_group=limit)
    with ignoring(InputError):
        if not isinstance(pick, RangePick):
            return default_pick(problem, device)
        mark = max((option.mark for option in pick.options), key=lambda mark: mark.volume)
        mark = replace(mark, pick=default_pick(mark.problem, device), origin="default")
        return range_pick(problem, [mark], (), device, pick.axes, is_heavy=False)
    return pick


def within_limits(planned: P, plan: Plan, limit_of: Callable[[str], int | None]) -> P | None:
    """None if it stays as it is. `limit_of` takes a kernel's symbol."""
    limits: dict[int, int] = {}
    for step in (step for step in plan.steps if isinstance(step, Run)):
        for launch in (step.launch, *step.launch.then):
            if not (isinstance(launch, OpenclLaunch) and launch.fixed_group):
                continue
            if (limit := limit_of(launch.kernel.symbol)) and math.prod(launch.group) > limit:
                limits[step.layer] = min(limit, limits.get(step.layer, limit))
    picks, reasons = list(planned.decisions.picks), list(planned.decisions.reasons)
    for index, limit in limits.items():
        problem, device = planned.network.layers[index].problem, planned.machine.devices[picks[index].backend]
        picks[index], reasons[index] = pick_within(limit, picks[index], problem, device), "default"
    if not any(isinstance(picks[i], RangePick) or picks[i] != planned.decisions.picks[i] for i in limits):
        return None
    return replace(planned, decisions=replace(planned.decisions, picks=tuple(picks), reasons=tuple(reasons)))
