"""Runs plans as a session would, in this process or on a remote device, and times them in turns."""

import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import Any, TypeVar

import numpy as np

from autotune.backends.device import CPU
from autotune.backends.kernel import Kernel
from autotune.backends.launch import Run, Segment
from autotune.explanation.segments import StepTimer
from autotune.explanation.subject import Subject
from autotune.families import Pick
from autotune.graph.layers import Network
from autotune.native.library import DeviceError
from autotune.ops import Array, Problem
from autotune.planning.binding import BoundPlan
from autotune.planning.plan import Decisions, Planned
from autotune.remote.session import RemoteSession
from autotune.runtime.builder import Builder
from autotune.runtime.start import built
from autotune.tuning.lone import LoneModel
from autotune.tuning.measure.other_load import OtherLoad
from autotune.tuning.measure.pacing import WARM_SECONDS, in_turns
from autotune.tuning.measure.target import LocalTarget, Target, WholePlan

FEWEST_ROUNDS, MOST_ROUNDS = 7, 101
R = TypeVar("R")


@dataclass(frozen=True, eq=False)
class ReadyPlan:
    planned: Planned
    bound: WholePlan

    @property
    def segments(self) -> Mapping[int, Segment]:
        return self.bound.segments if isinstance(self.bound, BoundPlan) else {}


class PlanTimer:
    def __init__(self, subject: Subject, interval: float) -> None:
        """With an `interval`, whole plans run once in so many seconds."""
        self.subject, self.interval, self.opened = subject, interval, time.monotonic()
        self.others = OtherLoad(0 if subject.is_remote else subject.machine.cpu.threads)
        self._builder = Builder(subject.machine, subject.sources)
        self._packed: dict[int, tuple[Network, weakref.WeakValueDictionary[Any, Any]]] = {}
        self._remote = RemoteSession(subject.planned(CPU), subject.sources) if subject.is_remote else None
        self.target: Target = (
            self._remote.target if self._remote else LocalTarget(self._builder.engine(), subject.machine)
        )

    def busy_notices(self) -> list[str]:
        """For a report of what has just been timed."""
        if not self.others.is_busy():
            return []
        cause = self.others.in_words.capitalize()
        return [f"{cause}, so these times are too long, and no remedy is drawn from them. Try again when it is idle."]

    def load(self, kernels: Sequence[Kernel]) -> None:
        (self._remote.load if self._remote else self._builder.engine)(kernels)

    def call(self, function: Callable[[], R]) -> R:
        """One that uses the target. On a remote device it has a deadline, and starts again if the link drops."""
        if not self._remote:
            return function()
        try:
            return self._remote.call(function)
        except DeviceError:  # the other side may still work
            self._remote.target.channel.close()
            self._remote.target.restart()
            raise

    def close(self) -> None:
        if self._remote:
            self._remote.target.channel.close()

    def serve(self, planned: Planned, inputs: Mapping[str, Array]) -> ReadyPlan:
        """As `load` would: with no compiler, generic kernels stand in."""
        return self.enter([planned if self._remote else built(planned, planned.plan(), self._builder)[1]], inputs)[0]

    def enter(self, field: Sequence[Planned], inputs: Mapping[str, Array] | None = None) -> list[ReadyPlan]:
        """Build plans, and run each once. Inputs that are not given are zeros, which are valid as indices too."""
        plans, runners = [planned.plan() for planned in field], []
        self.load([kernel for plan in plans for kernel in plan.kernels])
        for planned, plan in zip(field, plans, strict=True):
            network = planned.network
            _, packed = self._packed.setdefault(id(network), (network, weakref.WeakValueDictionary()))
            arrays = [np.zeros(view.end, view.dtype.numpy) for view in plan.inputs.values()]
            for array, (name, view) in zip(arrays, plan.inputs.items(), strict=True):
                view.of(array)[...] = (inputs or {}).get(name, 0)
            runners.append(ReadyPlan(planned, self.target.bind(plan, network.constants, packed)))
            self.call(partial(runners[-1].bound.run, arrays))
        return runners

    def make_ready(self, runner: ReadyPlan) -> None:
        self.target.make_ready(runner.bound.steps, self.interval, WARM_SECONDS)

    def in_turns(self, runners: Sequence[ReadyPlan], visit: Callable[[ReadyPlan], R], seconds: float) -> list[list[R]]:
        """As rounds × runners."""
        return in_turns(runners, lambda runner: self.call(partial(visit, runner)), rounds_for(seconds))

    def time(self, runners: Sequence[ReadyPlan], seconds: float) -> Array:
        """Milliseconds of wall time, as rounds × runners."""

        def visit(runner: ReadyPlan) -> float:
            self.make_ready(runner)
            return 1e3 * self.target.timed(runner.bound.steps)()

        return np.array(self.in_turns(runners, visit, seconds * (3 if self.interval else 1)))

    def time_alone(self, layers: Sequence[tuple[Problem, Pick]], machine_of: Planned, seconds: float = 0.3) -> Array:
        """Milliseconds of kernel time for layers on buffers of their own, back to back, as rounds × layers."""
        networks = {problem: LoneModel([problem]).network() for problem in {problem for problem, _ in layers}}
        field = [Planned(networks[p], machine_of.machine, Decisions((pick,), ("default",))) for p, pick in layers]
        runners = self.enter(field)
        apart = {
            runner: StepTimer(self.target, replace(segment, steps=(step,), private=frozenset(segment.memory.slots)))
            for runner in runners
            for segment in runner.segments.values()
            for step in segment.steps
            if isinstance(step, Run) and segment.memory.device.separate
        }

        def visit(runner: ReadyPlan) -> float:
            if runner in apart:
                return 1e3 * apart[runner].seconds(1)[0][0]
            self.target.make_ready(runner.bound.steps, 0, WARM_SECONDS)
            return 1e3 * float(self.target.profile([runner.bound.steps])[0][runner.bound.layer_steps[0]].sum())

        return np.array(self.in_turns(runners, visit, seconds))


def rounds_for(seconds: float) -> Iterator[int]:
    """The numbers of rounds, until about this much time has passed."""
    until = time.monotonic() + seconds
    return takewhile(lambda number: number < FEWEST_ROUNDS or time.monotonic() < until, range(MOST_ROUNDS))
