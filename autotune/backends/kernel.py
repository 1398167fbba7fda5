"""A kernel as plain data, and the source of a unit that holds several.

A kernel's file is ordinary C or OpenCL C that uses named constants and defines `run`. The unit gives each kernel its
constants, a private copy of the file and its headers, and an entry point, so one compiler call serves many.
"""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from autotune.backends.device import CPU, digest
from autotune.memo import cached_property
from autotune.ops.dtypes import FP16, FP32, INT32, DType
from autotune.paths import DATA

FIRST_RELEASE = DATA / "cache" / "first-release.json"
_INCLUDE = re.compile(r'^#include "([\w./]+)"$', re.MULTILINE)
_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
_MACRO = re.compile(r"^\s*#\s*define (\w+)", re.MULTILINE)
_PRIVATE_NAME = re.compile(r"^(?:HELPER|OUTLINED|typedef|\}) [^(;\n]*?(\w+)\s*(?:\(|;|__attribute__)", re.MULTILINE)


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: str
    """`in`, `out`, `image`, `plane` for a 2D image, or on the CPU `rest`: all further operands."""
    dtype: DType = FP32

    def __repr__(self) -> str:
        """Part of a kernel's symbol. The types of format 1 keep its spelling, by which bundles name their code."""
        if self.dtype not in (FP32, FP16, INT32):
            return f"{self.name}:{self.kind}:{self.dtype}"
        kind = {"in": "table", "out": "new_table"}[self.kind] if self.dtype == INT32 else self.kind
        return f"Parameter(name={self.name!r}, kind={kind!r}, half={self.dtype == FP16})"


@dataclass(frozen=True)
class EntryPoint:
    declarations: list[str]
    """Of the parameters of `run`, which the file spells ARGUMENTS."""
    forwarded: list[str]
    """Their names, which it spells FORWARD."""
    integers: list[str]
    """How `run` reads each of the launch's integers."""
    definition: str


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
    """The memory that a work-group shares, which the kernel sees as `scratch`."""

    foreign: ClassVar[bool] = False
    """A user's, whose names and headers may clash with any other's, so that it is built by itself."""

    @cached_property
    def symbol(self) -> str:
        return self._symbol_for(file_digest(self.file))

    @property
    def released_symbol(self) -> str:
        """What the first release's bundles call the same kernel, whose code may have been corrected since."""
        code = first_release()["files"].get("/".join(self.file.parts[-2:]))
        return self._symbol_for(code) if code and not self.foreign else self.symbol

    def _symbol_for(self, code_digest: str) -> str:
        identity = digest(code_digest, self.constants, self.parameters, self.integers, self.local_floats)
        return f"{self.file.stem}_{identity}"

    def __hash__(self) -> int:
        return hash(self.symbol)

    def flags(self, instruction_set: str) -> tuple[str, ...]:
        """For the C compiler, in the place of the usual ones."""
        return ()

    def macros(self, entry: EntryPoint) -> list[tuple[str, str]]:
        """All that stand before its file."""
        return [
            *self.constants,
            *zip(self.integers, entry.integers, strict=True),
            *[("OPEN_SIZES", "1")] * bool(self.integers),  # which an #if cannot look at
            ("ARGUMENTS", ", ".join(entry.declarations)),
            ("FORWARD", ", ".join(entry.forwarded)),
        ]

    def source(self, entry_of: "Callable[[Kernel], EntryPoint]") -> str:
        text, names, macros = _parsed(self.file)
        entry = entry_of(self)
        defined = [*((name, f"{self.symbol}_{name}") for name in names), *self.macros(entry)]
        undefined = (*macros, *(name.partition("(")[0] for name, _ in defined))
        lines = [*(f"#define {name} {body}" for name, body in defined), text, entry.definition]
        return "\n".join([*lines, *(f"#undef {name}" for name in undefined), ""])


class _NoKernel(Kernel):
    symbol = "python"


NO_KERNEL = _NoKernel(CPU, Path(), (), ())
"""Of a launch that runs a Python function."""


def apart(kernels: Iterable[Kernel]) -> list[list[Kernel]]:
    """The fewest units that these can be built as."""
    listed = list(kernels)
    together = [kernel for kernel in listed if not kernel.foreign]
    return [together] * bool(together) + [[kernel] for kernel in listed if kernel.foreign]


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


@cache
def first_release() -> dict[str, Any]:
    return json.loads(FIRST_RELEASE.read_bytes())
