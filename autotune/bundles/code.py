"""Gathers the code that a bundle carries: the runtime, the plans' and the choices' kernels, and the generic ones."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from autotune.backends.backend import backend_of
from autotune.backends.cpu.compiler import NoCompilerError
from autotune.backends.cpu.device import CpuDevice
from autotune.backends.device import CPU, Device
from autotune.backends.kernel import Kernel
from autotune.backends.machine import Machine, find_machine
from autotune.cache import Contents, Key
from autotune.cache.binaries import Binary
from autotune.families.generic import baseline_pick, generic_kernels
from autotune.graph.layers import Layer
from autotune.graph.single import single_graph
from autotune.native.engine import Engine
from autotune.planning.binding import BoundPlan
from autotune.planning.plan import Planned, Run
from autotune.planning.stored import problems_of, stored_device, stored_models
from autotune.runtime.builder import Builder
from autotune.runtime.choice import planned_alone
from autotune.runtime.sparse.analysis import ANALYSIS_KERNELS
from autotune.selection.lookup import Knowledge
from autotune.selection.similarity import parsed

MOST_CHOICES = 500
_X86 = ("avx512", "avx2", "generic")


class Gatherer:
    def __init__(self, cache: Path, contents: Contents) -> None:
        self._cache, self._contents = cache, contents
        self.notes: list[str] = []

    def binaries(self, plans: Sequence[Planned], layers: Sequence[Layer], opened: Sequence[Planned]) -> list[Binary]:
        """`layers` get a baseline kernel for each instruction set. `opened` are plans with open sizes."""
        plans = [*plans, *self._choices(plans), *opened]
        described = (stored_device(self._contents, key) for key in self._contents.devices)
        cpus = [device for device in described if isinstance(device, CpuDevice)] or [find_machine(CPU).cpu]
        kernels: dict[tuple[str, str], set[Kernel]] = {}
        for cpu in (*cpus, *(planned.machine.cpu for planned in plans)):
            # Any processor of an architecture in the cache can then run everything, if slowly.
            for instruction_set in _X86 if cpu.target.startswith("x86_64") else (cpu.instruction_set,):
                kernels.setdefault((cpu.target, instruction_set), set())
        for (_, instruction_set), own in kernels.items():
            cpu = CpuDevice.baseline(instruction_set)
            launches = (baseline_pick(layer.problem, cpu).launch(layer, cpu) for layer in layers)
            own.update(launch.kernel for launch in launches if launch.is_native)
        on_devices = defaultdict(list)
        for planned in plans:
            cpu, used = planned.machine.cpu, planned.plan().kernels
            kernels[cpu.target, cpu.instruction_set].update(kernel for kernel in used if kernel.backend == CPU)
            if planned.machine.beside and any(kernel.backend != CPU for kernel in used):
                on_devices[planned.machine.beside].append(planned)
        with ThreadPoolExecutor() as pool:
            found = list(pool.map(lambda kind: self._for_cpu(kind[0], kind[1], kernels[kind]), sorted(kernels)))
        found += [self.for_device(device, own) for device, own in on_devices.items()]
        return [binary for binaries in found for binary in binaries]

    def _choices(self, plans: Sequence[Planned]) -> Iterator[Planned]:
        """What a choice runs on a caller's arrays differs from the same layer inside a model. A driver's builds are
        slow, and it can always do one, so there only problems that were tuned by themselves are taken."""
        contents, knowledge = self._contents, Knowledge(self._contents, shipped=False)
        in_models = {problem.text for planned in plans for problem in planned.network.distinct}
        if not all(key[0].startswith(CPU) for key in contents.records.rows if key[2] not in in_models):
            in_models |= problems_of(contents, list(stored_models(contents).values()))
        keys: list[Key] = [
            key for key in contents.records if key.device.startswith(CPU) or key.problem not in in_models
        ]
        if len(keys) > MOST_CHOICES:
            keys = sorted(keys, key=lambda key: -contents.records[key][0].time_ms)[:MOST_CHOICES]
            self.notes.append(f"only the {MOST_CHOICES} slowest problems carry their own kernels for `choose`")
        for key in keys:
            device, problem = stored_device(contents, key.device, key.cores), parsed(key.problem)
            if not device or not backend_of(device).is_native or not problem:
                continue
            if problem.operator.added and not next(knowledge.stored(problem, device), None):
                continue
            machine = Machine(device) if isinstance(device, CpuDevice) else Machine(find_machine(CPU).cpu, device)
            for form in dict.fromkeys((problem, problem.bare)):
                weights = {
                    index: np.broadcast_to(form.dtype.convert(1), form.operands[index]) for index in form.weights
                }
                yield planned_alone(single_graph(form, weights), knowledge.best(form, device).pick, machine)

    def _for_cpu(self, target: str, instruction_set: str, kernels: set[Kernel]) -> list[Binary]:
        cpu = replace(find_machine(CPU).cpu, target=target, instruction_set=instruction_set, driver="")
        builder = Builder(Machine(cpu), self._cache)
        try:
            generic = builder.binaries(cpu, generic_kernels(cpu), per_unit=False)
            return [
                builder.runtime(),
                *generic,
                *builder.binaries(cpu, ANALYSIS_KERNELS, per_unit=False),
                *builder.binaries(cpu, kernels),
            ]
        except NoCompilerError as error:
            self.notes.append(f"for {target} the bundle has only the code that was in the cache: {error}")
            wanted = (*kernels, *generic_kernels(cpu), *ANALYSIS_KERNELS)
            symbols = [symbol for kernel in wanted for symbol in (kernel.symbol, kernel.released_symbol)]
            return builder.stored(cpu, [*builder.runtime_symbols, *symbols])

    def for_device(self, device: Device, plans: Sequence[Planned]) -> list[Binary]:
        """Only a driver can make its binaries: for a device that is not attached, those of its tune have to do."""
        backend = backend_of(device)
        here = backend.attached(device)
        builder = Builder(Machine(find_machine(CPU).cpu, here or device), self._cache)
        kernels = {k.symbol: k for planned in plans for k in planned.plan().kernels if k.backend == device.backend}
        if not backend.builds_on_device:
            return builder.binaries(here or device, kernels.values())
        binaries = [binary for binary in builder.stored(here or device, kernels) if isinstance(binary.code, bytes)]
        own = [binary for binary in binaries if not _holds_others(binary, kernels)]
        if here:
            binaries = own
        elif own != binaries:
            self.notes.append(f"the binaries for {device.name} hold unused kernels; tune on it again to drop those")
        lacking = kernels.keys() - {symbol for binary in binaries for symbol in binary.symbols}
        if lacking and not here:
            self.notes.append(f"{device.name} is not attached, so it builds {len(lacking)} kernels at its first start")
        if not lacking or not here:
            return binaries
        engine, sources = builder.engine(), builder.compiled(here, [kernels[symbol] for symbol in lacking])
        for unit in (*binaries, *sources):
            backend.load(engine, here, unit.code, unit.symbols)
        if backend.compiles_at_launch(here):
            for planned in (planned for planned in plans if not planned.network.axes):
                _launch_once(engine, replace(planned, machine=builder.machine))
        builder.remember(built := [replace(u, content=backend.binary(engine, here, u.symbols[0])) for u in sources])
        return binaries + built


def _holds_others(binary: Binary, symbols: Collection[str]) -> bool:
    """A driver's binary has its kernels' names in it, and each of those ends in a digest."""
    named = set(re.findall(rb"[a-z]_([0-9a-f]{16})", binary.content))
    return bool(named - {symbol[-16:].encode() for symbol in symbols})


def _launch_once(engine: Engine, planned: Planned) -> None:
    """PoCL makes a kernel's machine code at its first launch, and a binary holds only what it has made."""
    plan = planned.plan()
    steps = tuple(step for step in plan.steps if isinstance(step, Run) and step.launch.kernel.backend != CPU)
    bound = BoundPlan(engine, replace(plan, steps=steps), planned.network.constants)
    bound.steps.run()
