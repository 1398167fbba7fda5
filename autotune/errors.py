"""The errors that a user can act on. Each message is one line: the cause, then the remedy."""

import difflib
import traceback
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise


class AutotuneError(Exception):
    """Bad input or a missing prerequisite. The command line exits with status 2."""


class InputError(AutotuneError, ValueError):
    """A name, shape, value or file that cannot be used."""


class NoDeviceError(InputError):
    pass


class CheckError(AutotuneError):
    """A result failed its check. The command line exits with status 1."""


class AutotuneWarning(RuntimeWarning):
    """Something went wrong that costs speed, and no more."""


_warned: set[str] = set()


def warn(message: str) -> None:
    """Once in a process, whatever the application's warning filters."""
    if message not in _warned:
        _warned.add(message)
        warnings.warn(message, AutotuneWarning, stacklevel=2)


def pass_interrupt(error: BaseException) -> None:
    """Raises the error again if a signal's handler raised it, as one for a timeout does: the code that it interrupted
    has not failed. A handler is known by its argument, which is the very frame that it was called from."""
    for (outer, _), (inner, _) in pairwise(traceback.walk_tb(error.__traceback__)):
        for value in list(inner.f_locals.values()):
            if value is outer or (type(value) is tuple and any(item is outer for item in value)):
                raise error


@contextmanager
def ignoring(*kinds: type[Exception]) -> Iterator[None]:
    """`suppress` for an `OSError`, which the `TimeoutError` of a signal's handler is too."""
    try:
        yield
    except kinds as error:
        pass_interrupt(error)


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Bad input inside the block is reported as being at this place, such as a file and a key."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def unknown_name(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one suggested."""
    names = sorted(known)
    spelled = {known.lower(): known for known in names}
    nearest = difflib.get_close_matches(str(name).lower(), spelled, n=1, cutoff=0.5)
    if nearest:
        return InputError(f"unknown {kind} {name!r}; did you mean {spelled[nearest[0]]!r}?")
    return InputError(f"unknown {kind} {name!r}; " + (f"choose from {', '.join(names)}" if names else "remove it"))


def first_line(error: BaseException) -> str:
    """Libraries and compilers go on for many lines, and some say nothing."""
    return (str(error).strip() or repr(error)).splitlines()[0]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
