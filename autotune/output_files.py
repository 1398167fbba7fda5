"""The files that a command or a function is told to write. None may be one that it reads, under whichever name.

Arguments name only some of those. A model has its weights beside it and a kernel its headers, so where a file would be
overwritten, Python's audit hook tells which files are opened before that.
"""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any
from weakref import WeakSet

from autotune.errors import InputError
from autotune.paths import PathLike

_watching: WeakSet["OutputFiles"] = WeakSet()


def _note_opening(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and _watching and not isinstance(arguments[0], int) and not arguments[2] & os.O_WRONLY:
        with suppress(RuntimeError):  # the set changed in another thread; what a hook raises would fail the opening
            for files in _watching:
                files.read.add(os.fsdecode(arguments[0]))


@cache
def _install_hook() -> None:
    sys.addaudithook(_note_opening)


def _identity(path: PathLike) -> object:
    """Equal for all links to a file and all spellings of its path, even before it exists."""
    with suppress(OSError):
        status = Path(path).stat()
        return status.st_dev, status.st_ino
    return os.path.realpath(path)


class OutputFiles:
    """Make it before anything is read. It refuses at once what is known by then."""

    def __init__(self, paths: Mapping[str, PathLike | None], read: Iterable[PathLike | None] = ()) -> None:
        """`paths` are by the argument that gave them. `read` must have those that C opens, as SQLite does."""
        self._paths = {argument: path for argument, path in paths.items() if path}
        self.read = set(filter(None, read))
        self.check()
        if any(map(os.path.isfile, self._paths.values())):
            _install_hook()
            _watching.add(self)

    def check(self) -> None:
        # An import reads a module's compiled copy, and opens its source only if that is out of date.
        modules = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
        taken = {_identity(path): path for path in (*filter(None, modules), *self.read)} if self._paths else {}
        for argument, path in self._paths.items():
            if _identity(path) in taken and (Path(path).is_file() or not Path(path).exists()):
                raise InputError(f"{argument} would overwrite {taken[_identity(path)]}; name another file")
            taken[_identity(path)] = path

    @contextmanager
    def writing(self, argument: str) -> Iterator[Path]:
        """Enter it once all that is needed has been read."""
        self.check()
        path = self._paths.pop(argument)
        try:
            yield Path(path)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}; choose another path") from None
