"""The CPU behind the backend protocol: kernels are C, compiled into shared libraries."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from autotune.backends.backend import Backend, Code, unit_source
from autotune.backends.cpu.compiler import BuildError, compile_library, compiler_identity, kernel_flags
from autotune.backends.cpu.device import INSTRUCTION_SETS, CpuDevice
from autotune.backends.cpu.discovery import find_cpu
from autotune.backends.device import CPU, digest
from autotune.backends.kernel import EntryPoint, Kernel
from autotune.native.engine import Engine

_TARGET = """
/* So that it compiles without those flags too. */
#if defined(__x86_64__) && !defined(__clang__)
#pragma GCC target("{0}")
#elif defined(__x86_64__)
#pragma clang attribute push(__attribute__((target("{0}"))), apply_to = function)
{2}#endif
{1}#if defined(__x86_64__) && defined(__clang__)
#pragma clang attribute pop
#endif
"""


class CpuBackend(Backend[CpuDevice]):
    name, title, device_type, suffix = CPU, "CPU", CpuDevice, ".c"
    is_native = True
    typical_facts = CpuDevice.baseline("avx2", 2).facts
    sample_seconds, least_trial_seconds = 100e-6, 0.04
    borrowed_worth = 0.02  # its estimates know about remainders of tiles, which do not carry over from another shape

    def attached(self, device: CpuDevice) -> CpuDevice | None:
        return replace(device, driver=compiler_identity()) if device.key == find_cpu().key else None

    def entry(self, kernel: Kernel) -> EntryPoint:
        declarations, operands = [], ""
        for index, p in enumerate(kernel.parameters):
            pointer = "void *const *" if p.kind == "rest" else f"{'const ' * (p.kind == 'in')}{p.dtype.c} *restrict"
            declarations.append(f"{pointer} {p.name}")
            operands += f"{'&' * (p.kind == 'rest')}operands[{index}], "
        return EntryPoint(
            [*declarations, "const int *restrict sizes", "float *restrict scratch"],
            [*(p.name for p in kernel.parameters), "sizes", "scratch"],
            [f"sizes[{index}]" for index in range(len(kernel.integers))],
            f"void {kernel.symbol}(void *const *operands, const int *sizes, void *scratch, int piece, int pieces) "
            f"{{ run({operands}sizes, scratch, piece, pieces); }}",
        )

    def options(self, kernel: Kernel, device: CpuDevice) -> tuple[str, ...]:
        return kernel.flags(device.instruction_set) or kernel_flags(device.instruction_set)

    def standalone(self, source: str, device: CpuDevice) -> str:
        features = ",".join(flag.removeprefix("-m") for flag in INSTRUCTION_SETS[device.instruction_set][2])
        macros = "".join(f"#define {name} 1\n" for name, value in device.macros.items() if value and "AVX" in name)
        return _TARGET.format(features, source, macros) if features else source

    def compile(self, kernels: Sequence[Kernel], device: CpuDevice) -> bytes:
        try:
            return compile_library(unit_source(kernels), self.options(kernels[0], device), device.target)
        except BuildError as error:
            raise BuildError(error.log, foreign=kernels[0].foreign) from None

    def load(self, engine: Engine, device: CpuDevice, code: Code, symbols: Sequence[str]) -> None:
        assert isinstance(code, bytes)
        engine.load(code, symbols)

    def loaded(self, engine: Engine, device: CpuDevice) -> Collection[str]:
        return engine.functions

    def target(self, device: CpuDevice) -> str:
        return digest(device.target, *kernel_flags(device.instruction_set))

    def toolchain(self, device: CpuDevice) -> str:
        return f"{self.target(device)}/{compiler_identity(device.target)}"


BACKEND = CpuBackend()
