"""Runs cases in worker processes, so that a kernel that crashes or hangs fails one case and no more."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from queue import SimpleQueue
from typing import Any

from autotune.errors import InputError
from autotune.runtime.picker import Picker
from autotune.tuning.measure.worker import Worker, WorkerError, WorkerTimeoutError, stop_all
from autotune.verification import checks
from autotune.verification.candidates import KernelRun, runs_of
from autotune.verification.judging import Judgement
from autotune.verification.suite import Case, Suite

BATCH = 25  # cases whose kernels are built together
BUILD_SECONDS = 600
MOST_WORKERS = 4


@dataclass(frozen=True)
class Outcome:
    """One kernel on one case."""

    number: int
    backend: str
    family: str | None
    """None where there was nothing to compute."""
    config: dict[str, Any]
    picked: bool
    """Whether it is the picker's choice."""
    verdict: Judgement


class Verifier:
    """`pickers` has one for each backend to check, which is forced to that side."""

    def __init__(self, suite: Suite, pickers: dict[str, Picker], variants: int, seconds: float) -> None:
        self._suite, self._pickers, self._variants, self._seconds = suite, pickers, variants, seconds
        self._builder = next(iter(pickers.values()))._builder()
        self._idle: SimpleQueue[Worker] = SimpleQueue()
        self._hung: set[object] = set()
        self._stopped = False

    def verify(self, cases: Sequence[Case], done: Callable[[], object]) -> list[Outcome]:
        """In the order of the cases. `done` is called after each."""
        machine, runtime = self._builder.machine, self._builder.runtime().content
        workers = [Worker(machine, runtime, 0) for _ in range(min(machine.cpu.threads, MOST_WORKERS))]
        for worker in workers:
            self._idle.put(worker)
        with ThreadPoolExecutor(len(workers)) as pool:
            try:
                batches = (self._runs(cases[first : first + BATCH], done) for first in range(0, len(cases), BATCH))
                futures = [pool.submit(self._verify_batch, runs, done) for runs in batches]
                return [outcome for future in futures for outcome in future.result()]
            finally:
                self._stopped = True
                stop_all(workers)

    def _runs(self, cases: Sequence[Case], done: Callable[[], object]) -> list[KernelRun]:
        runs = [runs_of(self._suite, case, self._pickers, self._variants) for case in cases]
        for _ in range(runs.count([])):
            done()
        return [run for own in runs for run in own]

    def _verify_batch(self, runs: Sequence[KernelRun], done: Callable[[], object]) -> list[Outcome]:
        worker, outcomes = self._idle.get(), []
        try:
            with suppress(WorkerError):
                choices = {(run.choice._problem, run.choice._pick): run.choice for run in runs if run.choice}
                if not self._stopped and (
                    lacking := worker.call(BUILD_SECONDS, checks.build, self._builder, self._suite, [*choices.values()])
                ):
                    raise InputError(lacking)
            for _, own in groupby(runs, lambda run: run.case.number):
                outcomes += [self._outcome(worker, run) for run in own if not self._stopped]
                done()
        finally:
            self._idle.put(worker)
        return outcomes

    def _outcome(self, worker: Worker, run: KernelRun) -> Outcome:
        family, config = (run.choice.family, dict(run.choice.config)) if run.choice else (None, {})
        if (run.backend, family) in self._hung:
            verdict = Judgement("not run, since its family hung on an earlier case")
        else:
            try:
                verdict = worker.call(self._seconds, checks.check, self._builder, self._suite, run)
            except WorkerError as error:
                verdict = Judgement(str(error))
                if isinstance(error, WorkerTimeoutError):
                    self._hung.add((run.backend, family))
        return Outcome(run.case.number, run.backend, family, config, not run.variant, verdict)
