"""Builds the runner in `kernels/runner` for a device, and chooses what to build it with."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from autotune.backends.cpu.compiler import (
    FIRST_CROSS_SECONDS,
    NDK_VARIABLES,
    compile_source,
    cross_compiler,
    links_statically,
    page_flags,
    require_compiler,
    require_cross_compiler,
)
from autotune.backends.cpu.device import HOST_TARGET
from autotune.backends.device import digest
from autotune.cache.binaries import Binary, find_binaries, save_binaries
from autotune.errors import InputError
from autotune.native.library import runtime_source
from autotune.paths import DATA, built_path
from autotune.remote.address import Address
from autotune.runtime.builder import BUILT_LIMIT

FOLDER = DATA / "kernels" / "runner"
_FLAGS = ("-O2", "-s", "-pthread", "-ldl", "-lm")
_ARCHITECTURES = {"aarch64": "aarch64", "arm64": "aarch64", "x86_64": "x86_64", "amd64": "x86_64"}


@dataclass(frozen=True)
class Build:
    target: str
    compiler: tuple[str, ...]
    lacks: str = ""
    """For a static runner, why it cannot reach OpenCL, and the remedy."""

    @staticmethod
    def static(architecture: str, lacks: str) -> "Build":
        if HOST_TARGET.startswith(f"{architecture}-linux") and links_statically():
            return Build(HOST_TARGET, (*require_compiler(), "-static"), lacks)
        target = f"{architecture}-linux-musl"
        return Build(target, (*require_cross_compiler(target), "-static"), lacks)

    @staticmethod
    def choose(address: Address, machine: str, library: str) -> "Build":
        """From what `start.sh` reports: `uname -m`, and android, musl, or glibc with its version."""
        if not (architecture := _ARCHITECTURES.get(machine.lower())):
            raise InputError(f"{address} has the architecture {machine!r}; only 64-bit aarch64 and x86_64 can be tuned")
        target = f"{architecture}-linux-{'gnu' if library.startswith('glibc') else library}"
        if library == "musl":
            return Build.static(architecture, "its C library is musl; use a system with glibc")
        if library == "android" and not cross_compiler(target):
            return Build.static(architecture, f"the Android NDK is missing; install it, and set {NDK_VARIABLES[0]}")
        if target == HOST_TARGET and _version(library) >= _version(os.confstr("CS_GNU_LIBC_VERSION") or ""):
            return Build(target, tuple(require_compiler()))
        return Build(target, tuple(require_cross_compiler(target)))


def _version(text: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", text)))


def start_script() -> str:
    """On one line, which any login shell passes on."""
    lines = (line.strip() for line in (FOLDER / "start.sh").read_text(encoding="utf-8").splitlines())
    return " ".join(line for line in lines if line and not line.startswith("#"))


def runner_source() -> str:
    parts = [path.read_text(encoding="utf-8") for path in (FOLDER / "runner.h", *sorted(FOLDER.glob("*.c")))]
    return runtime_source() + re.sub(r'#include ".*"|#define _GNU_SOURCE', "", "\n".join(parts))


@cache
def runner_program(build: Build) -> bytes:
    """Kept with the kernels that this user has compiled."""
    source, path, flags = runner_source(), built_path(), (*_FLAGS, *page_flags(build.target))
    toolchain, symbols = f"{digest('runner', *build.compiler, *flags)}/any", (f"runner_{digest(source)}",)
    with suppress(InputError, OSError):
        for binary in find_binaries(path, toolchain, symbols):
            return binary.content
    program = compile_source(source, build.compiler, flags, FIRST_CROSS_SECONDS)
    with suppress(InputError, OSError):
        save_binaries(path, [Binary(toolchain, symbols, program)], limit=BUILT_LIMIT)
    return program
