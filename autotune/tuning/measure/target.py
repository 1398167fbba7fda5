"""Where candidates run: what harnesses, probes and whole plans need of a runtime, here or on a remote device."""

from collections.abc import Callable, Mapping, Sequence
from ctypes import c_void_p
from typing import Any, Protocol

import numpy as np

from autotune.backends.backend import Code, backend_of
from autotune.backends.device import Device
from autotune.backends.machine import Machine
from autotune.graph.view import View
from autotune.native.bound import Placer
from autotune.native.engine import DeviceBuffer, Engine
from autotune.native.library import array
from autotune.native.memory import Heap, unwritten
from autotune.native.program import Program, Step
from autotune.native.steps import Ring, Steps, time_interleaved
from autotune.ops import Array
from autotune.planning.binding import BoundPlan
from autotune.planning.plan import Plan
from autotune.tuning.measure.pacing import make_ready, time_paced

LEAST_ROOM, MOST_ROOM = 192 << 20, 384 << 20
LONG_PLAN = 0.01  # seconds: such a run leaves little in the caches that the next could use, so it needs no warm-up

Attempt = Callable[[Any, float], Callable[[], Array | None]]
"""Runs steps, with an error factor, into a result that starts untouched. What it returns waits for that buffer's
contents, or for None where the target has found them right by itself."""


class WholePlan(Protocol):
    program: Program
    layer_steps: list[range]

    @property
    def steps(self) -> Any: ...

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """Its steps then keep these inputs. An output that is not written is `unwritten`."""


class Target(Protocol):
    """Memory and steps are of the target's own types, and go only back to it."""

    machine: Machine

    def room(self, weights: int) -> int:
        """The bytes that harnesses may hold, for a model with so many weights."""

    def load(self, device: Device, code: Code, symbols: Sequence[str]) -> None: ...

    def binary(self, device: Device, symbol: str) -> bytes:
        """What the driver has made of the unit that holds a kernel."""

    def sendable(self, values: Array, reserved: Sequence[int]) -> Array:
        """Random values like these that are cheap to place, also among the `reserved` bit patterns."""

    def place(self, arrays: Sequence[Array], on_device: bool) -> Sequence[Any]: ...

    def constants(self, arrays: Sequence[Array], on_device: bool) -> Sequence[Any]:
        """Like `place`, for what no kernel writes."""

    def steps(
        self, steps: Sequence[Step], memories: Sequence[Any], scratch: int = 0, rotated: tuple[int, Any] | None = None
    ) -> Any:
        """Addresses count `memories`. With `rotated`, that base moves through that other memory from run to run."""

    def judge(self, memory: Any, result: View, values: Array, slack: Array, untouched: int) -> Attempt:
        """For the result that lies in `memory`, whose every word starts as `untouched`."""

    def probe(self, plans: Sequence[Any], sample_seconds: float, tries: int) -> tuple[Array, Array]:
        """Each plan's rough seconds, and the repeats that make a sample of it."""

    def time(self, plans: Sequence[Any], repeats: Sequence[int], rounds: int) -> Array:
        """The seconds of one run, as rounds × plans, in alternation."""

    def pace(self, plans: Sequence[Any], rounds: int, interval: float) -> Array:
        """Like `time`, for single runs that each start an interval after the one before."""

    def make_ready(self, plan: Any, interval: float, warm: float) -> None:
        """As `pacing.make_ready`. This and the next two follow one another with no gap, even over a link, until a
        result is asked for."""

    def timed(self, plan: Any) -> Callable[[], float]:
        """One run. What it returns waits for the seconds."""

    def traced(self, plan: Any) -> Callable[[], tuple[float, Array]]:
        """Likewise, for what `Steps.trace` gives."""

    def profile(self, plans: Sequence[Any]) -> list[Array]:
        """The seconds of each plan's steps, in a run that follows a warm-up."""

    def bind(self, plan: Plan, constants: Mapping[str, Array], shared: Any) -> WholePlan:
        """Plans may share their packed weights through the mapping `shared`."""


