"""Times the steps of a segment one by one. The runtime hands them all over in one call, so a trace cannot part them."""

from dataclasses import replace

import numpy as np

from autotune.backends.launch import LibraryLaunch, Run, Segment, Transfer
from autotune.tuning.measure.segments import BATCH
from autotune.tuning.measure.target import Target

LEAST = 1e-7  # seconds, so that noise leaves no time at or below zero


class StepTimer:
    def __init__(self, target: Target, segment: Segment) -> None:
        self._target, self._steps = target, segment.steps
        self._distinct = {_work(step): step for step in segment.steps if segment.memory.device.separate}
        host = np.zeros(max((view.end * view.dtype.bytes for view in segment.host_views), default=1), np.uint8)
        parts = [_alone(segment, steps) for steps in ((), *((step,) * BATCH for step in self._distinct.values()))]
        self._plans = [target.steps([part.step(lambda v: (0, v.offset * v.dtype.bytes))], [host]) for part in parts]

    def seconds(self, rounds: int) -> tuple[list[float], float]:
        """What each step takes as one of many, and what a segment takes with no step at all, which is mostly the wait.
        In the host's memory a segment has only one step, which is not timed again."""
        empty, *batches = np.median(self._target.time(self._plans, [1] * len(self._plans), rounds), axis=0).tolist()
        each = {work: max(own - empty, LEAST) / BATCH for work, own in zip(self._distinct, batches, strict=True)}
        return [each.get(_work(step), LEAST) for step in self._steps], empty


def _work(step: Run | Transfer) -> object:
    """Equal for layers that differ only in their values."""
    if isinstance(step, Run) and isinstance(launch := step.launch, LibraryLaunch):
        return launch.problem, launch.settings, tuple((view.strides, view.dtype) for view in step.views)
    return step


def _alone(segment: Segment, steps: tuple[Run | Transfer, ...]) -> Segment:
    """Their operands have no maker here, so only their result may lie anywhere."""
    results = {step.views[-1].buffer for step in steps if isinstance(step, Run)}
    return replace(segment, steps=steps, private=segment.private & results)
