"""Runs whole plans in the worker: checks their outputs against the float64 reference, and times them in turns."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from autotune.errors import CheckError
from autotune.ops import Array
from autotune.ops.dtypes import FP16
from autotune.planning.plan import Plan, Planned, steps_of
from autotune.tuning.measure.executor import PLAN_SAMPLE_SECONDS, Executor
from autotune.tuning.measure.expected import Sample, is_defined, relative_error
from autotune.tuning.measure.measurer import COMPILE_SECONDS, SLOWEST, Measurer
from autotune.tuning.measure.target import LONG_PLAN
from autotune.tuning.measure.worker import R, WorkerError

FEWEST_PROFILES = 5  # rounds: the fewest in which a layer can win more often than by chance
MESSAGE_BYTES = 2 << 20  # a pipe's reader allocates all that is left of a message for each piece of it


@dataclass(eq=False)
class Contender:
    planned: Planned
    plan: Plan
    error: float = math.inf

    @property
    def name(self) -> str:
        return str(id(self))


class WholeModel:
    def __init__(self, measurer: Measurer, samples: Sequence[Sample], interval: float = 0) -> None:
        """Samples that have no expected outputs come last, and are run only on request.
        With an `interval`, plans are timed at one run in so many seconds, idle in between."""
        self._measurer, self.samples, self.interval = measurer, list(samples), interval
        self._worker = measurer.workers[0]
        self._contenders: dict[object, Contender] = {}
        self._steps_of = cache(steps_of)
        self._sent: dict[int, Array] = {}
        """By identity, which holding them keeps unique."""
        self.overflows: bool | None = None
        """Whether fp32 leaves the finite numbers where float64 does not. The first plan that runs shows where."""

    @property
    def unchecked(self) -> list[str]:
        """The outputs of which no sample defines a value, so that any plan would pass."""
        references = [expected for _, expected in self.samples if expected]
        names = (name for name, values in references[0].items() if values.size) if references else ()
        return [name for name in names if not any(is_defined(expected[name]).any() for expected in references)]

    def enter(self, candidates: Sequence[Planned], *, keep: bool = False) -> list[Contender]:
        """Build plans and run each once. Equal ones become one contender, and one that fails has an infinite error."""
        with self._measurer.clock.phase("whole model"):
            plans = [planned.plan(self._steps_of) for planned in candidates]
            self._measurer.compile((kernel for plan in plans for kernel in plan.kernels), keep=keep)
            contenders = []
            for planned, plan in zip(candidates, plans, strict=True):
                identity = (plan.steps, plan.machine.cpu.core_set, plan.flush_period, planned.decisions.fusions)
                if identity not in self._contenders:
                    contender = self._contenders[identity] = Contender(planned, plan)
                    contender.error = self._bind(contender)
                contenders.append(self._contenders[identity])
            return contenders

    def keep(self, contenders: Sequence[Contender]) -> None:
        """Free the memory of all the others."""
        gone = {contender.name for contender in self._contenders.values() if contender not in contenders}
        if gone & self._worker.holds:
            self._worker.holds -= gone
            self._worker.call(60, Executor.keep_plans, [contender.name for contender in contenders])

    def _deadline(self, contender: Contender) -> float:
        problems = [layer.problem for layer in contender.planned.network.layers]
        return COMPILE_SECONDS + sum(3 + (problem.flops + problem.bytes) / SLOWEST for problem in problems)

    def _send(self, form: object, constants: Mapping[str, Array], seconds: float) -> None:
        """A model's forms share most of their constants, which cross once."""
        worker, message = self._worker, dict[int, Array]()
        self._sent |= (own := {id(values): values for values in constants.values()})
        for key in [key for key in own if key not in worker.holds]:
            message[key] = own[key]
            if sum(values.nbytes for values in message.values()) > MESSAGE_BYTES:
                worker.call(seconds, Executor.add_constants, message)
                message = {}
        worker.call(seconds, Executor.add_constants, message)
        worker.call(seconds, Executor.name_constants, form, {name: id(values) for name, values in constants.items()})
        worker.holds |= own.keys()

    def _bind(self, contender: Contender) -> float:
        worker, form, seconds = self._worker, contender.planned.decisions.fusions.wide, self._deadline(contender)
        checked = [sample for sample in self.samples if sample[1]]
        try:
            self._measurer.load(worker, contender.plan.kernels)
            if any(kernel.symbol in self._measurer.broken for kernel in contender.plan.kernels):
                return math.inf
            if form not in worker.holds:
                self._send(form, contender.planned.network.constants, seconds)
            found = [
                worker.call(seconds, Executor.add_plan, contender.name, form, contender.plan, x) for x, _ in checked
            ]
        except WorkerError:
            return math.inf
        worker.holds |= {form, contender.name}
        in_fp32 = not any(
            parameter.dtype == FP16 for kernel in contender.plan.kernels for parameter in kernel.parameters
        )
        if self.overflows is None and in_fp32 and not contender.planned.decisions.fusions.formats:
            self.overflows = False
            for number, (outputs, (inputs, expected)) in enumerate(zip(found, checked, strict=True)):
                lost = {name: ~np.isfinite(outputs[name]) & np.isfinite(y) for name, y in expected.items()}
                self.overflows |= any(where.any() for where in lost.values())
                self.samples[number] = inputs, {name: np.where(lost[name], np.nan, y) for name, y in expected.items()}
        return max(relative_error(outputs, y) for outputs, (_, y) in zip(found, self.samples, strict=False))

    def outputs(self, contender: Contender, sample: int) -> dict[str, Array]:
        """None of them if it fails."""
        with self._measurer.clock.phase("whole model"), suppress(WorkerError):
            if contender.name in self._worker.holds or self._bind(contender) < math.inf:
                inputs = self.samples[sample][0]
                return dict(self._worker.call(self._deadline(contender), Executor.run_plan, contender.name, inputs))
        return {}

    def _measure(self, method: Callable[..., R], contenders: Sequence[Contender], rounds: int, *more: float) -> R:
        def ready() -> None:
            for contender in contenders:
                if contender.name not in self._worker.holds and self._bind(contender) == math.inf:
                    raise CheckError("a plan that ran once failed when run again; check the driver and free memory")

        seconds = rounds * sum(self._deadline(contender) + self.interval for contender in contenders)
        measure = partial(self._worker.call, seconds, method, [one.name for one in contenders], rounds, *more)
        # At an interval, the clock that the device falls to is the one that the model gets.
        on_device = not self.interval and any(contender.plan.slots for contender in contenders)
        with self._measurer.clock.phase("whole model"):
            return self._measurer.at_steady_clock(ready, measure, on_device=on_device)

    def time(self, contenders: Sequence[Contender], rounds: int) -> Array:
        """Seconds as rounds × contenders."""
        return self._measure(Executor.time_plans, contenders, rounds, self.interval)

    def profile(self, contenders: Sequence[Contender], rounds: int) -> list[Array]:
        """Each one's seconds as rounds × layers."""
        return self._measure(Executor.profile_plans, contenders, rounds)

    def profile_within(self, contenders: Sequence[Contender], seconds: float, most: int) -> list[Array]:
        """In about so much time, and at `most` so many rounds."""
        running = _round_seconds(np.array([own.sum() for own in self.profile(contenders, 1)]))
        return self.profile(contenders, int(np.clip(seconds / max(running, 1e-9), FEWEST_PROFILES, most)))

    def is_plain(self, contenders: Sequence[Contender]) -> bool:
        """Whether these take just the time of their layers, with no wait for a device or for sleeping threads."""
        return not (self.interval or any(contender.plan.slots for contender in contenders))

    def is_disturbed(self) -> bool:
        return self._measurer.is_disturbed()

    def rounds_within(self, contenders: Sequence[Contender], seconds: float, most: int) -> int:
        """How many rounds fit in this time; never so few that a median means nothing."""
        started, first = self._measurer.clock.elapsed, self.time(contenders, 1).clip(PLAN_SAMPLE_SECONDS)
        seconds -= self._measurer.clock.elapsed - started
        running = _round_seconds(first) if self.is_plain(contenders) else 2 * float(first.sum())
        return int(min(max(seconds / (running + len(contenders) * self.interval), 3), most))


def _round_seconds(runs: Array) -> float:
    """Of one run of each plan, with its warm-up."""
    return float(runs.sum()) * (1 if runs.min() > LONG_PLAN else 2)
