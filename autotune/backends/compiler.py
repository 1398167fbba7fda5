"""The machine's C compiler."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from autotune.backends.device import HOST_TARGET, INSTRUCTION_SETS
from autotune.errors import AutotuneError, InputError

COMPILE_SECONDS = 120
GLIBC_FLOOR = "2.17"


class NoCompilerError(InputError):
    pass


class BuildError(AutotuneError):
    """A compiler refused a source. `log` is all that it said."""

    def __init__(self, log: str) -> None:
        super().__init__(log)
        self.log = log

    def __str__(self) -> str:
        lines = self.log.strip().splitlines() or ["no message"]
        cause = next((line for line in lines if "error" in line), lines[0])
        return f"the compiler failed ({cause.strip()}); check it, or name another in CC"


def _find(target: str) -> list[str]:
    if target != HOST_TARGET:
        # The oldest glibc that zig has for 64-bit Arm, so that a library runs on any board.
        triple = f"{target}.{GLIBC_FLOOR}" if target.endswith("-gnu") else target
        return [sys.executable, "-m", "ziglang", "cc", "-target", triple] if find_spec("ziglang") else []
    names = [shlex.split(os.environ["CC"])] if os.environ.get("CC", "").strip() else [["cc"], ["gcc"], ["clang"]]
    return next(([path, *name[1:]] for name in names if (path := shutil.which(name[0]))), [])


def require_compiler(target: str = HOST_TARGET) -> list[str]:
    if command := _find(target):
        return command
    if target != HOST_TARGET:
        raise NoCompilerError(f'compiling for {target} needs the cross extra; pip install ".[cross]", or ziglang')
    missing = f"the C compiler {os.environ['CC']!r} named in CC" if os.environ.get("CC") else "a C compiler"
    raise NoCompilerError(f"cannot find {missing}; install gcc or clang (apt install gcc), or name one in CC")


def compiler_identity(target: str = HOST_TARGET) -> str:
    """The compiler's version line; empty where there is none."""
    return _version(tuple(_find(target)))


@cache
def _version(command: tuple[str, ...]) -> str:
    if not command:
        return ""
    try:
        output = subprocess.run([*command, "--version"], capture_output=True, text=True, timeout=20, check=False).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
    line = output.partition("\n")[0]
    return line.removeprefix(Path(command[0]).name).strip()  # cc and gcc are one compiler


def kernel_flags(instruction_set: str) -> tuple[str, ...]:
    # Kernels are vectorised by hand and include no header, which keeps a compiler call short.
    standalone = ("-nostdlib", "-fno-asynchronous-unwind-tables") if sys.platform == "linux" else ()
    common = ("-O2", "-ffp-contract=fast", "-fno-math-errno", "-fno-tree-vectorize", "-fno-stack-protector", "-w")
    return (*common, *standalone, *INSTRUCTION_SETS[instruction_set][2])


def compile_library(
    source: str, flags: Sequence[str], target: str = HOST_TARGET, seconds: float = COMPILE_SECONDS
) -> bytes:
    """The shared library that `source` compiles to."""
    try:
        return _compile(source, [*require_compiler(target), "-pipe", "-fPIC", "-shared"], flags, seconds)
    except OSError as error:  # no temporary folder, or a full one
        raise BuildError(error.strerror or str(error)) from None


def _compile(source: str, compiler: Sequence[str], flags: Sequence[str], seconds: float) -> bytes:
    with tempfile.TemporaryDirectory(prefix="autotune-") as folder:
        Path(folder, "unit.c").write_text(source, encoding="utf-8")
        command = [*compiler, "unit.c", "-o", "unit.so", *flags]
        # A session of its own, so that the deadline also ends the programs that the compiler started.
        with subprocess.Popen(
            command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True
        ) as process:
            try:
                log = process.communicate(timeout=seconds)[0].decode(errors="replace")
            except subprocess.TimeoutExpired:
                raise BuildError(f"it did not finish within {seconds:g} s") from None
            finally:
                if process.poll() is None:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
        if process.returncode or not Path(folder, "unit.so").exists():
            raise BuildError(log)
        return Path(folder, "unit.so").read_bytes()
