"""Tunes that do not depend on how fast or how busy the machine is.

Every tune in the tests' own process runs on a clock that only work moves, so a budget always buys the same trials.
`simulated_tune` also has a made-up machine, takes its times from a function, and builds and runs nothing.
"""

import math
import zlib
from contextlib import contextmanager
from threading import Lock
from types import SimpleNamespace
from unittest.mock import patch
from weakref import WeakKeyDictionary

import numpy as np

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.machine import Machine
from autotune.backends.opencl.device import OpenclDevice
from autotune.cache import Store, TransferCosts
from autotune.families import default_pick
from autotune.planning.model import Model
from autotune.planning.planner import decide
from autotune.runtime.sources import Sources
from autotune.selection.lookup import Knowledge
from autotune.tuning.api import Request, tune_request
from autotune.tuning.budget import Clock, OutOfTimeError
from autotune.tuning.measure.executor import Executor
from autotune.tuning.measure.measurer import Measurer
from autotune.tuning.measure.remote_worker import RemoteWorker
from autotune.tuning.measure.whole_model import WholeModel
from autotune.tuning.measure.worker import Worker
from autotune.tuning.race import playoff, race
from autotune.tuning.report import Progress
from autotune.tuning.settings import checked_settings

BUILD_SECONDS = 0.4  # for each kernel on each compiler, whether or not another test has left it on disk
CALL_SECONDS = 0.005
PATIENCE = 300  # real seconds, for a call that is not meant to hang
DESK = Machine(CpuDevice("desk", "1", "avx2", 32768, 1 << 20, 2))
GPU = OpenclDevice("gpu", "vendor", "OpenCL 3.0", "GPU", 8, 256, (256,) * 3, 32768, 4, 0, "1")


class WorkTime:
    def __init__(self):
        self.seconds, self._lock, self._built = 0.0, Lock(), WeakKeyDictionary()

    def monotonic(self):
        return self.seconds

    def sleep(self, seconds):
        with self._lock:
            self.seconds += seconds

    def build(self, measurer, kernels):
        built = self._built.setdefault(measurer, set())
        with measurer.clock.phase("compiling"):
            self.sleep(BUILD_SECONDS * math.ceil(len(set(kernels) - built) / min(measurer.compilers, 8)))
        built.update(kernels)


def _is_to_hang(method, arguments):
    """Whether a call verifies a kernel whose file or constant is `hang`."""
    if method not in (Executor.verify, Executor.verify_until_failure):
        return False
    candidates = [arguments] if method is Executor.verify else arguments[0]
    kernels = [launch.kernel for _, launch, _ in candidates]
    return any("hang" in (kernel.file.stem, *dict(kernel.constants).values()) for kernel in kernels)


def use_work_time(monkeypatch):
    """Real kernels are still built, checked and timed. Only one that is meant to hang keeps its real deadline."""
    time, start, compile_kernels = WorkTime(), Clock.__init__, Measurer.compile

    def charged_compile(measurer, kernels, **options):
        time.build(measurer, kernels := list(kernels))
        compile_kernels(measurer, kernels, **options)

    def charged(call):
        def charged_call(worker, seconds, method, *arguments):
            time.sleep(CALL_SECONDS)
            if getattr(Executor, method.__name__, None) is method and not _is_to_hang(method, arguments):
                seconds = PATIENCE
            return call(worker, seconds, method, *arguments)

        return charged_call

    monkeypatch.setattr(Clock, "__init__", lambda clock, started=None, own=time: start(clock, None, own))
    monkeypatch.setattr(Measurer, "compile", charged_compile)
    for kind in (Worker, RemoteWorker):
        monkeypatch.setattr(kind, "call", charged(kind.call))


def scattered(problem, pick, machine):
    """Seconds: 1 ms for the default, and from half to twice that for any other."""
    if pick == default_pick(problem, machine.devices[pick.backend]):
        return 1e-3
    return 1e-3 * 2 ** (zlib.crc32(repr((problem.text, pick)).encode()) / 2**31 - 1)


