"""Everything that executes a candidate, and so may crash or hang. It runs in a worker process, or else on a target
whose kernels run on another device."""

import os
import signal
import threading
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from cachetools import LRUCache

from autotune.backends.backend import Backend, Code, backend_of
from autotune.backends.cpu.launch import FunctionLaunch
from autotune.backends.device import CPU
from autotune.backends.machine import Machine
from autotune.cache import TransferCosts
from autotune.families import Launch
from autotune.graph.layers import Layer
from autotune.graph.view import View
from autotune.native.engine import Engine
from autotune.ops import Array
from autotune.planning.plan import Plan
from autotune.tuning.measure import probes
from autotune.tuning.measure.harness import LaunchTimer, LayerHarness, cold_weights
from autotune.tuning.measure.segments import harness_for
from autotune.tuning.measure.target import LONG_PLAN, LocalTarget, Target, WholePlan
from autotune.tuning.race import PlayoffResult, RaceResult, playoff, race

PLAN_SAMPLE_SECONDS = Backend.sample_seconds  # a whole plan may use any backend
HOPELESS = 2.0  # a candidate this many times slower than the incumbent in a first probe is not raced
LONG_RUN, LONG_HOPELESS = 5e-4, 1.3  # seconds, from which the probe is steady enough for this lower factor
DENSE = 30  # operations for each byte, from which a run hardly depends on what the last one left in the cache


