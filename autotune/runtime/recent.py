"""What calls of operators keep for the next one: patterns, their analyses, and programs that are ready to run."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Any, Protocol, TypeVar

from autotune.locks import ForkSafeLock

MOST_BYTES = 256 << 20
MOST_ENTRIES = 256
ALWAYS_KEPT = 8  # all that two calls in alternation need, however large


class Sized(Protocol):
    @property
    def bytes(self) -> int: ...


S = TypeVar("S", bound=Sized)

_entries: OrderedDict[Hashable, Sized] = OrderedDict()
_lock = ForkSafeLock()


def recall(key: Hashable) -> Any:
    with _lock:
        if (found := _entries.get(key)) is not None:
            _entries.move_to_end(key)
        return found


def keep(key: Hashable, value: S) -> S:
    with _lock:
        _entries[key] = value
        _entries.move_to_end(key)
        held = sum(entry.bytes for entry in _entries.values())
        while len(_entries) > (ALWAYS_KEPT if held > MOST_BYTES else MOST_ENTRIES):
            held -= _entries.popitem(last=False)[1].bytes
    return value
