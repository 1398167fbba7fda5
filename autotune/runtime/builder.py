"""Gets kernels into the engine: from memory, else from a cache file, else from the compiler."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from autotune.backends.cpu.compiler import (
    BuildError,
    compile_library,
    compiler_identity,
    kernel_flags,
    require_compiler,
)
from autotune.backends.device import CPU, CpuDevice, Device, OpenclDevice, digest
from autotune.backends.kernel import NO_KERNEL, Kernel, apart, unit_source
from autotune.backends.machine import Machine
from autotune.cache.binaries import Binary, find_binaries, save_binaries
from autotune.cache.database import BusyError
from autotune.errors import AutotuneError, InputError, warn
from autotune.locks import ForkSafeLock
from autotune.native.engine import OPENCL_OPTIONS, Engine
from autotune.native.library import RUNTIME_FLAGS, RUNTIME_INTERFACE, DeviceError, runtime_source
from autotune.native.program import Enqueue, HostCall, Program
from autotune.runtime.sources import Sources

BUILT_LIMIT = 256 << 20
KERNELS_PER_UNIT = 8

_engine: Engine | None = None
_lock = ForkSafeLock()
_unwritable: set[Path] = set()


def target_of(device: Device) -> str:
    """All that can change a kernel's binary, besides its source and the compiler or driver."""
    if isinstance(device, CpuDevice):
        return digest(device.target, *kernel_flags(device.instruction_set))
    return digest(device.key, OPENCL_OPTIONS)


def toolchain(device: Device) -> str:
    """`target/compiler`, for what is built here and now."""
    return f"{target_of(device)}/{compiler_identity(device.target) if isinstance(device, CpuDevice) else device.driver}"


def compile_unit(kernels: Sequence[Kernel], cpu: CpuDevice) -> Binary:
    try:
        content = compile_library(unit_source(kernels), kernels[0].flags(cpu.instruction_set), cpu.target)
    except BuildError as error:
        raise BuildError(error.log, foreign=kernels[0].foreign) from None
    return Binary(toolchain(cpu), tuple(kernel.symbol for kernel in kernels), content)


def units(kernels: Sequence[Kernel], jobs: int) -> list[Sequence[Kernel]]:
    """The kernels dealt into units, as many as keep `jobs` compilers busy."""
    dealt: list[Sequence[Kernel]] = []
    for part in apart(kernels):
        count = min(len(part), jobs * -(-len(part) // (jobs * KERNELS_PER_UNIT)))
        dealt += [part[start::count] for start in range(count)]
    return dealt


def _symbols(binaries: Iterable[Binary]) -> set[str]:
    return {symbol for binary in binaries for symbol in binary.symbols}


class Builder:
    """Reads binaries from a cache, which it never changes. What it has to build goes to `sources.built`."""

    def __init__(self, machine: Machine, sources: Sources | Path) -> None:
        self.machine, self._sources = machine, sources if isinstance(sources, Sources) else Sources(sources)

    def stored(self, device: Device, symbols: Iterable[str]) -> list[Binary]:
        """A CPU with no compiler named takes any compiler's binaries."""
        missing, found = set(symbols), []
        for path in self._sources.code_files:
            with suppress(InputError, OSError):  # locked or damaged: the compiler can make them again
                found += find_binaries(path, f"{target_of(device)}/{device.driver}", missing) if missing else []
            missing -= _symbols(found)
        return found

    def remember(self, binaries: Sequence[Binary]) -> None:
        path = self._sources.built
        try:
            if binaries and path not in _unwritable:
                save_binaries(path, binaries, limit=BUILT_LIMIT)
        except BusyError:
            pass
        except (InputError, OSError) as error:
            _unwritable.add(path)
            warn(f"compiled kernels are not kept, so each start compiles them again: {str(error).partition(';')[0]}")

    @property
    def runtime_symbols(self) -> tuple[str, str]:
        return f"runtime_{digest(runtime_source(), *RUNTIME_FLAGS)}", f"runtime_interface_{RUNTIME_INTERFACE}"

    def runtime(self) -> Binary:
        """Where this version's cannot be built, that of another version with the same interface serves."""
        cpu, symbols = self.machine.cpu, self.runtime_symbols
        for binary in self.stored(cpu, symbols[:1]):
            return Binary(binary.toolchain, symbols, binary.content)
        try:
            binary = Binary(toolchain(cpu), symbols, compile_library(runtime_source(), RUNTIME_FLAGS, cpu.target))
        except AutotuneError:
            for binary in self.stored(cpu, symbols[1:]):
                return binary
            raise
        self.remember([binary])
        return binary

    def cpu_binaries(self, kernels: Collection[Kernel], per_unit: bool = True) -> list[Binary]:
        """Stored or newly compiled. Without `per_unit`, all that are new go into one library."""
        cpu = self.machine.cpu
        binaries = self.stored(cpu, (kernel.symbol for kernel in kernels))
        found = _symbols(binaries)
        if missing := sorted({k for k in kernels if k.symbol not in found}, key=lambda kernel: kernel.symbol):
            from concurrent.futures import ThreadPoolExecutor

            require_compiler(cpu.target)
            with ThreadPoolExecutor(cpu.threads) as pool:
                parts = units(missing, cpu.threads) if per_unit else apart(missing)
                built = list(pool.map(lambda unit: compile_unit(unit, cpu), parts))
            self.remember(built)
            binaries += built
        return binaries

    def engine(self, kernels: Iterable[Kernel] = ()) -> Engine:
        """This process's engine, with the kernels ready to run."""
        global _engine
        with _lock:
            engine = _engine = _engine or Engine(self.runtime().content)
            wanted = sorted(set(kernels) - {NO_KERNEL}, key=lambda kernel: kernel.symbol)
            for binary in self.cpu_binaries(
                [k for k in wanted if k.backend == CPU and k.symbol not in engine.functions]
            ):
                engine.load(binary.content, binary.symbols)
            if (device := self.machine.opencl) and (others := [k for k in wanted if k.backend != CPU]):
                self._build_opencl(engine, device, others)
            return engine

    def lacking(self, symbols: Collection[str], device: Device) -> set[str]:
        """Load the kernels that are stored, and return the symbols of the others. Nothing is compiled."""
        with _lock:
            engine = self.engine()
            queue = engine.queue(device) if isinstance(device, OpenclDevice) else None
            loaded = queue.programs if queue else engine.functions
            for binary in self.stored(device, (symbol for symbol in symbols if symbol not in loaded)):
                with suppress(DeviceError):  # a driver may refuse even its own binary
                    if queue:
                        queue.build(binary.code, binary.symbols)
                    else:
                        engine.load(binary.content, binary.symbols)
            return set(symbols) - loaded.keys()

    def holds(self, program: Program) -> bool:
        """Whether the program can run on stored code alone, which is then loaded."""
        if self.lacking(program.symbols(HostCall), self.machine.cpu):
            return False
        symbols, device = program.symbols(Enqueue), self.machine.opencl
        return not symbols or bool(device and not self.lacking(symbols, device))

    def _build_opencl(self, engine: Engine, device: OpenclDevice, kernels: list[Kernel]) -> None:
        lacking, queue = self.lacking([kernel.symbol for kernel in kernels], device), engine.queue(device)
        for missing in apart(kernel for kernel in kernels if kernel.symbol in lacking):
            symbols = tuple(kernel.symbol for kernel in missing)
            program = queue.build(unit_source(missing), symbols)
            # PoCL keeps its own cache, and would compile every kernel a second time to make a binary.
            if not device.is_cpu:
                self.remember([Binary(toolchain(device), symbols, queue.binary(program))])