class Executor:
    def __init__(self, target: Target, cold_floats: int) -> None:
        self._target, self._cold_floats = target, cold_floats
        self._arrays: dict[int, Array] = {}
        self._constants: dict[Any, Mapping[str, Array]] = {}
        self._packed: dict[Any, weakref.WeakValueDictionary[Any, Any]] = {}
        self._plans: dict[str, WholePlan] = {}
        self._ends: dict[str, tuple[Mapping[str, View], Mapping[str, View]]] = {}
        self._long_plans: set[str] = set()
        self._waits: dict[str, float] = {}
        self.forget_harnesses()

    def forget_harnesses(self) -> None:
        room = self._target.room(self._cold_floats)
        self._harnesses = LRUCache[Any, LayerHarness](room, lambda harness: min(harness.bytes, room))
        self._cold: Any = None
        self._gauge: Callable[[float], float] | None = None

    def use_cores(self, machine: Machine) -> None:
        self._target.machine = machine

    def use_cold_floats(self, floats: int) -> None:
        self._cold_floats = floats
        self.forget_harnesses()

    def load(self, backend: str, code: Code, symbols: Sequence[str]) -> None:
        self._target.load(self._target.machine.devices[backend], code, symbols)

    def binary(self, backend: str, symbol: str) -> bytes:
        return self._target.binary(self._target.machine.devices[backend], symbol)

    def peak(self) -> float:
        return probes.measure_peak(self._target)

    def device_speed(self, backend: str, seconds: float) -> float:
        self._gauge = self._gauge or probes.speed_gauge(self._target, self._target.machine.devices[backend])
        return self._gauge(seconds)

    def link(self, backend: str) -> TransferCosts:
        return probes.measure_link(self._target, self._target.machine.devices[backend])

    # One layer

    def _harness(self, layer: Layer, backend: str) -> LayerHarness:
        if self._cold is None and self._cold_floats:
            self._cold = cold_weights(self._target, self._cold_floats)
        harness = self._harnesses.pop((layer, backend), None) or harness_for(self._target, layer, backend, self._cold)
        return self._harnesses.setdefault((layer, backend), harness)  # at the size that it has grown to

    def prepare(self, layer: Layer, backend: str) -> None:
        self._harness(layer, backend)

    def open_function(self, launch: FunctionLaunch) -> None:
        launch.open()

    def verify(self, layer: Layer, launch: Launch, error_factor: float) -> str:
        return self._harness(layer, launch.kernel.backend).verify(launch, error_factor)

    def verify_until_failure(self, candidates: Sequence[tuple[Layer, Launch, float]]) -> list[str]:
        """Nothing that ran after a failure can be trusted, so the verdicts end with it."""
        waiting = [
            self._harness(layer, launch.kernel.backend).start_verifying(launch, error_factor)
            for layer, launch, error_factor in candidates
        ]
        verdicts = []
        for verdict in waiting:
            verdicts.append(verdict())
            if verdicts[-1]:
                break
        return verdicts

    def _timer(self, layer: Layer, launches: Sequence[Launch]) -> LaunchTimer:
        if (backend := launches[0].kernel.backend) not in self._waits:
            self._waits[backend] = probes.measure_wait(self._target, self._target.machine.devices[backend])
        return self._harness(layer, backend).timer(launches, self._waits[backend])

    def race(self, layer: Layer, launches: Sequence[Launch]) -> RaceResult[int]:
        """The first launch is the incumbent. Results are by position."""
        timer = self._timer(layer, launches)
        first = timer.first_seconds.tolist()
        is_long = launches[0].kernel.backend == CPU and first[0] > LONG_RUN
        limit = LONG_HOPELESS * first[0] if is_long else HOPELESS * first[0]
        hopeless = {i: seconds / first[0] for i, seconds in enumerate(first) if seconds > limit}
        if launches[0].kernel.backend == CPU and layer.problem.flops > DENSE * layer.problem.bytes:
            timer.skip_warm_ups()
        result = race(timer, 0, [index for index in range(1, len(launches)) if index not in hopeless])
        return RaceResult(result.winner, result.seconds, result.ratios | hopeless)

    def playoff(self, layer: Layer, launches: Sequence[Launch], rounds: int) -> PlayoffResult[int]:
        return playoff(self._timer(layer, launches), 0, range(1, len(launches)), rounds)

    # A whole model

    def add_constants(self, arrays: Mapping[int, Array]) -> None:
        self._arrays |= arrays

    def name_constants(self, form: Any, keys: Mapping[str, int]) -> None:
        """Forms share the packed weights that they can, or they would differ by where those lie."""
        own, packed = {name: self._arrays[key] for name, key in keys.items()}, weakref.WeakValueDictionary[Any, Any]()
        for other, constants in self._constants.items():
            for (on_device, packing), memory in self._packed[other].items():
                if all(own.get(view.buffer) is constants[view.buffer] for view in packing.operands):
                    packed[on_device, packing] = memory
        self._constants[form], self._packed[form] = own, packed

    def add_plan(self, name: str, form: Any, plan: Plan, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Bind a plan, run it once, and return its outputs."""
        self._harnesses.clear()
        self._long_plans.discard(name)
        self._plans[name] = self._target.bind(plan, self._constants[form], self._packed[form])
        self._ends[name] = plan.inputs, plan.outputs
        return self.run_plan(name, inputs)

    def run_plan(self, name: str, inputs: Mapping[str, Array]) -> dict[str, Array]:
        firsts, lasts = self._ends[name]
        # A lone problem's tensors lie in its own layout, which need not be the order of their axes.
        memories = [np.empty(view.shape, view.dtype.numpy) for view in firsts.values()]
        for memory, (tensor, view) in zip(memories, firsts.items(), strict=True):
            view.of(memory)[...] = inputs.get(tensor, 0)  # a sample has no seed
        outputs = zip(lasts.items(), self._plans[name].run(memories), strict=True)
        return {tensor: view.of(memory).copy() for (tensor, view), memory in outputs}

    def keep_plans(self, names: Sequence[str]) -> None:
        self._plans = {name: self._plans[name] for name in names if name in self._plans}

    def time_plans(self, names: Sequence[str], rounds: int, interval: float) -> Array:
        plans = [self._plans[name].steps for name in names]
        if interval:
            return self._target.pace(plans, rounds, interval)
        if self._long_plans.issuperset(names):
            return self._target.time(plans, [0] * len(plans), rounds)
        # Repeats would share one wait for the device, which a model pays at each run.
        waits = [bool(self._plans[name].program.slots) for name in names]
        seconds, repeats = self._target.probe(plans, PLAN_SAMPLE_SECONDS, 1)
        self._long_plans.update(
            name for name, own, wait in zip(names, seconds, waits, strict=True) if own > LONG_PLAN and not wait
        )
        return self._target.time(
            plans, np.where(waits, 1, repeats * (not self._long_plans.issuperset(names))).tolist(), rounds
        )

    def profile_plans(self, names: Sequence[str], rounds: int) -> list[Array]:
        """Each plan's seconds as rounds × layers, each from a run that follows a warm-up of its plan."""
        plans = [self._plans[name] for name in names] * rounds
        samples = zip(plans, self._target.profile([plan.steps for plan in plans]), strict=True)
        by_layer = [[seconds[own.start : own.stop].sum() for own in plan.layer_steps] for plan, seconds in samples]
        return [np.array(by_layer[first :: len(names)]) for first in range(len(names))]


_executor: Executor | None = None


def enter_worker(parent: int) -> None:
    """The tuner handles Ctrl-C and reports failures; a worker stays silent, and ends with its parent."""
    from joblib.externals.loky import process_executor

    # Where psutil is installed, loky takes growth of 300 MB for a leak, and replaces the process without its executor.
    process_executor._USE_PSUTIL = False
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    silence = os.open(os.devnull, os.O_WRONLY)
    for stream in (1, 2):
        os.dup2(silence, stream)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def open_executor(machine: Machine, library: bytes, cold_floats: int) -> None:
    global _executor
    # numpy has its one thread by now. Torch should have as many as in an application: each change costs it time.
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(machine.cpu.threads)))
    if machine.beside:
        backend_of(machine.beside).attached(machine.beside)  # which readies its driver
    _executor = Executor(LocalTarget(Engine(library), machine), cold_floats)


def at_executor(method: Callable[..., Any], *arguments: Any) -> Any:
    return method(_executor, *arguments)
