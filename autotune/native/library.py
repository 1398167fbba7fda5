"""The C runtime in `kernels/runtime`: its source, and its functions through ctypes."""

import atexit
import ctypes
import operator
import os
import re
import tempfile
import weakref
from ctypes import c_char_p, c_double, c_int, c_long, c_size_t, c_void_p
from functools import cache, partial
from itertools import starmap
from typing import Any

from autotune.errors import AutotuneError
from autotune.locks import in_forked_child
from autotune.paths import DATA

RUNTIME_FOLDER = DATA / "kernels" / "runtime"
RUNTIME_FLAGS = ("-O2", "-pthread", "-ldl")
RUNTIME_INTERFACE = 2
"""Goes up when Python can no longer drive the runtime that an older bundle holds."""

_P = c_void_p
_FIRST_BYTE = ctypes.c_char.from_buffer
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "pool_create": (_P, c_int, _P, c_int),
    "cl_open": (_P, c_char_p, c_int, c_int),
    "cl_build": (_P, _P, c_char_p, c_size_t, c_int, c_char_p),
    "cl_compile_kernel": (c_long, _P, _P, c_char_p),
    "cl_binary": (c_long, _P, _P, _P),
    "buffer_create": (c_int, _P, _P, c_size_t, _P),
    "buffer_copy": (c_int, _P, c_int, _P, _P),
    "buffer_destroy": (None, _P, _P),
    "plan_create": (_P, _P, _P, c_int, c_size_t, c_int),
    "plan_destroy": (None, _P),
    "plan_bind": (None, _P, c_int, _P),
    "plan_add_steps": (c_int, _P, _P, _P, c_size_t, _P, _P),
    "plan_rotate": (None, _P, c_int, _P, c_size_t),
    "plan_run": (c_int, _P, _P, c_int),
    "plan_time": (c_double, _P, c_int),
    "plan_profile": (c_int, _P, _P),
    "plan_trace": (c_double, _P, _P),
    "open_create": (_P, _P, _P, _P, _P, _P),
    "open_destroy": (None, _P),
    "open_resize": (c_int, _P, _P, _P),
    "open_run": (c_int, _P, _P, c_int, _P),
    "open_arena": (_P, _P),
    "probe_plans": (c_int, _P, c_int, c_int, c_double, _P, _P),
    "time_plans": (c_int, _P, _P, c_int, c_int, _P),
}
_LATER = ("open_", "cl_compile_kernel")  # than the runtime of an earlier bundle


class DeviceError(AutotuneError):
    """The runtime or a driver refused a request."""


@cache
def runtime_source() -> str:
    paths = (RUNTIME_FOLDER / "runtime.h", *sorted(RUNTIME_FOLDER.glob("*.c")))
    parts = [path.read_text(encoding="utf-8") for path in paths]
    text = re.sub(r'#include "runtime.h"|#define _GNU_SOURCE', "", "\n".join(parts))
    text = re.sub('#include "(.*)"', lambda name: (RUNTIME_FOLDER / name[1]).read_text(encoding="utf-8"), text)
    return f"#define _GNU_SOURCE\n{text}"


@cache
def hosted_source() -> str:
    """With the part that only Python calls."""
    own = (DATA / "kernels" / "python" / "direct.c").read_text(encoding="utf-8")
    return runtime_source() + own.replace('#include "runtime.h"', "")


_unique = iter(range(2**62))


def load_library(binary: bytes) -> ctypes.CDLL:
    """Load a shared library from memory; through a temporary file only where there is no other way."""
    if hasattr(os, "memfd_create") and os.path.isdir("/proc/self/fd"):  # noqa: PTH112
        with os.fdopen(os.memfd_create("autotune"), "wb") as file:
            file.write(binary)
            file.flush()
            # dlopen knows libraries by their path, and descriptors are reused, so each gets its own spelling.
            spelling = "".join("./" if bit == "1" else "/" for bit in f"{next(_unique):b}")
            return ctypes.CDLL(f"/proc/self/fd/{spelling}{file.fileno()}")
    with tempfile.NamedTemporaryFile(prefix="autotune-", suffix=".so") as named:
        named.write(binary)
        named.flush()
        return ctypes.CDLL(named.name)


def address_of(memory: Any) -> int:
    """Of a numpy array. Its own `ctypes.data` takes four times as long, which is longer than a small kernel runs."""
    try:
        return ctypes.addressof(_FIRST_BYTE(memory))
    except (TypeError, ValueError):  # it is read-only, strided or empty
        return int(memory.ctypes.data)


_pending: dict[object, list[weakref.ref[Any]]] = {}
atexit.register(_pending.clear)
in_forked_child(_pending.clear)  # a driver would hang


def when_dropped(owner: object, *calls: tuple[Any, ...]) -> None:
    """Each call is a C function and its arguments. Unlike `weakref.finalize` this runs no Python code, in which a
    signal's handler might raise, with no caller to catch it. `next` and `pop` take the reference for their default."""
    key, run = object(), partial(next, map(list, [starmap(operator.call, calls)]))
    _pending[key] = [weakref.ref(owner, run), weakref.ref(owner, partial(_pending.pop, key))]


def array(kind: Any, values: Any) -> Any:
    return (kind * len(values))(*values)


class Native:
    """The functions of `runtime.h`, without their prefix.

    A failure raises DeviceError. Only the callers of those that are on every run's path check for themselves.
    """

    def __init__(self, binary: bytes) -> None:
        self._library = load_library(binary)
        self._library.at_error.restype = c_char_p
        for name, (result, *parameters) in _SIGNATURES.items():
            if name.startswith(_LATER) and not self.has(name):
                continue
            function = getattr(self._library, f"at_{name}")
            function.restype, function.argtypes = result, parameters
            if result is not None and name not in ("plan_run", "open_resize", "open_run"):
                function.errcheck = self._check
            setattr(self, name, function)

    def has(self, name: str) -> bool:
        return hasattr(self._library, f"at_{name}")

    def holding_python(self, name: str, result: Any, *parameters: Any) -> Any:
        """A function that calls Python's own, and so keeps the interpreter's lock."""
        return ctypes.PYFUNCTYPE(result, *parameters)((f"at_{name}", self._library))

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name)  # declared so that type checkers accept the functions set above

    def _check(self, result: Any, function: Any, arguments: Any) -> Any:
        if result is None or result < 0:
            raise self.failure()
        return result

    def failure(self) -> DeviceError:
        return DeviceError(self._library.at_error().decode(errors="replace"))
