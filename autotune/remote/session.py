"""A model that runs on a remote device, for `autotune run` and `autotune bench`."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, TypeVar, cast

from autotune.backends.device import CPU
from autotune.backends.kernel import Kernel
from autotune.backends.machine import find_machine
from autotune.errors import InputError, first_line
from autotune.native.bound import Bound
from autotune.native.library import DeviceError
from autotune.ops import Array
from autotune.planning.group_limits import MOST_ROUNDS, limit_in, within_limits
from autotune.planning.plan import Planned
from autotune.planning.planner import decide
from autotune.remote.board import Board, check_runs_on, reach_machine
from autotune.remote.shell import LinkLostError
from autotune.remote.target import RemoteTarget
from autotune.runtime.builder import Builder
from autotune.runtime.driver_check import has_new_driver, is_trusted
from autotune.runtime.run_options import RunOptions
from autotune.runtime.runner import Runner
from autotune.runtime.session import Session
from autotune.runtime.sources import Sources
from autotune.runtime.start import planned_layers, started
from autotune.selection.lookup import Knowledge

R = TypeVar("R")

ATTEMPTS = 3
SLOWEST = 2e7  # operations per second, below which a run counts as hung


class RemoteSession(Session):
    def __init__(self, planned: Planned, sources: Sources) -> None:
        assert isinstance(planned.machine, Board)
        network, plan = planned.network, planned.plan()
        self.target, self._board = RemoteTarget(planned.machine), planned.machine
        self._builder = Builder(planned.machine, sources)
        self._seconds = 60 + sum(3 + (layer.problem.flops + layer.problem.bytes) / SLOWEST for layer in network.layers)
        self._plan = self.target.bind(plan, network.constants)
        try:
            self.load(plan.kernels)
            self.call(lambda: self._plan.steps)
        except DeviceError:  # a driver may refuse even its own binary
            self.target.channel.close()
            self.target.restart()
            self.load(plan.kernels, stored_programs=False)
            self.call(lambda: self._plan.steps)
        notes = [*self._board.notes, *network.notes]
        runner = Runner(cast(Bound, self._plan), network.types)
        super().__init__(runner, planned_layers(planned), network.types, notes, None, network.states)

    def load(self, kernels: Sequence[Kernel], *, stored_programs: bool = True) -> None:
        for device in self._board.devices.values():
            own = [kernel for kernel in kernels if kernel.backend == device.backend]
            find = self._builder.binaries if stored_programs or not device.separate else self._builder.compiled
            for binary in find(device, own):
                self.target.offer(device, binary.code, binary.symbols)

    def call(self, function: Callable[[], R]) -> R:
        """Within a deadline, and again if the link drops."""
        address = self._board.connection.address
        for _ in range(ATTEMPTS):
            self.target.channel.seconds_left = self._seconds
            try:
                with suppress(LinkLostError):
                    result = function()
                    self.target.channel.flush()
                    return result
            except DeviceError as error:
                cause = first_line(error)
                raise DeviceError(f"the model failed on {address} ({cause}); tune it again on that device") from None
            self.target.restart()
        raise InputError(f"the link to {address} keeps dropping; check the cable or the network")

    def run(self, inputs: Any) -> dict[str, Array]:
        run = super().run
        return self.call(lambda: run(inputs))

    def times(self, seconds: float) -> list[float]:
        """Of runs on the last inputs for about this long, by the device's clock, so without the link."""
        first = self.call(lambda: self._plan.times(2)).min()
        runs = min(math.ceil(seconds / max(first, 1e-6)), 10_000)
        return list(self.call(lambda: self._plan.times(runs)))


def load_remote(options: RunOptions, board: Board | None = None) -> RemoteSession:
    """`autotune.load`, for the first of the sizes. `board` is the device of the options, if it has been reached."""
    sources, model = options.sources, options.models()[0]
    knowledge = Knowledge(sources.read(), options.shipped)
    machine = board or reach_machine(options.device, options.threads, options.placement)
    check_runs_on(model, machine)
    machine = machine.in_precision(options.precision)
    planned, session = _in_runnable_groups(options.planned(model, machine, options.placement, knowledge), sources)

    @cache
    def on_this_cpu() -> tuple[Planned, Runner]:
        return started(decide(model, find_machine(CPU), CPU, knowledge), sources, once=False)

    is_new = has_new_driver(machine, knowledge.contents)
    if session.call(lambda: is_trusted(planned, session._runner, sources, on_this_cpu, is_new=is_new)):
        return session
    session.target.channel.close()
    return RemoteSession(options.planned(model, machine, CPU, knowledge), sources)


def _in_runnable_groups(planned: Planned, sources: Sources) -> tuple[Planned, RemoteSession]:
    for _ in range(MOST_ROUNDS):
        try:
            return planned, RemoteSession(planned, sources)
        except DeviceError as error:
            # The runner does not say which kernel it was, so all with larger groups give way.
            if not (changed := within_limits(planned, planned.plan(), partial(_limit_of_any, error))):
                raise
            planned = changed
    return planned, RemoteSession(planned, sources)


def _limit_of_any(error: DeviceError, symbol: str) -> int | None:
    return limit_in(str(error))
