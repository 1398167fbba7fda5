"""A worker whose executor stays in this process, and whose kernels run in a worker of a remote device's runner."""

from collections.abc import Callable
from typing import Concatenate

from autotune.native.library import DeviceError
from autotune.remote.board import Board
from autotune.remote.channel import RunnerTimeoutError
from autotune.remote.shell import LinkLostError
from autotune.remote.target import RemoteTarget
from autotune.tuning.measure.executor import Executor
from autotune.tuning.measure.worker import P, R, Worker, WorkerError, WorkerTimeoutError, refusal

ATTEMPTS = 4


class RemoteWorker(Worker):
    """After a dropped link it goes on with all that it held. Its process is its target and its executor."""

    def __init__(self, board: Board, number: int, cold_floats: int) -> None:
        super().__init__(board, b"", cold_floats)
        self._number = number

    def start(self) -> None:
        if not self._process:
            assert isinstance(self.machine, Board)
            target = RemoteTarget(self.machine, self._number)
            self._process = target, Executor(target, self._cold_floats)

    def call(
        self, seconds: float, method: Callable[Concatenate[Executor, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        self.start()
        target, executor = self._process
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

    def stop(self) -> None:
        if running := self._process:
            self._process, self.holds = None, set()
            running[0].channel.close()
