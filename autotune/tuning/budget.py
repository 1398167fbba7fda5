"""The wall time that a tune may take, and an account of where it goes."""

import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from autotune.errors import InputError

_UNITS = {"": 1, "ms": 1e-3, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}
_PART = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]*)\s*")


def parse_budget(budget: float | str) -> float:
    """Seconds, from a number or from text such as `90`, `120s`, `5m` or `1m30s`."""
    seconds = math.nan
    if isinstance(budget, str):
        parts = _PART.findall(text := budget.lower())
        if not _PART.sub("", text) and all(unit in _UNITS and (unit or len(parts) == 1) for _, unit in parts):
            seconds = sum(float(number) * _UNITS[unit] for number, unit in parts)
    elif isinstance(budget, int | float):
        seconds = budget
    if not 0 < seconds < math.inf:
        raise InputError(f"malformed budget {budget!r}; give a positive time such as 90s, 5m or 1h")
    return float(seconds)


class OutOfTimeError(Exception):
    """A measurement was cut short by the budget, which says nothing about its candidate."""


class Clock:
    def __init__(self, started: float | None = None, source: Any = time) -> None:
        """`source` has the `monotonic` and the `sleep` of the module `time`."""
        self._now: Callable[[], float] = source.monotonic
        self.sleep: Callable[[float], None] = source.sleep
        self.started = self._since = self._now() if started is None else started
        self.allowed = math.inf
        self.phases: defaultdict[str, float] = defaultdict(float)
        self._open: list[str] = ["starting"]

    @property
    def elapsed(self) -> float:
        return self._now() - self.started

    @property
    def left(self) -> float:
        return self.allowed - self.elapsed

    def elapsed_but(self, phase: str) -> float:
        return self.elapsed - self.phases.get(phase, 0)

    @contextmanager
    def saving(self, seconds: float) -> Iterator[None]:
        """Inside, so much less is left."""
        allowed, self.allowed = self.allowed, self.allowed - seconds
        try:
            yield
        finally:
            self.allowed = allowed

    def settle(self) -> None:
        now = self._now()
        self.phases[self._open[-1]] += now - self._since
        self._since = now

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Time inside goes to `name`, but for that of phases nested in it."""
        self.settle()
        self._open.append(name)
        try:
            yield
        finally:
            self.settle()
            self._open.pop()
