"""What runs inside a worker process: everything that executes a candidate, and so may crash or hang."""

import math
import os
import signal
import threading
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from autotune.backends.engine import Engine
from autotune.backends.machine import Machine
from autotune.backends.opencl_discovery import find_opencl
from autotune.backends.steps import time_interleaved
from autotune.cache import Link
from autotune.families import Launch
from autotune.graph.layers import Layer
from autotune.ops import Array
from autotune.runtime.binding import BoundPlan
from autotune.runtime.plan import Plan
from autotune.tuning import probes
from autotune.tuning.bench import SAMPLE_SECONDS, Bench, ColdWeights
from autotune.tuning.pacing import time_paced
from autotune.tuning.race import PlayoffResult, RaceResult, playoff, race

PLAN_SAMPLE_SECONDS = max(SAMPLE_SECONDS.values())  # a whole plan may use either backend
BENCH_BYTES = 192 << 20
HOPELESS = 2.0  # a candidate this many times slower than the incumbent in a first probe is not raced


class Station:
    def __init__(self, machine: Machine, runtime: bytes, cold_floats: int) -> None:
        if machine.opencl:
            next(
                device for device in find_opencl() if device == machine.in_precision("fp32").opencl
            )  # which readies its loader
        self.machine, self.engine = machine, Engine(runtime)
        self._cold = ColdWeights(cold_floats) if cold_floats else None
        self._benches: dict[tuple[Layer, str], Bench] = {}
        self._constants: dict[Any, Mapping[str, Array]] = {}
        self._packed: dict[Any, weakref.WeakValueDictionary[Any, Any]] = {}
        self._plans: dict[str, tuple[BoundPlan, list[Array]]] = {}

    def use_cores(self, machine: Machine) -> None:
        self.machine, self._benches = machine, {}

    def load(self, code: bytes | str, symbols: Sequence[str]) -> None:
        """A CPU library, or the source of an OpenCL program."""
        if isinstance(code, bytes):
            self.engine.load(code, symbols)
        elif self.machine.opencl:
            self.engine.queue(self.machine.opencl).build(code, symbols)

    def binary(self, symbol: str) -> bytes:
        """Of the OpenCL program that holds a kernel."""
        assert self.machine.opencl
        queue = self.engine.queue(self.machine.opencl)
        return queue.binary(queue.programs[symbol])

    def peak(self) -> float:
        return probes.measure_peak(self.engine, self.machine.cpu)

    def link(self) -> Link:
        return probes.measure_link(self.engine, self.machine)

    # One layer

    def _bench(self, layer: Layer, backend: str) -> Bench:
        bench = self._benches.pop((layer, backend), None) or Bench(
            self.engine, self.machine, layer, backend, self._cold
        )
        while self._benches and bench.bytes + sum(other.bytes for other in self._benches.values()) > BENCH_BYTES:
            del self._benches[next(iter(self._benches))]
        self._benches[layer, backend] = bench
        return bench

    def prepare(self, layer: Layer, backend: str) -> None:
        self._bench(layer, backend)

    def verify(self, layer: Layer, launch: Launch, error_factor: float) -> str:
        return self._bench(layer, launch.kernel.backend).verify(launch, error_factor)

    def race(self, layer: Layer, launches: Sequence[Launch]) -> RaceResult[int]:
        """The first launch is the incumbent. Results are by position."""
        timer = self._bench(layer, launches[0].kernel.backend).timer(launches)
        first = [timer.probe(index) for index in range(len(launches))]
        hopeless = {i: seconds / first[0] for i, seconds in enumerate(first) if seconds > HOPELESS * first[0]}
        result = race(timer, 0, [index for index in range(1, len(launches)) if index not in hopeless])
        return RaceResult(result.winner, result.seconds, result.ratios | hopeless)

    def playoff(self, layer: Layer, launches: Sequence[Launch], rounds: int) -> PlayoffResult[int]:
        timer = self._bench(layer, launches[0].kernel.backend).timer(launches)
        return playoff(timer, 0, range(1, len(launches)), rounds)

    # A whole model

    def set_constants(self, form: Any, constants: Mapping[str, Array]) -> None:
        self._constants[form], self._packed[form] = constants, weakref.WeakValueDictionary()

    def add_plan(self, name: str, form: Any, plan: Plan, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Bind a plan, run it once, and return its outputs."""
        self._benches.clear()
        bound = BoundPlan(self.engine, plan, self._constants[form], self._packed[form])
        arrays = [np.full(view.end, np.nan, np.float32) for view in (*plan.inputs.values(), *plan.outputs.values())]
        for array, (tensor, view) in zip(arrays, plan.inputs.items(), strict=False):
            view.of(array)[...] = inputs[tensor]
        bound.steps.run(arrays)
        self._plans[name] = bound, arrays  # the plan keeps pointing at them
        outputs = zip(plan.outputs.items(), arrays[len(plan.inputs) :], strict=True)
        return {tensor: view.of(array).copy() for (tensor, view), array in outputs}

    def keep_plans(self, names: Sequence[str]) -> None:
        self._plans = {name: self._plans[name] for name in names if name in self._plans}

    def time_plans(self, names: Sequence[str], rounds: int) -> Array:
        plans = [self._plans[name][0].steps for name in names]
        repeats = [math.ceil(PLAN_SAMPLE_SECONDS / max(steps.time(), 1e-6)) for steps in plans]
        return time_interleaved(self.engine, plans, repeats, rounds)

    def pace_plans(self, names: Sequence[str], rounds: int, interval: float) -> Array:
        return time_paced([self._plans[name][0].steps for name in names], rounds, interval)

    def profile_plans(self, names: Sequence[str], rounds: int) -> Array:
        """Seconds as rounds × plans × layers, each from a run that follows a warm-up of its plan."""
        samples = []
        for _ in range(rounds):
            for name in names:
                bound = self._plans[name][0]
                bound.steps.time()
                samples.append(bound.steps.profile()[bound.layer_steps])
        return np.reshape(samples, (rounds, len(names), -1))


_station: Station | None = None


def enter_worker(parent: int) -> None:
    """The tuner handles Ctrl-C and reports failures; a worker stays silent, and ends with its parent."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    silence = os.open(os.devnull, os.O_WRONLY)
    for stream in (1, 2):
        os.dup2(silence, stream)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def open_station(machine: Machine, runtime: bytes, cold_floats: int) -> None:
    global _station
    _station = Station(machine, runtime, cold_floats)


def at_station(method: Callable[..., Any], *arguments: Any) -> Any:
    return method(_station, *arguments)
