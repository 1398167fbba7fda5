"""Gets kernels into the engine: from memory, else from a cache file, else from the compiler."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from autotune.backends.backend import backend_of
from autotune.backends.cpu.compiler import BuildError, NoCompilerError, compile_library
from autotune.backends.device import CPU, Device, digest
from autotune.backends.kernel import NO_KERNEL, Kernel, apart
from autotune.backends.machine import Machine
from autotune.cache import Contents, Store
from autotune.cache.binaries import Binary, find_binaries, save_binaries
from autotune.cache.database import BusyError
from autotune.errors import AutotuneError, InputError, ignoring, pass_interrupt, warn
from autotune.locks import ForkSafeLock, delays_forks
from autotune.native.engine import Engine
from autotune.native.library import RUNTIME_FLAGS, RUNTIME_INTERFACE, DeviceError, hosted_source
from autotune.native.program import Enqueue, HostCall, Program, symbols_of
from autotune.runtime.sources import Sources

BUILT_LIMIT = 256 << 20
KERNELS_PER_UNIT = 8
KEPT_KERNELS = 2048  # besides those in use. Each library takes four of the 65,530 mappings that Linux allows

_engine: Engine | None = None
_lock = ForkSafeLock()
_unwritable: set[Path] = set()
_rebuilt: set[str] = set()  # of a driver's kernels


def compile_unit(kernels: Sequence[Kernel], device: Device) -> Binary:
    """For a backend that builds on its device, that is the source."""
    backend = backend_of(device)
    return Binary.of(backend.toolchain(device), [kernel.symbol for kernel in kernels], backend.compile(kernels, device))


def units(kernels: Sequence[Kernel], jobs: int) -> list[Sequence[Kernel]]:
    """The kernels dealt into units, as many as keep `jobs` compilers busy."""
    dealt: list[Sequence[Kernel]] = []
    for part in apart(kernels):
        count = min(len(part), jobs * -(-len(part) // (jobs * KERNELS_PER_UNIT)))
        dealt += [part[start::count] for start in range(count)]
    return dealt


def _symbols(binaries: Iterable[Binary]) -> set[str]:
    return {symbol for binary in binaries for symbol in binary.symbols}


def _find(path: Path, device: Device, symbols: set[str]) -> list[Binary]:
    """The first release filed binaries under less than a driver's whole version, but described the device in full."""
    target = backend_of(device).target(device)
    found = find_binaries(path, toolchain := f"{target}/{device.driver_build}", symbols)
    if device.driver != device.driver_build and (missing := symbols - _symbols(found)):
        earlier = find_binaries(path, f"{target}/{device.driver}", missing)
        if earlier and is_as_described(device, Store(path).read()):
            found += [replace(binary, toolchain=toolchain) for binary in earlier]
    return found


def is_as_described(device: Device, contents: Contents) -> bool:
    """Whether it has the driver that it had when it was last tuned."""
    described = contents.devices.get(device.key, {})
    return all(described.get(field) == device.description.get(field) for field in ("driver", "version"))


