"""Compiles, verifies and times candidates. It never compiles while it times, and it survives any candidate."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from joblib import Parallel, delayed

from autotune.backends.backend import backend_of
from autotune.backends.cpu.compiler import BuildError
from autotune.backends.cpu.discovery import find_cpu
from autotune.backends.cpu.launch import FunctionLaunch
from autotune.backends.device import CPU, Device
from autotune.backends.kernel import NO_KERNEL, Kernel, apart
from autotune.backends.machine import Machine
from autotune.cache import TransferCosts
from autotune.cache.binaries import Binary
from autotune.errors import InputError, warn
from autotune.families import Pick
from autotune.remote.board import Board
from autotune.runtime.builder import Builder, compile_unit, units
from autotune.tuning.budget import Clock, OutOfTimeError
from autotune.tuning.measure.executor import Executor
from autotune.tuning.measure.other_load import OtherLoad
from autotune.tuning.measure.probes import peak_kernel
from autotune.tuning.measure.remote_worker import RemoteWorker
from autotune.tuning.measure.thermostat import GpuThermostat, Thermostat
from autotune.tuning.measure.worker import R, Worker, WorkerError, WorkerTimeoutError
from autotune.tuning.task import Task

RUN_SECONDS = 3.0  # the deadline of a run, besides an allowance for the layer's size
COMPILE_SECONDS = 20.0  # the deadline of a driver's build, besides an allowance for each kernel
SLOWEST = 2e8  # operations or bytes per second, below which a kernel counts as hung
MOST_WORKERS = 3

Entries = Sequence[tuple[Task, Pick]]


class Measurer:
    def __init__(
        self, machine: Machine, builder: Builder, clock: Clock, cold_floats: int, note: Callable[[str], None] = warn
    ) -> None:
        self.machine, self.clock, self._builder = machine, clock, builder
        # Where a driver compiles on one core and keeps the result on disk, several workers can build side by side.
        several = machine.beside and backend_of(machine.beside).compiles_at_launch(machine.beside)
        colds = [cold_floats, *[0] * (min(machine.cpu.threads, MOST_WORKERS) - 1 if several else 0)]
        self.workers: Sequence[Worker]
        if isinstance(machine, Board):
            self.compilers, self._runtimes = find_cpu().threads, []
            self.workers = [RemoteWorker(machine, number, cold) for number, cold in enumerate(colds)]
        else:
            self.compilers, self._runtimes = machine.cpu.threads, [builder.runtime()]
            self.workers = [Worker(machine, self._runtimes[0].content, cold) for cold in colds]
        self._thermostat = Thermostat(self.peak, clock, note)
        # OpenCL on a CPU has no clock of its own.
        gpu = machine.beside if machine.beside and machine.beside.kind != "CPU" else None
        self._gpu_probes = backend_of(gpu).probes(gpu) if gpu else None
        self._gpu_thermostat = GpuThermostat(self._gpu_speed, clock, note)
        self.others, self._note = OtherLoad(0 if isinstance(machine, Board) else machine.cpu.threads), note
        self._has_warned = False
        self.units: dict[str, Binary] = {}
        self.broken: dict[str, str] = {}
        """Why each kernel that did not compile failed."""
        self.trials = 0
        self._ends = math.inf

    def close(self) -> None:
        for worker in self.workers:
            worker.stop()
        if isinstance(self.machine, Board):
            self.machine.connection.close()

    @property
    def seconds_per_byte(self) -> float:
        """What the link to a remote device has cost so far."""
        return self.machine.connection.seconds_per_byte if isinstance(self.machine, Board) else 0

    def at_steady_clock(self, ready: Callable[[], None], measure: Callable[[], R], *, on_device: bool) -> R:
        """Takes a timing once no processor throttles and the GPU is warm, and again if the GPU's clock fell meanwhile.
        Only a board's CPU is watched: on other machines the reference kernel would only show their neighbours.
        `ready` gives the worker what `measure` needs."""
        if isinstance(self.machine, Board):
            with suppress(WorkerError):
                self._thermostat.wait(self._ends - self.clock.elapsed)
        ready()
        if not (on_device and self._gpu_probes):
            return measure()
        if not self._warm_gpu():
            ready()  # the worker may have been lost
            return measure()
        result = measure()
        with suppress(WorkerError, OutOfTimeError):
            if not self._gpu_thermostat.has_held() and self.clock.left > 0 and self._warm_gpu():
                return measure()
        return result

    def _warm_gpu(self) -> bool:
        """False where it cannot run the reference kernel."""
        try:
            self._gpu_thermostat.wait(self._ends - self.clock.elapsed)
        except WorkerError:
            self._gpu_probes = None
        return bool(self._gpu_probes)

    def _gpu_speed(self, seconds: float) -> float:
        assert self._gpu_probes
        self.load(worker := self.workers[0], [kernel := self._gpu_probes.peak])
        if failure := self.broken.get(kernel.symbol):
            raise WorkerError(failure)
        return worker.call(COMPILE_SECONDS, Executor.device_speed, kernel.backend, seconds)

    def is_disturbed(self) -> bool:
        """Whether other programs had the cores during the timing that has just ended."""
        if (is_busy := self.others.is_busy()) and not self._has_warned:
            self._has_warned = True
            self._note(f"{self.others.in_words}; no time is stored while they do")
        return is_busy

    def peak(self) -> float:
        """The CPU's."""
        kernel, worker = peak_kernel(self.machine.cpu), self.workers[0]
        self.compile([kernel], keep=True)
        if failure := self.broken.get(kernel.symbol):
            raise InputError(failure)
        self.load(worker, [kernel])
        return worker.call(COMPILE_SECONDS, Executor.peak)

    def link(self, backends: Sequence[str]) -> TransferCosts | None:
        """To the device beside the CPU, which is not trusted before a worker has run a kernel on it."""
        worker, device = self.workers[0], self.machine.beside
        if not device or device.backend not in backends:
            return None
        backend = backend_of(device)
        try:
            if backend.is_native:
                with self.clock.phase(f"building {backend.title}"):
                    self.load(worker, [idle := backend.idle_kernel()])
                if failure := self.broken.get(idle.symbol):
                    raise WorkerError(failure)
            return worker.call(6 * COMPILE_SECONDS, Executor.link, device.backend)
        except WorkerError as error:
            remedy = f"{device.remedy}, take another from `autotune devices`, or use --device cpu"
            raise InputError(f"{device.name} cannot run {backend.title} kernels ({error}); {remedy}") from None

    def use_cores(self, machine: Machine) -> None:
        self.machine = machine
        for worker in self.workers:
            worker.use_cores(machine)

    @contextmanager
    def within(self, seconds: float) -> Iterator[None]:
        """Calls that would end later than this are cut short with OutOfTimeError."""
        self._ends = self.clock.elapsed + seconds
        try:
            yield
        finally:
            self._ends = math.inf

    def _call(self, worker: Worker, seconds: float, method: Callable[..., Any], *arguments: Any) -> Any:
        left = self._ends - self.clock.elapsed
        if left <= 0:
            raise OutOfTimeError
        try:
            return worker.call(min(seconds, left), method, *arguments)
        except WorkerTimeoutError:
            if left < seconds:
                raise OutOfTimeError from None
            raise

    # Compiling

    def compile(self, kernels: Iterable[Kernel], *, keep: bool = False) -> None:
        """Run the compiler on the kernels that are new, on every core. `keep` looks for them on disk, and leaves them
        there."""
        kernels, jobs = list(kernels), []
        for device in self.machine.devices.values():
            if backend_of(device).is_native and not backend_of(device).builds_on_device:
                if keep:
                    self._add(*self._builder.stored(device, (kernel.symbol for kernel in self._new(kernels, device))))
                parts = units(self._new(kernels, device), self.compilers)
                jobs += [partial(self._compile_unit, unit, device) for unit in parts]
        with self.clock.phase("compiling"):
            built = _side_by_side(jobs, self.compilers)
        if keep:
            self._builder.remember([binary for binaries in built for binary in binaries or ()])

    def _new(self, kernels: Iterable[Kernel], device: Device) -> list[Kernel]:
        own = (kernel for kernel in dict.fromkeys(kernels) if kernel.backend == device.backend and kernel != NO_KERNEL)
        return [kernel for kernel in own if kernel.symbol not in self.units and kernel.symbol not in self.broken]

    def _add(self, *binaries: Binary) -> None:
        self.units |= {symbol: binary for binary in binaries for symbol in binary.symbols}

    def _compile_unit(self, kernels: Sequence[Kernel], device: Device) -> list[Binary]:
        try:
            self._add(binary := compile_unit(kernels, device))
        except BuildError as error:
            if len(kernels) > 1:
                return [binary for kernel in kernels for binary in self._compile_unit([kernel], device)]
            self.broken[kernels[0].symbol] = str(error)
            return []
        return [binary]

    def load(self, worker: Worker, kernels: Sequence[Kernel]) -> None:
        """Get kernels into a worker, whose driver builds the new ones together. Those that fail end up in `broken`."""
        if (device := self.machine.beside) and backend_of(device).builds_on_device:
            for new in apart(self._new(kernels, device)):
                self._build_unit(worker, new, device)
        for kernel in kernels:
            if kernel.symbol in self.units and kernel.symbol not in worker.holds:
                try:
                    self._load_unit(worker, kernel.backend, self.units[kernel.symbol])
                except WorkerError as error:
                    if not kernel.foreign:
                        raise
                    self.broken[kernel.symbol] = f"did not load: {error}"
                    del self.units[kernel.symbol]

    def _build_unit(self, worker: Worker, kernels: Sequence[Kernel], device: Device) -> None:
        try:
            self._load_unit(worker, device.backend, unit := compile_unit(kernels, device))
            self._add(unit)
        except WorkerError as error:
            if len(kernels) == 1:
                self.broken[kernels[0].symbol] = f"did not build: {error}"
                return
            for kernel in kernels:
                self._build_unit(worker, [kernel], device)

    def _load_unit(self, worker: Worker, backend: str, unit: Binary) -> None:
        self._call(worker, _build_deadline(unit), Executor.load, backend, unit.code, unit.symbols)
        worker.holds.update(unit.symbols)

    def binaries(self, *plans: Sequence[Kernel]) -> list[Binary]:
        """The runtime, and the code of these plans' kernels, which have been built. A driver that compiles at launch
        has a cache, and would compile all again to make a binary, so its source stands for one."""
        found, uses = list(self._runtimes), [set(kernels) for kernels in plans]
        by_unit, by_users = defaultdict[Binary, list[str]](list), defaultdict[object, list[Kernel]](list)
        for kernel in dict.fromkeys(chain(*plans)):
            device, unit = self.machine.devices[kernel.backend], self.units[kernel.symbol]
            if isinstance(unit.code, bytes) or backend_of(device).compiles_at_launch(device):
                by_unit[unit].append(kernel.symbol)
            else:
                by_users[tuple(kernel in used for used in uses)].append(kernel)
        found += [replace(unit, symbols=tuple(symbols)) for unit, symbols in by_unit.items()]
        return found + [binary for kernels in by_users.values() for binary in self._driver_binaries(kernels)]

    def _driver_binaries(self, kernels: Sequence[Kernel]) -> Iterator[Binary]:
        """Of these alone. Those that were built together with other candidates are built once more."""
        worker, device, symbols = self.workers[0], self.machine.devices[kernels[0].backend], {k.symbol for k in kernels}
        kept = [unit for unit in dict.fromkeys(self.units[k.symbol] for k in kernels) if symbols >= set(unit.symbols)]
        others = [kernel for kernel in kernels if self.units[kernel.symbol] not in kept]
        for unit in (*kept, *(compile_unit(part, device) for part in apart(others))):
            try:
                with self.clock.phase(f"building {backend_of(device).title}"):
                    if unit not in kept or not worker.holds.issuperset(unit.symbols):
                        self._load_unit(worker, device.backend, unit)
                    content = worker.call(_build_deadline(unit), Executor.binary, device.backend, unit.symbols[0])
                yield replace(unit, content=content)
            except WorkerError:
                continue  # the source still serves

    # Measuring

    def measure(self, entries: Entries) -> None:
        """Build all the candidates, verify them, and only then race those that pass. On this machine's CPU each task
        races as soon as it is verified, while the worker still has its buffers and its reference."""
        self.compile(task.launch(pick).kernel for task, pick in entries)
        in_turn, parts = not isinstance(self.machine, Board), defaultdict(list)
        for task, pick in entries:
            parts[task if in_turn and task.backend == CPU else None].append((task, pick))
        for part in parts.values():
            for task, picks in self._verify(part).items():
                self._race(task, picks)
                self.trials += len(picks)  # only now: a round that the deadline cuts short leaves no result

    def _verify(self, entries: Entries) -> dict[Task, list[Pick]]:
        """Check candidates, note those that fail, and return the others."""
        by_worker = defaultdict(list)
        for task, pick in entries:
            by_worker[task.worker].append((task, pick))
        passed: dict[Task, list[Pick]] = defaultdict(list)
        jobs = [partial(self._verify_on, self.workers[index], part, passed) for index, part in by_worker.items()]
        # A driver may make a kernel's machine code at its first launch.
        builders = (backend for task, _ in entries if (backend := backend_of(task.device)).builds_on_device)
        with self.clock.phase(next((f"building {backend.title}" for backend in builders), "verifying")):
            if not all(_side_by_side(jobs, len(jobs))):
                raise OutOfTimeError
        return passed

    def _verify_on(self, worker: Worker, entries: Entries, passed: dict[Task, list[Pick]]) -> bool:
        try:
            self.load(worker, [task.launch(pick).kernel for task, pick in entries])
            verdicts = self._verdicts_together(worker, entries) if isinstance(worker, RemoteWorker) else {}
            for task, pick in entries:
                failure = verdicts[task, pick] if (task, pick) in verdicts else self._failure(worker, task, pick)
                if failure:
                    self.trials += 1
                    task.note(pick, math.inf, failure)
                else:
                    passed[task].append(pick)
                    task.verified.add(pick)
        except OutOfTimeError:  # raised only once the other workers are idle too
            return False
        return True

    def _verdicts_together(self, worker: Worker, entries: Entries) -> dict[tuple[Task, Pick], str]:
        """In one exchange, as far as all goes well. A crash or a hang leaves its culprit to be found one by one."""
        built = [(task, pick) for task, pick in entries if task.launch(pick).kernel.symbol in self.units]
        candidates = [(task.layer, task.launch(pick), pick.family.error_factor(pick.config)) for task, pick in built]
        seconds = RUN_SECONDS + sum(_run_deadline(task) - RUN_SECONDS for task, _ in built)
        seconds += COMPILE_SECONDS * any(task.backend != CPU for task, _ in built)
        try:
            verdicts = self._call(worker, seconds, Executor.verify_until_failure, candidates)
        except WorkerError:
            return {}
        if any(verdicts):
            worker.stop()
        return dict(zip(built, verdicts, strict=False))

    def _failure(self, worker: Worker, task: Task, pick: Pick) -> str:
        launch = task.launch(pick)
        if not launch.is_native and isinstance(worker, RemoteWorker):
            return "it is Python code, which a remote device cannot run"
        if launch.kernel.symbol not in self.broken:
            self._ready(worker, task, [pick])
        if launch.kernel.symbol in self.broken:
            return self.broken[launch.kernel.symbol]
        seconds = _run_deadline(task) + COMPILE_SECONDS * (task.backend != CPU)
        try:
            if isinstance(launch, FunctionLaunch):  # it may import a library, or compile
                self._call(worker, 3 * COMPILE_SECONDS, Executor.open_function, launch)
            failure = self._call(
                worker, seconds, Executor.verify, task.layer, launch, pick.family.error_factor(pick.config)
            )
        except WorkerError as error:
            return str(error)
        if failure:
            worker.stop()  # it may have written anywhere
        return str(failure)

    def _ready(self, worker: Worker, task: Task, picks: Sequence[Pick]) -> None:
        """What a candidate's deadline must not pay for: its loading, and the reference."""
        self.load(worker, [task.launch(pick).kernel for pick in picks])
        if worker.prepared is not task:
            self._call(worker, 60 + _run_deadline(task), Executor.prepare, task.layer, task.backend)
            worker.prepared = None if isinstance(worker, RemoteWorker) else task  # which has no exchange to save

    def _timed(self, task: Task, picks: Sequence[Pick], method: Callable[..., Any], *arguments: Any) -> Any:
        worker, launches = self.workers[task.worker], [task.launch(pick) for pick in picks]
        runs = 200 * len(picks) * (task.seconds if task.seconds < math.inf else _run_deadline(task))
        seconds = 3 * _run_deadline(task) + runs + COMPILE_SECONDS * (task.backend != CPU)

        def ready() -> None:
            if task.device.separate and (backend := backend_of(task.device)).is_native:
                self.load(worker, [backend.idle_kernel()])  # which measures the wait
            self._ready(worker, task, picks)

        measure = partial(self._call, worker, seconds, method, task.layer, launches, *arguments)
        with self.clock.phase("timing"):
            return self.at_steady_clock(ready, measure, on_device=task.backend != CPU)

    def _race(self, task: Task, picks: Sequence[Pick]) -> None:
        """Time verified candidates against the task's winner, which the first becomes if there is none."""
        field = list(dict.fromkeys([task.winner, *picks] if task.winner else picks))
        try:
            result = self._timed(task, field, Executor.race)
        except WorkerError as error:
            suspects = [pick for pick in field if pick != task.winner]
            for pick in suspects:
                if len(suspects) > 1:
                    self._race(task, [pick])
                else:
                    task.note(pick, math.inf, str(error))
            return
        base, is_timed, is_disturbed = task.costs.get(field[0], 1.0), task.is_timed, self.is_disturbed()
        base = base if base < math.inf else 1.0
        for index, pick in enumerate(field):
            task.note(pick, base * result.ratios[index])
        if not is_disturbed:
            task.doubted -= set(field)
            task.winner, task.seconds, task.timings = field[result.winner], result.seconds, {}
            return
        task.doubted |= set(field) - {task.winner}
        if not task.winner or task.winner in task.doubted:
            lead = 0 if is_timed else _leader_under_load(field, result.winner)
            seconds = result.seconds * result.ratios[lead] / result.ratios[result.winner]
            task.winner, task.seconds, task.timings = field[lead], seconds, {}

    def playoff(self, task: Task, picks: Sequence[Pick], rounds: int) -> None:
        """Settle a task's finalists, the winner first, and take their times from fresh samples."""
        try:
            result = self._timed(task, picks, Executor.playoff, rounds)
        except WorkerError:
            return  # the race's result stands
        if is_disturbed := self.is_disturbed():
            if task.is_timed:
                return
        else:
            for index, pick in enumerate(picks):
                if pick in task.doubted:
                    task.note(pick, task.costs[picks[0]] * result.timings[index].seconds / result.timings[0].seconds)
            task.doubted -= set(picks)
        ranked = sorted(result.timings.items(), key=lambda entry: entry[1].seconds)
        task.timings = {picks[index]: timing for index, timing in ranked}
        task.set_winner(picks[_leader_under_load(picks, result.winner) if is_disturbed else result.winner])


def _leader_under_load(field: Sequence[Pick], winner: int) -> int:
    """Fewer threads win on a busy machine, and lose once it is idle."""
    incumbent, leader = (max(field[index].values("threads").values(), default=1) for index in (0, winner))
    return winner if leader == incumbent else 0


def _build_deadline(unit: Binary) -> float:
    return COMPILE_SECONDS + 3 * len(unit.symbols)


def _run_deadline(task: Task) -> float:
    return RUN_SECONDS + (task.problem.flops + task.problem.bytes) / SLOWEST


def _side_by_side(jobs: Sequence[Callable[[], Any]], threads: int) -> list[Any]:
    """Threads are enough: each job waits for a compiler or a worker."""
    if len(jobs) < 2:
        return [job() for job in jobs]
    return list(Parallel(threads, prefer="threads", batch_size=1)(delayed(job)() for job in jobs))
