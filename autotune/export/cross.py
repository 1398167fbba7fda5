"""Compiles an exported library and its example for another system."""

import os
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from autotune.backends.cpu.compiler import FIRST_CROSS_SECONDS, require_cross_compiler, run_compiler
from autotune.errors import unknown_name
from autotune.export.units import Unit

TARGETS = tuple(f"{cpu}-linux-{system}" for cpu in ("aarch64", "x86_64") for system in ("gnu", "musl", "android"))


def check_target(target: str) -> None:
    if target not in TARGETS:
        raise unknown_name("target", target, TARGETS)
    require_cross_compiler(target)


def cross_compile(folder: Path, name: str, units: Sequence[Unit], target: str) -> None:
    """Leaves the shared library and the example in the subfolder `target`."""
    compiler, built = require_cross_compiler(target), folder / target
    sources = {"src/library.c": ["-O2"]}
    sources |= {unit.path: unit.flags for unit in units if target.startswith(unit.architecture or "")}
    objects = {path: f"{Path(path).stem}.o" for path in sources}
    built.mkdir()
    with tempfile.TemporaryDirectory(dir=folder) as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:

        def run(*arguments: object) -> None:
            run_compiler([*compiler, *map(str, arguments)], Path(scratch), FIRST_CROSS_SECONDS)

        hidden = ("-fPIC", "-fvisibility=hidden")
        list(pool.map(lambda path: run("-c", folder / path, "-o", objects[path], *hidden, *sources[path]), sources))
        linked = (*objects.values(), "-O2", "-s", "-pthread", "-ldl", "-lm")
        run("-shared", f"-Wl,-soname,lib{name}.so", "-o", built / f"lib{name}.so", *linked)
        run(folder / "example.c", "-o", built / "example", *linked)
