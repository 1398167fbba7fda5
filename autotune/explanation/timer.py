"""Runs plans in this process as a session would, and times them in turns."""

import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np

from autotune.backends.kernel import Kernel
from autotune.explanation.subject import Subject
from autotune.families import Pick
from autotune.graph.layers import Network
from autotune.native.engine import Engine
from autotune.native.memory import Heap
from autotune.ops import Array, Problem
from autotune.planning.binding import BoundPlan
from autotune.planning.plan import Decisions, Planned
from autotune.runtime.builder import Builder
from autotune.runtime.start import built
from autotune.tuning.lone import LoneModel
from autotune.tuning.measure.other_load import OtherLoad
from autotune.tuning.measure.pacing import in_turns, make_ready, time_paced

FEWEST_ROUNDS, MOST_ROUNDS = 7, 101


@dataclass(frozen=True, eq=False)
class ReadyPlan:
    planned: Planned
    bound: BoundPlan
    arrays: list[Array]
    """The inputs and outputs, which the plan keeps pointing at."""


class PlanTimer:
    def __init__(self, subject: Subject, interval: float) -> None:
        """With an `interval`, whole plans run once in so many seconds."""
        self.subject, self.interval, self.opened = subject, interval, time.monotonic()
        self.others = OtherLoad(subject.machine.cpu.threads)
        self._builder = Builder(subject.machine, subject.sources)
        self._packed: dict[int, tuple[Network, weakref.WeakValueDictionary[Any, Any]]] = {}

    def busy_notices(self) -> list[str]:
        """For a report of what has just been timed."""
        if not self.others.is_busy():
            return []
        cause = self.others.in_words.capitalize()
        return [f"{cause}, so these times are too long, and no remedy is drawn from them. Try again when it is idle."]

    def engine(self, kernels: Sequence[Kernel]) -> Engine:
        return self._builder.engine(kernels)

    def serve(self, planned: Planned, inputs: Mapping[str, Array]) -> ReadyPlan:
        """As `load` would: with no compiler, generic kernels stand in."""
        return self.enter([built(planned, planned.plan(), self._builder)[1]], inputs)[0]

    def enter(self, field: Sequence[Planned], inputs: Mapping[str, Array] | None = None) -> list[ReadyPlan]:
        """Build plans, and run each once. Inputs that are not given are zeros, which are valid as indices too."""
        plans, runners = [planned.plan() for planned in field], []
        engine = self.engine([kernel for plan in plans for kernel in plan.kernels])
        for planned, plan in zip(field, plans, strict=True):
            network, heap = planned.network, Heap(huge_pages=False)
            _, packed = self._packed.setdefault(id(network), (network, weakref.WeakValueDictionary()))
            arrays = [
                heap.allocate(view.end, view.dtype.numpy) for view in (*plan.inputs.values(), *plan.outputs.values())
            ]
            for array, (name, view) in zip(arrays, plan.inputs.items(), strict=False):
                view.of(array)[...] = (inputs or {}).get(name, 0)
            runners.append(ReadyPlan(planned, BoundPlan(engine, plan, network.constants, packed), arrays))
            runners[-1].bound.steps.run(arrays)
        return runners

    def time(self, runners: Sequence[ReadyPlan], seconds: float) -> Array:
        """Milliseconds of wall time, as rounds × runners."""
        rounds = rounds_for(seconds * (3 if self.interval else 1))
        return 1e3 * time_paced([runner.bound.steps for runner in runners], rounds, self.interval)

    def time_alone(self, layers: Sequence[tuple[Problem, Pick]], machine_of: Planned, seconds: float = 0.3) -> Array:
        """Milliseconds of kernel time for layers on buffers of their own, back to back, as rounds × layers."""
        networks = {problem: LoneModel([problem]).network() for problem in {problem for problem, _ in layers}}
        field = [Planned(networks[p], machine_of.machine, Decisions((pick,), ("default",))) for p, pick in layers]

        def visit(runner: ReadyPlan) -> float:
            make_ready(runner.bound.steps, 0)
            return 1e3 * float(runner.bound.steps.profile()[runner.bound.layer_steps[0]])

        return np.array(in_turns(self.enter(field), visit, rounds_for(seconds)))


def rounds_for(seconds: float) -> Iterator[int]:
    """The numbers of rounds, until about this much time has passed."""
    until = time.monotonic() + seconds
    return takewhile(lambda number: number < FEWEST_ROUNDS or time.monotonic() < until, range(MOST_ROUNDS))
