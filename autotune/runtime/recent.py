"""What calls of operators keep for the next one: patterns, their analyses, and programs that are ready to run."""

import itertools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from autotune.locks import ForkSafeLock

MOST_BYTES = 256 << 20
MOST_ENTRIES = 256
ALWAYS_KEPT = 8  # all that two calls in alternation need, however large


class Sized(Protocol):
    @property
    def bytes(self) -> int: ...


@dataclass(slots=True)
class _Entry:
    value: Sized
    used: int


S = TypeVar("S", bound=Sized)

_entries: dict[Hashable, _Entry] = {}
_clock = itertools.count()
_lock = ForkSafeLock()


def recall(key: Hashable) -> Any:
    """It takes no lock, and hashes the key once: it is on every call's path."""
    if (entry := _entries.get(key)) is None:
        return None
    entry.used = next(_clock)
    return entry.value


def keep(key: Hashable, value: S) -> S:
    with _lock:
        _entries[key] = _Entry(value, next(_clock))
        held = sum(entry.value.bytes for entry in _entries.values())
        while len(_entries) > (ALWAYS_KEPT if held > MOST_BYTES else MOST_ENTRIES):
            held -= _entries.pop(min(_entries.items(), key=lambda item: item[1].used)[0]).value.bytes
    return value
