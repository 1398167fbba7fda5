"""A worker process that runs one call at a time, so that a crash or a hang has exactly one culprit."""

import os
import re
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from concurrent.futures import TimeoutError as FutureTimeout
from typing import Any, Concatenate, ParamSpec, TypeVar

from joblib.externals import loky

from autotune.backends.cpu.compiler import first_error
from autotune.backends.machine import Machine
from autotune.errors import AutotuneError
from autotune.tuning.measure import executor
from autotune.tuning.measure.executor import Executor

P = ParamSpec("P")
R = TypeVar("R")

START_SECONDS = 60
# BLAS threads go on spinning after a reference is computed, on the cores that are about to be timed.
_ENVIRONMENT = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_KEEPING_HARNESS = (Executor.load, Executor.verify, Executor.race, Executor.playoff)


class WorkerError(AutotuneError):
    """A call crashed, ended its process, or was refused by the driver."""


class WorkerTimeoutError(WorkerError):
    pass


def refusal(error: Exception) -> WorkerError:
    return WorkerError(first_error(str(error)) or "out of memory")


class Worker:
    """The process starts when it is first needed, and again after each failure."""

    def __init__(self, machine: Machine, runtime: bytes, cold_floats: int) -> None:
        self.machine, self._runtime, self._cold_floats = machine, runtime, cold_floats
        self._process: Any = None
        self.holds: set[object] = set()
        """What this life of the process has been given: symbols, constants and plans."""
        self.prepared: object = None
        """The task whose buffers and reference it is sure to have."""

    def start(self) -> None:
        """It gets ready while the caller goes on."""
        if self._process is None:
            self._process = loky.ProcessPoolExecutor(
                1, initializer=executor.enter_worker, initargs=(os.getpid(),), env=_ENVIRONMENT
            )
            self._opening = self._process.submit(executor.open_executor, self.machine, self._runtime, self._cold_floats)

    def call(self, seconds: float, method: Callable[Concatenate[Executor, P], R], *args: P.args, **_: P.kwargs) -> R:
        self.start()
        self.prepared = self.prepared if method in _KEEPING_HARNESS else None
        self._result(START_SECONDS, lambda: self._opening)
        return self._result(seconds, lambda: self._process.submit(executor.at_executor, method, *args))

    def use_cores(self, machine: Machine) -> None:
        if machine != self.machine and self._process:
            self.call(START_SECONDS, Executor.use_cores, machine)
        self.machine = machine

    def use_cold_floats(self, floats: int) -> None:
        if floats != self._cold_floats and self._process:
            self.call(START_SECONDS, Executor.use_cold_floats, floats)
        self._cold_floats = floats

    def stop(self) -> None:
        if executor := self._process:
            self._process, self.holds, self.prepared = None, set(), None
            executor.shutdown(kill_workers=True)

    def _result(self, seconds: float, submitted: Callable[[], Future[Any]]) -> Any:
        try:
            return submitted().result(timeout=seconds)
        except FutureTimeout:
            self.stop()
            raise WorkerTimeoutError(f"hung: no result within {seconds:.3g} s") from None
        except loky.BrokenProcessPool as error:
            self.stop()
            code = re.search(r"\{(\w+)\((-?\d+)\)", str(error))
            if code and code[1] == "EXIT":
                raise WorkerError(f"exited with status {code[2]}") from None
            raise WorkerError(f"crashed ({code[1] if code else '?'})") from None
        except (AutotuneError, MemoryError) as error:
            self.stop()  # after an error the driver's context may be dead
            raise refusal(error) from None


def stop_all(workers: Iterable[Worker]) -> None:
    """For the end of a command. A queue's thread that is cut off at exit makes loky warn of a leaked semaphore."""
    for worker in workers:
        worker.stop()
    for thread in threading.enumerate():
        if thread.name == "QueueFeederThread":
            thread.join(0.2)