class LocalTarget:
    def __init__(self, engine: Engine, machine: Machine) -> None:
        self.engine, self.machine = engine, machine
        self._rings: dict[int, tuple[Ring, Array]] = {}
        self._arena: Array = np.empty(0, np.uint8)

    def room(self, weights: int) -> int:
        """About what its plans will take, once the harnesses have gone."""
        return min(max(LEAST_ROOM, 3 * 4 * weights), MOST_ROOM)

    def load(self, device: Device, code: Code, symbols: Sequence[str]) -> None:
        backend_of(device).load(self.engine, device, code, symbols)

    def binary(self, device: Device, symbol: str) -> bytes:
        return backend_of(device).binary(self.engine, device, symbol)

    def sendable(self, values: Array, reserved: Sequence[int]) -> Array:
        return values

    def place(self, arrays: Sequence[Array], on_device: bool) -> Sequence[Array | DeviceBuffer]:
        placer = Placer(self.machine.context(self.engine, on_device), sum(values.nbytes for values in arrays))
        return [placer.place(values, on_device) for values in arrays]

    constants = place

    def steps(
        self,
        steps: Sequence[Step],
        memories: Sequence[Array | DeviceBuffer],
        scratch: int = 0,
        rotated: tuple[int, Array] | None = None,
    ) -> Steps:
        context = self.machine.context(self.engine, any(isinstance(memory, DeviceBuffer) for memory in memories))
        made = Steps(context, steps, memories, memories, scratch=scratch)
        if rotated:
            base, cold = rotated
            ring, _ = self._rings.setdefault(id(cold), (Ring(cold.ctypes.data, cold.nbytes, 0), cold))
            made.rotate(base, ring, memories[base].nbytes)
        return made

    def judge(self, memory: Array | DeviceBuffer, result: View, values: Array, slack: Array, untouched: int) -> Attempt:
        host = np.empty(memory.nbytes, np.uint8) if isinstance(memory, DeviceBuffer) else memory

        def attempt(steps: Steps, error_factor: float) -> Callable[[], Array]:
            def contents() -> Array:
                host.view(np.uint32)[:] = untouched
                if isinstance(memory, DeviceBuffer):
                    memory.copy(host, to_device=True)
                steps.run()
                if isinstance(memory, DeviceBuffer):
                    memory.copy(host, to_device=False)
                return host

            return contents

        return attempt

    def probe(self, plans: Sequence[Steps], sample_seconds: float, tries: int) -> tuple[Array, Array]:
        seconds, repeats = np.zeros(len(plans)), np.zeros(len(plans), np.intc)
        handles, results = array(c_void_p, [plan.handle for plan in plans]), (seconds.ctypes.data, repeats.ctypes.data)
        self.engine.native.probe_plans(handles, len(plans), tries, sample_seconds, *results)
        return seconds, repeats

    def time(self, plans: Sequence[Steps], repeats: Sequence[int], rounds: int) -> Array:
        return time_interleaved(plans, repeats, rounds)

    def pace(self, plans: Sequence[Steps], rounds: int, interval: float) -> Array:
        return time_paced(plans, range(rounds), interval)

    def make_ready(self, plan: Steps, interval: float, warm: float) -> None:
        make_ready(plan, interval, warm)

    def timed(self, plan: Steps) -> Callable[[], float]:
        seconds = plan.time()
        plan.raise_failure()
        return lambda: seconds

    def traced(self, plan: Steps) -> Callable[[], tuple[float, Array]]:
        trace = plan.trace()
        return lambda: trace

    def profile(self, plans: Sequence[Steps]) -> list[Array]:
        found: list[Array] = []
        for plan in plans:
            if not found or found[-1].sum() < LONG_PLAN:
                plan.time()
            found.append(plan.profile())
        return found

    def bind(self, plan: Plan, constants: Mapping[str, Array], shared: Any) -> WholePlan:
        """Plans run in turn, so they share an arena: where one lies is worth more than some kernels differ by."""
        bound = _LocalPlan(self.engine, plan, constants, shared)
        if len(self._arena) <= plan.arena_size:
            self._arena = Heap().allocate(2 * plan.arena_size + 1)  # what no plan touches takes no memory
        bound.use_arena(self._arena[: plan.arena_size + 1])
        return bound


class _LocalPlan(BoundPlan):
    def use_arena(self, arena: Array) -> None:
        self._arena = arena
        self.steps.bind(self.program.arena_base, arena)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        self._arena[:] = 0  # or another plan's results could stand in for those that this one fails to write
        outputs = list(map(unwritten, self.program.outputs.values()))
        self._tensors = [*(np.array(values, order="C") for values in inputs), *outputs]
        self.steps.run(self._tensors)
        return [values.copy() for values in outputs]
