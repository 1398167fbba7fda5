"""The checks that a model file gets whatever its format, the limits on what it may hold, and whether it changed."""

import codecs
import difflib
import stat
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from pathlib import Path
from typing import Any

from autotune.errors import InputError, ignoring, pass_interrupt
from autotune.paths import absolute

MAX_NODES = 100_000
MAX_TEXT_BYTES = 32 << 20

_LFS_POINTER = b"version https://git-lfs"


class Origin:
    """What one reading of a model took its weights from."""

    def __init__(self) -> None:
        self.stamps: dict[Path, tuple[int, ...]] = {}
        """Of each file, from before it was read."""
        self.in_memory = 0
        """A checksum of the weights that came from no file."""

    @contextmanager
    def recording(self) -> Iterator[None]:
        token = _origin.set(self)
        try:
            yield
        finally:
            _origin.reset(token)

    def is_steady(self) -> bool:
        return all(_stamp(path) == stamp for path, stamp in self.stamps.items())

    def checksums(self) -> dict[Path, int]:
        """Of the content, since a write through a memory map may leave every date as it was."""
        found = {}
        for path in self.stamps:
            with ignoring(OSError), path.open("rb") as file:
                found[path] = _checksum(iter(lambda: file.read(1 << 18), b""))
        return found


_origin: ContextVar[Origin | None] = ContextVar("origin", default=None)


def record_weights(buffers: Iterable[Any]) -> None:
    if origin := _origin.get():
        origin.in_memory = _checksum(buffers)


def _checksum(buffers: Iterable[Any]) -> int:
    return reduce(lambda total, part: zlib.crc32(part, total), buffers, 0)


def _stamp(path: Path) -> tuple[int, ...]:
    with ignoring(OSError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return ()


def check_file(path: Path, role: str = "model file") -> None:
    """Refuse what cannot be a model or its weights, before a parser gives a more obscure reason."""
    subject = f"{role} {str(path)!r}"
    if origin := _origin.get():
        origin.stamps.setdefault(absolute(path), _stamp(path))
    try:
        mode = path.stat().st_mode
        if not stat.S_ISREG(mode):
            kind = "a directory" if stat.S_ISDIR(mode) else "not a regular file"
            raise InputError(f"{subject} is {kind}; give the path of the file itself")
        with path.open("rb") as file:
            start = file.read(len(_LFS_POINTER))
    except FileNotFoundError:
        raise InputError(f"{subject} does not exist; {_nearest_file(path)}") from None
    except OSError as error:
        pass_interrupt(error)
        raise InputError(f"cannot read {subject}: {error.strerror}; check the path and its permissions") from None
    if not start:
        raise InputError(f"{subject} is empty; download or export it again")
    if start == _LFS_POINTER:
        raise InputError(f"{subject} is a Git LFS pointer; fetch the real file with `git lfs pull`")


def read_text(path: Path) -> str:
    """The text of a file that `check_file` passed, however an editor saved it."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{str(path)!r} is past the limit of 32 MiB for a graph in text; check that it is the graph")
    return decode(path.read_bytes())


def decode(data: bytes) -> str:
    """UTF-8 or UTF-16, with or without a byte order mark, or else a legacy code page, taken as Latin-1."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", errors="replace")
    elif data[:4].count(0) == 2:
        text = data.decode("utf-16-le" if data[0] else "utf-16-be", errors="replace")
    else:
        try:
            text = data.decode()
        except UnicodeDecodeError:
            text = data.removeprefix(codecs.BOM_UTF8).decode("latin-1")
    return text.replace("\ufeff", "").rstrip("\x1a")  # DOS ends a file with that character


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise InputError(f"the model has more than the limit of {MAX_NODES} nodes; split it, and tune the parts")


def _nearest_file(path: Path) -> str:
    with ignoring(OSError):
        for name in difflib.get_close_matches(path.name, [entry.name for entry in path.parent.iterdir()], 1, 0.8):
            if name != path.name:
                return f"did you mean {str(path.with_name(name))!r}?"
    return "check the path"
