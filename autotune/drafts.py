"""Files are written as drafts, and take their place once they are whole. A draft is locked while its writer lives."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from autotune.errors import InputError

_SUFFIX = ".autotune-draft"


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _remove_abandoned(folder: Path) -> None:
    for draft in folder.glob(f".*{_SUFFIX}"):
        with suppress(OSError), _opened(draft) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(draft)


@contextmanager
def draft_folder(parent: Path, name: str) -> Iterator[Path]:
    """A hidden, empty folder for the length of the block. Those that killed processes left in `parent` go first."""
    _remove_abandoned(parent)
    with ExitStack() as stack:
        while True:
            draft = Path(tempfile.mkdtemp(_SUFFIX, f".{name[:50]}.", parent))
            stack.callback(shutil.rmtree, draft, ignore_errors=True)
            with suppress(OSError):  # where the file system has no locks, nobody can take it for abandoned either
                fcntl.flock(stack.enter_context(_opened(draft)), fcntl.LOCK_EX)
            if draft.exists():  # until it was locked, another writer could remove it
                break
        yield draft


def make_folder_of(path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder of {path}: {error.strerror}; name another file") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """The name for a new file, which takes the place of `path` only once it is whole and on the disk."""
    make_folder_of(path)
    try:
        with draft_folder(path.parent, path.name) as folder:
            draft = folder / "draft"
            try:
                yield draft
            except InputError as error:
                raise InputError(str(error).replace(str(draft), str(path))) from None
            with _opened(draft) as descriptor:
                os.fsync(descriptor)
            draft.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; check its folder and the free space") from None
