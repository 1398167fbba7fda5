"""The machine's C compiler."""

import os
import re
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

from autotune.backends.cpu.device import HOST_TARGET, INSTRUCTION_SETS
from autotune.errors import AutotuneError, InputError, pass_interrupt

COMPILE_SECONDS = 120
FIRST_CROSS_SECONDS = 600  # zig builds its C library for a target on first use
GLIBC_FLOOR = "2.17"  # the oldest for 64-bit Arm, so that a library runs on any board
ANDROID_API = 24
NDK_VARIABLES = ("ANDROID_NDK_HOME", "ANDROID_NDK_ROOT", "ANDROID_NDK")


class NoCompilerError(InputError):
    pass


class BuildError(AutotuneError):
    """A compiler refused a source. `log` is all that it said."""

    def __init__(self, log: str, *, foreign: bool = False) -> None:
        """`foreign` is for a user's source, which is then likelier to be at fault than the compiler."""
        super().__init__(log)
        self.log, self.foreign = log, foreign

    def __str__(self) -> str:
        cause = first_error(self.log) or "no message"
        return cause if self.foreign else f"the compiler failed ({cause}); check it, or name another in CC"


def first_error(log: str) -> str:
    """Of a compiler's or a driver's log, the line that names the cause."""
    lines = log.strip().splitlines() or [""]
    found = (
        line for sign in (r"\berror:|undefined (reference|symbol)", "error") for line in lines if re.search(sign, line)
    )
    return next(found, lines[0]).strip()


def _zig() -> str | None:
    """The program inside the package, whose own launcher would start an interpreter for each call."""
    package = find_spec("ziglang")
    return shutil.which("zig", path=Path(package.origin).parent) if package and package.origin else None


def _ndk_clang() -> str | None:
    """Of the NDK that the environment names, or else the newest in the Android SDK."""
    named = [Path(os.environ[name]) for name in NDK_VARIABLES if os.environ.get(name)]
    sdks = [os.environ[name] for name in ("ANDROID_HOME", "ANDROID_SDK_ROOT") if os.environ.get(name)]
    sdks.append(os.path.expanduser("~/Android/Sdk"))  # noqa: PTH111  (pathlib's raises where there is no home)
    installed = (ndk for sdk in sdks for ndk in sorted(Path(sdk).glob("ndk/*"), reverse=True))
    found = (clang for ndk in (*named, *installed) for clang in ndk.glob("toolchains/llvm/prebuilt/*/bin/clang"))
    return next(map(str, found), None)


def page_flags(target: str) -> list[str]:
    """Android has pages of up to 16 KB, on x86-64 too, and Linux on Arm of up to 64 KB."""
    is_arm_linux = target.startswith("aarch64") and not target.endswith("-android")
    return [f"-Wl,-z,max-page-size={65536 if is_arm_linux else 16384}"]


def cross_compiler(target: str) -> list[str]:
    """For programs that run on another system, even one of this machine's architecture. Empty where there is none."""
    if target.endswith("-android"):
        return [clang, f"--target={target}{ANDROID_API}"] if (clang := _ndk_clang()) else []
    triple = f"{target}.{GLIBC_FLOOR}" if target.endswith("-gnu") else target
    return [zig, "cc", "-target", triple, "-g0"] if (zig := _zig()) else []


def require_cross_compiler(target: str) -> list[str]:
    if command := cross_compiler(target):
        return command
    if target.endswith("-android"):
        raise NoCompilerError(f"compiling for {target} needs the Android NDK; install it, and set {NDK_VARIABLES[0]}")
    raise NoCompilerError(f"compiling for {target} needs the cross extra; pip install '.[cross]', or ziglang")


def _find(target: str) -> list[str]:
    if target != HOST_TARGET:
        return cross_compiler(target)
    try:
        given = shlex.split(os.environ.get("CC", ""))
    except ValueError:  # a lone quote can only be a part of the program's name
        given = [os.environ["CC"]]
    names = [given] if given else [["cc"], ["gcc"], ["clang"]]
    return next(([path, *name[1:]] for name in names if (path := shutil.which(name[0]))), [])


def require_compiler(target: str = HOST_TARGET) -> list[str]:
    if command := _find(target):
        return command
    if target != HOST_TARGET:
        return require_cross_compiler(target)
    missing = f"the C compiler {os.environ['CC']!r} named in CC" if os.environ.get("CC") else "a C compiler"
    raise NoCompilerError(f"cannot find {missing}; install gcc or clang (apt install gcc), or name one in CC")


def links_statically() -> bool:
    """Whether this machine's compiler has a static C library."""
    if command := _find(HOST_TARGET):
        with suppress(OSError, subprocess.SubprocessError):
            asked = [*command, "-print-file-name=libc.a"]
            return Path(subprocess.check_output(asked, text=True, timeout=20).strip()).is_absolute()
    return False


def compiler_identity(target: str = HOST_TARGET) -> str:
    """The compiler's version line; empty where there is none."""
    return _version(tuple(_find(target)))


@cache
def _version(command: tuple[str, ...]) -> str:
    if not command:
        return ""
    try:
        output = subprocess.run([*command, "--version"], capture_output=True, text=True, timeout=20, check=False).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        pass_interrupt(error)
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
    pages = page_flags(target) if target != HOST_TARGET else []
    return compile_source(source, [*require_compiler(target), "-fPIC", "-shared", *pages], flags, seconds)


def compile_source(source: str, compiler: Sequence[str], flags: Sequence[str], seconds: float) -> bytes:
    try:
        with tempfile.TemporaryDirectory(prefix="autotune-") as folder:
            Path(folder, "unit.c").write_text(source, encoding="utf-8")
            log = run_compiler([*compiler, "-pipe", "unit.c", "-o", "unit.so", *flags], Path(folder), seconds)
            if not Path(folder, "unit.so").exists():
                raise BuildError(log)
            return Path(folder, "unit.so").read_bytes()
    except OSError as error:  # no temporary folder, or a full one
        pass_interrupt(error)
        raise BuildError(error.strerror or str(error)) from None


def run_compiler(command: Sequence[str], folder: Path, seconds: float) -> str:
    """Run it in a temporary folder, and return what it said."""
    # zig would otherwise keep every object that it ever made under the user's home.
    environment = os.environ | {"ZIG_LOCAL_CACHE_DIR": str(folder / ".zig")}
    # A session of its own, so that the deadline also ends the programs that the compiler started.
    with subprocess.Popen(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True
    ) as process:
        try:
            log = process.communicate(timeout=seconds)[0].decode(errors="replace")
        except subprocess.TimeoutExpired:
            raise BuildError(f"it did not finish within {seconds:g} s") from None
        finally:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        raise BuildError(log)
    return log
