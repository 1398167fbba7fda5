"""One measurement at a time on a machine, whichever workers, tunes and schedulers use it."""

import fcntl
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from autotune.backends.device import digest
from autotune.fleet.members import Member


class MachineBusyError(Exception):
    """Another worker kept the machine for all the time that this one could wait."""


def _open(machine: str) -> int:
    """Every user may lock the file. Linux refuses O_CREAT on another user's file in a shared folder."""
    path = Path(tempfile.gettempdir(), f"autotune-{digest(machine)}.lock")
    with suppress(FileExistsError):
        os.fchmod(descriptor := os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL), 0o444)
        return descriptor
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)


@contextmanager
def machine_lock(member: Member, patience: float) -> Iterator[None]:
    """The machine alone, and a share of the host that compiles for it. The kernel frees both if the worker dies."""
    ends = time.monotonic() + patience
    with ExitStack() as held:
        for machine, mode in sorted({member.host: fcntl.LOCK_SH, member.measures_on: fcntl.LOCK_EX}.items()):
            held.callback(os.close, descriptor := _open(machine))
            while not _locked(descriptor, mode):
                if time.monotonic() > ends:
                    raise MachineBusyError
                time.sleep(0.01)
        yield


def _locked(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
