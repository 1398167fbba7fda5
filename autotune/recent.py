"""The most recently used of some values, within a budget."""

from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

from cachetools import Cache, LRUCache

from autotune.locks import ForkSafeLock

V = TypeVar("V")


class Recent(Generic[V]):
    """An LRU cache that threads may share, and that an interrupt or a fork can empty but not damage."""

    def __init__(self, room: int, size: Callable[[V], int] = lambda _: 1, *, least: int = 1, most: int = 4096) -> None:
        """The last `least` values stay whatever their sizes, and no more than `most`."""
        self._empty = lambda: LRUCache[Any, V](room, lambda value: min(max(size(value), room // most), room // least))
        self._kept, self._lock, self._is_changing = self._empty(), ForkSafeLock(), False
        self._used: dict[Hashable, V] = {}
        """Since the last change. They need not be moved up again, so a repeated call takes no lock."""

    def get(self, key: Hashable) -> V | None:
        if (value := self._used.get(key)) is None:
            with self._lock:
                if (value := self._kept.get(key)) is not None:
                    self._used[key] = value
        return value

    def put(self, key: Hashable, value: V) -> V:
        """A value that has grown is put again."""
        self._change(lambda: self._kept.update({key: value}))
        return value

    def drop(self, key: Hashable) -> None:
        self._change(lambda: self._kept.pop(key, None))

    def items(self) -> list[tuple[Hashable, V]]:
        """Looking at them is no use of them."""
        with self._lock:
            return [(key, Cache.__getitem__(self._kept, key)) for key in list(self._kept)]

    def _change(self, change: Callable[[], object]) -> None:
        with self._lock:
            if self._is_changing:
                self._kept = self._empty()
            self._is_changing, self._used = True, {}
            change()
            self._is_changing = False