class SimulatedMeasurer(Measurer):
    def __init__(self, machine, clock, time, seconds, note):
        super().__init__(machine, SimpleNamespace(runtime=lambda: SimpleNamespace(content=b"")), clock, 0, note)
        self._time, self._seconds = time, seconds

    def compile(self, kernels, **_):
        self._time.build(self, list(kernels))

    def load(self, worker, kernels):
        pass

    def peak(self):
        return math.inf

    def link(self, backends):
        return TransferCosts(1e-3, 1e-3, 0.1, 0.1, 1e-3, 1e-3) if set(backends) - {"cpu"} else None

    def binaries(self, *plans):
        return []

    def _failure(self, worker, task, pick):
        return ""

    def _timed(self, task, picks, method, *arguments):
        if self.clock.elapsed >= self._ends:
            raise OutOfTimeError
        self._time.sleep(CALL_SECONDS)
        seconds = np.array([self._seconds(task.problem, pick, self.machine) for pick in picks])
        contest = race if method is Executor.race else playoff
        return contest(lambda keys, rounds: np.tile(seconds[keys], (rounds, 1)), 0, range(1, len(picks)), *arguments)


class SimulatedModel(WholeModel):
    """A plan takes the time of its layers, and what `overhead(planned, interval)` adds."""

    def __init__(self, measurer, samples, interval, seconds, overhead):
        super().__init__(measurer, samples, interval)
        self._seconds, self._overhead = seconds, overhead

    def _bind(self, contender):
        return 0.0

    def _layers(self, planned):
        pairs = zip(planned.network.layers, planned.decisions.picks, strict=True)
        return [self._seconds(layer.problem, pick, planned.machine) for layer, pick in pairs]

    def time(self, contenders, rounds):
        plans = [contender.planned for contender in contenders]
        return np.tile([sum(self._layers(p)) + self._overhead(p, self.interval) for p in plans], (rounds, 1))

    def profile(self, contenders, rounds):
        """The overhead shows in the last layer."""
        plans = [(self._layers(one.planned), self._overhead(one.planned, 0)) for one in contenders]
        return [np.tile([*layers[:-1], layers[-1] + overhead], (rounds, 1)) for layers, overhead in plans]


def make_narrow_faster(monkeypatch):
    """Plans run for real, and so lose what they do, but take their time from this table."""
    speeds = {"": 1, "bf16x3": 0.5, "int16": 2, "fp16": 1.2, "bf16": 1.3, "int8": 4}

    def profile(whole, contenders, rounds):
        networks = (contender.planned.network for contender in contenders)
        seconds = [[1e-6 + 1e-11 * a.problem.flops / speeds[a.problem.arithmetic] for a in n.layers] for n in networks]
        return [np.tile(own, (rounds, 1)) for own in seconds]

    def time(whole, contenders, rounds):
        return np.stack([own.sum(axis=1) for own in profile(whole, contenders, rounds)], 1)

    monkeypatch.setattr(WholeModel, "profile", profile)
    monkeypatch.setattr(WholeModel, "time", time)
    monkeypatch.setattr(
        "autotune.tuning.stages.formats._Choice._promising",
        lambda _, problem, formats: {name: 1 / speeds[name] for name in formats},
    )


def simulated_tune(subject, cache, budget, machine=DESK, *, seconds=scattered, overhead=lambda *_: 0, **settings):
    """Like `autotune.tune`, where a pick takes `seconds(problem, pick, machine)`."""
    time = WorkTime()

    @contextmanager
    def measuring(model, machine, samples, sources, clock, interval_ms, notes):
        measurer = SimulatedMeasurer(machine.core_sets()[0], clock, time, seconds, notes.note)
        yield measurer, SimulatedModel(measurer, samples, interval_ms / 1e3, seconds, overhead)

    progress, only_retime = settings.pop("progress", Progress()), settings.pop("only_retime", False)
    start = settings.pop("start", default_pick)
    settings = checked_settings(budget, shipped=False, **settings)
    request = Request(subject, settings, Sources.of(cache), only_retime=only_retime, measuring=measuring, start=start)
    with patch("autotune.tuning.api.reach_machine", return_value=machine):
        return tune_request(request, progress, Clock(None, time))


def served(graph, cache, machine=DESK, side="auto"):
    return decide(Model(graph), machine, side, Knowledge(Store(cache).read(), shipped=False))


def layers_of(planned):
    return list(zip((layer.problem for layer in planned.network.layers), planned.decisions.picks, strict=True))
