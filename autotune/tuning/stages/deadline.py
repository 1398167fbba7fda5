"""Stops a baseline that would overrun the budget, at a point from which the next run goes on."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TypeVar

from autotune.backends.backend import backend_named
from autotune.backends.device import CPU
from autotune.backends.kernel import Kernel
from autotune.planning.plan import Planned
from autotune.tuning.budget import OutOfTimeError
from autotune.tuning.measure.measurer import Measurer
from autotune.tuning.task import Task

T = TypeVar("T")

SLOW_KERNEL_SECONDS = 0.8  # on one compiler: what the first part is sized by, before any rate is known
PART_SHARE = 0.7  # of the time that is left
GRACE = 0.04  # of the budget, which a run may take more in order to finish
NEAR = 0.4  # of the budget


def closing_seconds(planned: Planned, run_seconds: float) -> float:
    """The least in which a whole plan gets its weights, is checked and timed, and is stored."""
    weights = sum(values.size for values in planned.network.constants.values())
    return 0.2 + 0.001 * len(planned.network.layers) + 2e-8 * weights + 8 * run_seconds


class Deadline:
    """Raises OutOfTimeError, but only once this run has come further than the last one that was stopped. So repeated
    runs finish, also where reading and checking the model take longer than the budget."""

    def __init__(self, measurer: Measurer, seconds: float = math.inf, earlier: Mapping[str, int] | None = None) -> None:
        """`earlier` is that run's `progress`."""
        self._measurer, self._seconds, self.earlier = measurer, seconds, earlier or {}
        self._kernels = self._built = 0
        self.tasks: Sequence[Task] = ()
        self.kernel_seconds = backend_named(CPU).trial_seconds / measurer.compilers
        """What one more has added to the wall time."""

    @property
    def progress(self) -> dict[str, int]:
        """The `kernels` of the untuned plan and how many are `built`, and how many problems are `timed`."""
        return {"kernels": self._kernels, "built": self._built, "timed": sum(bool(task.winner) for task in self.tasks)}

    @property
    def is_near(self) -> bool:
        return self._measurer.clock.elapsed > NEAR * self._seconds

    @property
    def _left(self) -> float:
        """A busy machine keeps no times, so its seconds do not count."""
        return self._seconds - self._measurer.clock.elapsed + self._measurer.others.busy_seconds

    @property
    def _may_stop(self) -> bool:
        before = self.earlier.get("built", 0) + self.earlier.get("timed", 0)
        return not self.earlier or self._built + self.progress["timed"] > before

    def require(self, seconds: float) -> None:
        """For the last step, which cannot be divided."""
        if seconds > self._left + GRACE * self._seconds and self._may_stop:
            raise OutOfTimeError

    def within(self, saving: float = 0) -> AbstractContextManager[None]:
        return self._measurer.within(self._left - saving if self._may_stop else math.inf)

    def in_parts(self, items: Sequence[T], saving: float = 0) -> Iterator[Sequence[T]]:
        """Each item may need a kernel, and a compiler is not interrupted. So a part is what fits well into the time
        that is left, at the rate of the last one, unless that found its kernels on disk."""
        measurer, fewest = self._measurer, self._measurer.compilers
        each, done = SLOW_KERNEL_SECONDS / fewest, 0
        while done < len(items):
            measurer.others.is_busy()  # which brings its account up to date
            if (left := self._left - saving) < each * fewest * bool(done) and self._may_stop:
                raise OutOfTimeError
            fitting = PART_SHARE * left / each if self._may_stop else 0
            count, started = int(min(max(fitting, fewest), len(items) - done)), measurer.clock.elapsed
            yield items[done : done + count]
            each, done = max((measurer.clock.elapsed - started) / count, each / 8, 1e-6), done + count

    def build(self, kernels: Sequence[Kernel]) -> None:
        """Those that earlier runs have built are on disk, and say nothing of the rate."""
        measurer, kernels = self._measurer, list(dict.fromkeys(kernels))
        self._kernels, self._built = len(kernels), min(self.earlier.get("built", 0), len(kernels))
        measurer.compile(kernels[: self._built], keep=True)
        started, first = measurer.clock.elapsed, self._built
        for part in self.in_parts(kernels[first:]):
            measurer.compile(part, keep=True)
            self._built += len(part)
            self.kernel_seconds = (measurer.clock.elapsed - started) / (self._built - first)
