"""A kernel as plain data, and the source of a unit that holds several.

A kernel's file is ordinary C or OpenCL C that uses named constants and defines `run`. The unit gives each kernel its
constants, a private copy of the file and its headers, and an entry point, so one compiler call serves many.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import ClassVar

from autotune.backends.cpu.compiler import kernel_flags
from autotune.backends.device import CPU, digest

_INCLUDE = re.compile(r'^#include "([\w./]+)"$', re.MULTILINE)
_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
_MACRO = re.compile(r"^\s*#\s*define (\w+)", re.MULTILINE)
_PRIVATE_NAME = re.compile(r"^(?:HELPER|OUTLINED|typedef|\}) [^(;\n]*?(\w+)\s*(?:\(|;|__attribute__)", re.MULTILINE)


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: str
    """`in`, `out`, `table` and `new_table` (integers), `image`, or on the CPU `rest`: all further operands."""
    half: bool = False
    """Whether its values are stored as halves, which only OpenCL does."""


@dataclass(frozen=True)
class Kernel:
    backend: str
    file: Path
    constants: tuple[tuple[str, str], ...]
    """Macros, as name and body."""
    parameters: tuple[Parameter, ...]
    integers: tuple[str, ...] = ()
    """The names whose values come with each launch."""
    local_floats: int = 0
    """OpenCL local memory, which the kernel sees as `scratch`."""

    foreign: ClassVar[bool] = False
    """A user's, whose names and headers may clash with any other's, so that it is built by itself."""

    @cached_property
    def symbol(self) -> str:
        identity = digest(file_digest(self.file), self.constants, self.parameters, self.integers, self.local_floats)
        return f"{self.file.stem}_{identity}"

    def __hash__(self) -> int:
        return hash(self.symbol)

    def flags(self, instruction_set: str) -> tuple[str, ...]:
        return kernel_flags(instruction_set)

    def source(self) -> str:
        text, names, macros = _parsed(self.file)
        declarations, forwarded, entry = (_c_entry if self.backend == CPU else _opencl_entry)(self)
        defined = [
            *((name, f"{self.symbol}_{name}") for name in names),
            *self.constants,
            *((name, f"sizes[{i}]" if self.backend == CPU else f"size{i}") for i, name in enumerate(self.integers)),
            ("ARGUMENTS", ", ".join(declarations)),
            ("FORWARD", ", ".join(forwarded)),
        ]
        undefined = (*macros, *(name.partition("(")[0] for name, _ in defined))
        lines = [*(f"#define {name} {body}" for name, body in defined), text, entry]
        return "\n".join([*lines, *(f"#undef {name}" for name in undefined), ""])


class _NoKernel(Kernel):
    symbol = "python"

    def source(self) -> str:
        return ""


NO_KERNEL = _NoKernel(CPU, Path(), (), ())
"""Of a launch that runs a Python function."""


def apart(kernels: Iterable[Kernel]) -> list[list[Kernel]]:
    """The fewest units that these can be built as."""
    listed = list(kernels)
    together = [kernel for kernel in listed if not kernel.foreign]
    return [together] * bool(together) + [[kernel] for kernel in listed if kernel.foreign]


def unit_source(kernels: Iterable[Kernel]) -> str:
    return "".join(kernel.source() for kernel in kernels)


@cache
def expanded_source(file: Path) -> str:
    text = _COMMENT.sub("", file.read_text(encoding="utf-8"))
    return _INCLUDE.sub(lambda match: expanded_source(file.parent / match[1]), text)


@cache
def _parsed(file: Path) -> tuple[str, tuple[str, ...], tuple[str, ...]]:
    """The file with its headers, the functions and types that it declares, and its macros."""
    text = re.sub(r"\n\s*\n", "\n", expanded_source(file))
    return text, tuple(dict.fromkeys(_PRIVATE_NAME.findall(text))), tuple(dict.fromkeys(_MACRO.findall(text)))


@cache
def words_in(file: Path) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", _parsed(file)[0]))


@cache
def file_digest(file: Path) -> str:
    """Changes with the code of the file or of its headers, and not with their comments."""
    return digest(_parsed(file)[0])


_POINTERS = {"in": "const float *restrict", "out": "float *restrict", "table": "const int *restrict"}
_POINTERS |= {"rest": "void *const *", "new_table": "int *restrict"}


def _c_entry(kernel: Kernel) -> tuple[list[str], list[str], str]:
    declarations = [f"{_POINTERS[p.kind]} {p.name}" for p in kernel.parameters]
    operands = "".join(f"{'&' * (p.kind == 'rest')}operands[{i}], " for i, p in enumerate(kernel.parameters))
    entry = (
        f"void {kernel.symbol}(void *const *operands, const int *sizes, void *scratch, int piece, int pieces) "
        f"{{ run({operands}sizes, scratch, piece, pieces); }}"
    )
    names = [p.name for p in kernel.parameters]
    return [*declarations, "const int *restrict sizes", "float *restrict scratch"], [*names, "sizes", "scratch"], entry


def _opencl_entry(kernel: Kernel) -> tuple[list[str], list[str], str]:
    """The entry's arguments are the memory objects, then an offset into each, then the launch's integers."""
    declarations, forwarded, passed, memory, offsets = [], [], [], [], []
    for p in kernel.parameters:
        offsets.append(f"int {p.name}_offset")
        if p.kind == "image":
            memory.append(f"__read_only image1d_buffer_t {p.name}")
            declarations += [memory[-1], offsets[-1]]
            forwarded += [p.name, f"{p.name}_offset"]
            passed += forwarded[-2:]
        else:
            memory.append(f"__global {_POINTERS[p.kind].replace('float', 'half' if p.half else 'float')} {p.name}")
            declarations.append(memory[-1].replace("restrict", ""))  # Oclgrind cannot run an inlined `restrict`
            forwarded.append(p.name)
            passed.append(f"{p.name} + {p.name}_offset")
    sizes = [f"size{i}" for i in range(len(kernel.integers))]
    integers = [f"int {name}" for name in sizes]
    local = ["scratch"] if kernel.local_floats else []
    body = f"__local float scratch[{kernel.local_floats}] __attribute__((aligned(64))); " if local else ""
    entry = (
        f"__kernel void {kernel.symbol}({', '.join(memory + offsets + integers)}) "
        f"{{ {body}run({', '.join(passed + sizes + local)}); }}"
    )
    return declarations + integers + ["__local float *scratch"] * len(local), forwarded + sizes + local, entry
