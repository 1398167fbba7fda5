"""A worker whose executor stays in this process, and whose kernels run in a worker of a remote device's runner."""

from collections.abc import Callable
from typing import Concatenate

from autotune.backends.machine import Machine
from autotune.native.library import DeviceError
from autotune.remote.board import Board
from autotune.remote.channel import RunnerTimeoutError
from autotune.remote.shell import LinkLostError
from autotune.remote.target import RemoteTarget
from autotune.tuning.measure.executor import Executor
from autotune.tuning.measure.worker import P, R, WorkerError, WorkerTimeoutError, refusal

ATTEMPTS = 4


class RemoteWorker:
    """Like a Worker, it starts anew after each failure. After a dropped link it goes on with all that it held."""

    def __init__(self, board: Board, number: int, cold_floats: int) -> None:
        self.machine: Machine = board
        self._number, self._cold_floats = number, cold_floats
        self._running: tuple[RemoteTarget, Executor] | None = None
        self.holds: set[object] = set()

    def start(self) -> None:
        if not self._running:
            assert isinstance(self.machine, Board)
            target = RemoteTarget(self.machine, self._number)
            self._running = target, Executor(target, self._cold_floats)

    def call(
        self, seconds: float, method: Callable[Concatenate[Executor, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        self.start()
        assert self._running
        target, executor = self._running
        for _ in range(ATTEMPTS):
            target.channel.seconds_left = seconds
            try:
                result = method(executor, *args, **kwargs)
                target.channel.flush()
                return result
            except LinkLostError:
                executor.forget_harnesses()
                target.restart()
            except DeviceError as error:
                self.stop()
                raise WorkerTimeoutError(error) if isinstance(error, RunnerTimeoutError) else refusal(error) from None
        self.stop()
        raise WorkerError(f"the device went down or lost its link each of the {ATTEMPTS} times that this ran")

    def use_cores(self, machine: Machine) -> None:
        if machine != self.machine and self._running:
            self._running[1].use_cores(machine)
        self.machine = machine

    def use_cold_floats(self, floats: int) -> None:
        if floats != self._cold_floats and self._running:
            self._running[1].use_cold_floats(floats)
        self._cold_floats = floats

    def stop(self) -> None:
        if running := self._running:
            self._running, self.holds = None, set()
            running[0].channel.close()
