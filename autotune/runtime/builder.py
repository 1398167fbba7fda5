"""Gets kernels into the engine: from memory, else from a cache file, else from the compiler."""

import os
import platform
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from autotune.backends.compiler import compile_library, kernel_flags, require_compiler
from autotune.backends.device import CPU, CpuDevice, Device, OpenclDevice, digest
from autotune.backends.engine import OPENCL_OPTIONS, Engine
from autotune.backends.kernel import Kernel, unit_source
from autotune.backends.machine import Machine
from autotune.backends.native import RUNTIME_FLAGS, DeviceError, runtime_source
from autotune.cache.binaries import Binary, find_binaries, save_binaries
from autotune.errors import InputError
from autotune.paths import user_folder

BUILT_LIMIT = 256 << 20
KERNELS_PER_UNIT = 8

_engine: Engine | None = None
_lock = threading.RLock()


def _forget_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_lock)


def toolchain(device: Device) -> str:
    """`target/compiler`: everything besides a kernel's source that can change its binary."""
    if isinstance(device, CpuDevice):
        target = digest(platform.machine(), platform.system(), *kernel_flags(device.instruction_set))
    else:
        target = digest(device.key, OPENCL_OPTIONS)
    return f"{target}/{device.driver}"


def compile_unit(kernels: Sequence[Kernel], cpu: CpuDevice) -> Binary:
    content = compile_library(unit_source(kernels), kernel_flags(cpu.instruction_set))
    return Binary(toolchain(cpu), tuple(kernel.symbol for kernel in kernels), content)


def units(kernels: Sequence[Kernel], jobs: int) -> list[Sequence[Kernel]]:
    """The kernels dealt into units, as many as keep `jobs` compilers busy."""
    count = min(len(kernels), jobs * -(-len(kernels) // (jobs * KERNELS_PER_UNIT)))
    return [kernels[start::count] for start in range(count)]


class Builder:
    """Reads binaries from a cache, which it never changes. What it has to build goes to the user's cache folder."""

    def __init__(self, machine: Machine, cache: Path) -> None:
        self.machine, self._built = machine, user_folder() / "built.atc"
        self._files = (cache, self._built)

    def stored(self, device: Device, symbols: Iterable[str]) -> list[Binary]:
        missing, found = set(symbols), []
        for path in self._files:
            with suppress(InputError, OSError):  # locked or damaged: the compiler can make them again
                found += find_binaries(path, toolchain(device), missing) if missing else []
            missing -= {symbol for binary in found for symbol in binary.symbols}
        return found

    def remember(self, binaries: Sequence[Binary]) -> None:
        with suppress(InputError, OSError):  # a read-only home folder costs time, nothing else
            if binaries:
                save_binaries(self._built, binaries, limit=BUILT_LIMIT)

    def runtime(self) -> Binary:
        cpu, symbol = self.machine.cpu, f"runtime_{digest(runtime_source(), *RUNTIME_FLAGS)}"
        for binary in self.stored(cpu, [symbol]):
            return binary
        binary = Binary(toolchain(cpu), (symbol,), compile_library(runtime_source(), RUNTIME_FLAGS))
        self.remember([binary])
        return binary

    def engine(self, kernels: Iterable[Kernel] = ()) -> Engine:
        """This process's engine, with the kernels ready to run."""
        global _engine
        with _lock:
            engine = _engine = _engine or Engine(self.runtime().content)
            wanted = sorted(set(kernels), key=lambda kernel: kernel.symbol)
            self._load_cpu(engine, [k for k in wanted if k.backend == CPU and k.symbol not in engine.functions])
            if (device := self.machine.opencl) and (others := [k for k in wanted if k.backend != CPU]):
                self._load_opencl(engine, device, others)
            return engine

    def _load_cpu(self, engine: Engine, kernels: list[Kernel]) -> None:
        cpu = self.machine.cpu
        binaries = self.stored(cpu, (kernel.symbol for kernel in kernels))
        found = {symbol for binary in binaries for symbol in binary.symbols}
        if missing := [kernel for kernel in kernels if kernel.symbol not in found]:
            require_compiler()
            with ThreadPoolExecutor(cpu.threads) as pool:
                built = list(pool.map(lambda unit: compile_unit(unit, cpu), units(missing, cpu.threads)))
            self.remember(built)
            binaries += built
        for binary in binaries:
            engine.load(binary.content, binary.symbols)

    def _load_opencl(self, engine: Engine, device: OpenclDevice, kernels: list[Kernel]) -> None:
        queue = engine.queue(device)
        for binary in self.stored(device, (k.symbol for k in kernels if k.symbol not in queue.programs)):
            with suppress(DeviceError):  # a driver may refuse even its own binary
                queue.build(binary.content, binary.symbols)
        if missing := [kernel for kernel in kernels if kernel.symbol not in queue.programs]:
            symbols = tuple(kernel.symbol for kernel in missing)
            program = queue.build(unit_source(missing), symbols)
            # PoCL keeps its own cache, and would compile every kernel a second time to make a binary.
            if not device.is_cpu:
                self.remember([Binary(toolchain(device), symbols, queue.binary(program))])