class Builder:
    """Reads binaries from a cache, which it never changes. What it has to build goes to `sources.built`."""

    def __init__(self, machine: Machine, sources: Sources | Path) -> None:
        self.machine, self._sources = machine, sources if isinstance(sources, Sources) else Sources(sources)

    def stored(self, device: Device, symbols: Iterable[str]) -> list[Binary]:
        """A CPU with no compiler named takes any compiler's binaries."""
        return [binary for _, binary in self._stored_by_file(device, symbols)]

    def _stored_by_file(self, device: Device, symbols: Iterable[str]) -> list[tuple[Path, Binary]]:
        missing, found = set(symbols), []
        for path in self._sources.code_files:
            with ignoring(InputError, OSError):  # locked or damaged: the compiler can make them again
                found += [(path, binary) for binary in _find(path, device, missing)] if missing else []
            missing -= _symbols(binary for _, binary in found)
        return found

    def has_rebuilt(self, symbols: Iterable[str]) -> bool:
        """Whether the code of one of these loaded kernels is this machine's own, rather than the cache's."""
        return not _rebuilt.isdisjoint(symbols)

    def remember(self, binaries: Sequence[Binary]) -> None:
        path = self._sources.built
        try:
            if binaries and path not in _unwritable:
                save_binaries(path, binaries, limit=BUILT_LIMIT)
        except BusyError:
            pass
        except (InputError, OSError) as error:
            pass_interrupt(error)
            _unwritable.add(path)
            warn(f"compiled kernels are not kept, so each start compiles them again: {str(error).partition(';')[0]}")

    @property
    def runtime_symbols(self) -> tuple[str, str]:
        return f"runtime_{digest(hosted_source(), *RUNTIME_FLAGS)}", f"runtime_interface_{RUNTIME_INTERFACE}"

    def runtime(self) -> Binary:
        """Where this version's cannot be built, that of another version with the same interface serves."""
        cpu, symbols = self.machine.cpu, self.runtime_symbols
        for binary in self.stored(cpu, symbols[:1]):
            return Binary(binary.toolchain, symbols, binary.content)
        try:
            binary = Binary(
                backend_of(cpu).toolchain(cpu), symbols, compile_library(hosted_source(), RUNTIME_FLAGS, cpu.target)
            )
        except AutotuneError:
            for binary in self.stored(cpu, symbols[1:]):
                return binary
            raise
        self.remember([binary])
        return binary

    def binaries(self, device: Device, kernels: Collection[Kernel], per_unit: bool = True) -> list[Binary]:
        """Stored or newly compiled. Without `per_unit`, all that are new go into one library."""
        binaries = self.stored(device, (kernel.symbol for kernel in kernels))
        found = _symbols(binaries)
        return binaries + self.compiled(device, [k for k in kernels if k.symbol not in found], per_unit)

    def compiled(self, device: Device, kernels: Collection[Kernel], per_unit: bool = True) -> list[Binary]:
        missing, jobs = sorted(set(kernels), key=lambda kernel: kernel.symbol), self.machine.cpu.threads
        if not missing or backend_of(device).builds_on_device:
            return [compile_unit(unit, device) for unit in apart(missing)]
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(jobs) as pool:
            parts = units(missing, jobs) if per_unit else apart(missing)
            built = list(pool.map(lambda unit: compile_unit(unit, device), parts))
        self.remember(built)
        return built

    @delays_forks
    def engine(self, kernels: Iterable[Kernel] = ()) -> Engine:
        """This process's engine, with the kernels ready to run."""
        global _engine
        with _lock:
            engine = _engine = _engine or Engine(self.runtime().content, KEPT_KERNELS)
            wanted = set(kernels) - {NO_KERNEL}
            for device in self.machine.devices.values():
                own = {kernel.symbol: kernel for kernel in wanted if kernel.backend == device.backend}
                if own and backend_of(device).is_native:
                    self._build(engine, device, [own[symbol] for symbol in self.lacking(own, device)])
            return engine

    def _build(self, engine: Engine, device: Device, kernels: Collection[Kernel]) -> None:
        backend = backend_of(device)
        try:
            built = self.compiled(device, kernels)
        except (NoCompilerError, BuildError):
            if self.lacking_in_any_version(kernels):
                raise
            return
        for unit in built:
            backend.load(engine, device, unit.code, unit.symbols)
            _rebuilt.update(unit.symbols * backend.builds_on_device)
            # A driver that compiles at launch keeps its own cache, and would compile all again to make a binary.
            if backend.builds_on_device and not backend.compiles_at_launch(device):
                self.remember([replace(unit, content=backend.binary(engine, device, unit.symbols[0]))])

    @delays_forks
    def lacking(self, symbols: Collection[str], device: Device) -> set[str]:
        """Load the kernels that are stored, and return the symbols of the others. Nothing is compiled."""
        with _lock:
            engine, backend = self.engine(), backend_of(device)
            engine.keep(symbols)
            loaded = backend.loaded(engine, device)
            for path, binary in self._stored_by_file(device, (symbol for symbol in symbols if symbol not in loaded)):
                with suppress(DeviceError):  # a driver may refuse even its own binary
                    backend.load(engine, device, binary.code, binary.symbols)
                    _rebuilt.update(binary.symbols * (backend.builds_on_device and path != self._sources.cache))
            return {symbol for symbol in symbols if symbol not in loaded}

    def lacking_in_any_version(self, kernels: Iterable[Kernel]) -> set[str]:
        """Like `lacking`, once compiling for the CPU has failed: the first release's code then stands in."""
        earlier = {kernel.symbol: kernel.released_symbol for kernel in kernels if kernel.backend == CPU}
        with _lock:
            functions, wanted = self.engine().functions, self.lacking(earlier, self.machine.cpu)
            absent = self.lacking([earlier[symbol] for symbol in wanted], self.machine.cpu)
            functions |= {symbol: functions[earlier[symbol]] for symbol in wanted if earlier[symbol] not in absent}
            return wanted.difference(functions)

    def holds(self, program: Program) -> bool:
        """Whether the program can run on stored code alone, which is then loaded."""
        lacking = self.lacking(symbols_of(program.steps, HostCall), self.machine.cpu)
        lacking.update(symbols_of(program.steps, Enqueue))
        return not lacking or bool(self.machine.beside and not self.lacking(lacking, self.machine.beside))
