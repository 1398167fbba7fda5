"""Runs whole plans in the worker: checks their outputs against the float64 reference, and times them in turns."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from autotune.errors import CheckError
from autotune.ops import Array
from autotune.runtime.plan import Plan, Planned
from autotune.tuning.expected import Sample, relative_error
from autotune.tuning.lab import COMPILE_SECONDS, SLOWEST, Lab
from autotune.tuning.station import PLAN_SAMPLE_SECONDS, Station
from autotune.tuning.worker import WorkerError


@dataclass(eq=False)
class Entrant:
    planned: Planned
    plan: Plan
    error: float = math.inf

    @property
    def name(self) -> str:
        return str(id(self))


class WholeModel:
    def __init__(self, lab: Lab, samples: Sequence[Sample], interval: float = 0) -> None:
        """With an `interval`, plans are timed at one run in so many seconds, idle in between."""
        self._lab, self._samples, self.interval = lab, list(samples), interval
        self._worker = lab.workers[0]
        self._entrants: dict[object, Entrant] = {}
        self.overflows: bool | None = None
        """Whether fp32 leaves the finite numbers where float64 does not. The first plan that runs shows where."""

    def enter(self, candidates: Sequence[Planned], *, keep: bool = False) -> list[Entrant]:
        """Build plans and run each once. Equal ones become one entrant, and one that fails has an infinite error."""
        with self._lab.clock.phase("whole model"):
            plans = [planned.plan() for planned in candidates]
            self._lab.compile((kernel for plan in plans for kernel in plan.kernels), keep=keep)
            entrants = []
            for planned, plan in zip(candidates, plans, strict=True):
                identity = (plan.steps, plan.machine.cpu.core_set, plan.flush_period, planned.decisions.declined)
                if identity not in self._entrants:
                    entrant = self._entrants[identity] = Entrant(planned, plan)
                    entrant.error = self._bind(entrant)
                entrants.append(self._entrants[identity])
            return entrants

    def keep(self, entrants: Sequence[Entrant]) -> None:
        """Free the memory of all the others."""
        gone = {entrant.name for entrant in self._entrants.values() if entrant not in entrants}
        if gone & self._worker.holds:
            self._worker.holds -= gone
            self._worker.call(60, Station.keep_plans, [entrant.name for entrant in entrants])

    def _deadline(self, entrant: Entrant) -> float:
        problems = [layer.problem for layer in entrant.planned.network.layers]
        return (
            COMPILE_SECONDS + 3 * len(problems) + sum(problem.flops + problem.bytes for problem in problems) / SLOWEST
        )

    def _bind(self, entrant: Entrant) -> float:
        worker, form, seconds = self._worker, entrant.planned.decisions.declined, self._deadline(entrant)
        try:
            self._lab.load(worker, entrant.plan.kernels)
            if any(kernel.symbol in self._lab.broken for kernel in entrant.plan.kernels):
                return math.inf
            if form not in worker.holds:
                worker.call(seconds, Station.set_constants, form, entrant.planned.network.constants)
            found = [
                worker.call(seconds, Station.add_plan, entrant.name, form, entrant.plan, x) for x, _ in self._samples
            ]
        except WorkerError:
            return math.inf
        worker.holds |= {form, entrant.name}
        in_fp32 = not any(parameter.half for kernel in entrant.plan.kernels for parameter in kernel.parameters)
        if self.overflows is None and in_fp32:
            self.overflows = False
            for number, (outputs, (inputs, expected)) in enumerate(zip(found, self._samples, strict=True)):
                lost = {name: ~np.isfinite(outputs[name]) & np.isfinite(y) for name, y in expected.items()}
                self.overflows |= any(where.any() for where in lost.values())
                self._samples[number] = inputs, {name: np.where(lost[name], np.nan, y) for name, y in expected.items()}
        return max(relative_error(outputs, y) for outputs, (_, y) in zip(found, self._samples, strict=True))

    def _measure(self, method: Callable[..., Array], entrants: Sequence[Entrant], rounds: int, *more: float) -> Array:
        with self._lab.clock.phase("whole model"):
            self._lab.cool_down()
            for entrant in entrants:
                if entrant.name not in self._worker.holds and self._bind(entrant) == math.inf:
                    raise CheckError("a plan that ran once failed when run again; check the driver and free memory")
            seconds = rounds * sum(self._deadline(entrant) + self.interval for entrant in entrants)
            return self._worker.call(seconds, method, [entrant.name for entrant in entrants], rounds, *more)

    def time(self, entrants: Sequence[Entrant], rounds: int) -> Array:
        """Seconds as rounds × entrants."""
        if self.interval:
            return self._measure(Station.pace_plans, entrants, rounds, self.interval)
        return self._measure(Station.time_plans, entrants, rounds)

    def profile(self, entrants: Sequence[Entrant], rounds: int) -> Array:
        """Seconds as rounds × entrants × layers, for plans of one network."""
        return self._measure(Station.profile_plans, entrants, rounds)

    def rounds_within(self, entrants: Sequence[Entrant], seconds: float, most: int) -> int:
        """How many rounds fit in this time; never so few that a median means nothing."""
        one_round = 2 * float(self.time(entrants, 1).clip(PLAN_SAMPLE_SECONDS).sum()) + len(entrants) * self.interval
        return int(min(max(seconds / one_round, 3), most))
