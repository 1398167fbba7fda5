"""Notices other programs on the cores that are being timed.

It goes by the processor time that Linux accounts, less that of this process and of those that it starts. Times that
scatter prove nothing, so a virtual machine's neighbours, which show only as that and as stolen time, do not count.
"""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from autotune.backends.cpu.discovery import quotas

IGNORE = "AUTOTUNE_IGNORE_LOAD"
BUSY = 0.2  # of the threads' cores; beside two threads, one program that never sleeps takes a third
WINDOW_SECONDS = 0.7
SHORTEST_SECONDS = 0.25  # the accounts go in hundredths
PERIOD_SECONDS = 0.05
TICKS = 100  # in a second, in /proc


@dataclass(frozen=True)
class _Reading:
    at: float
    others: dict[object, tuple[float, float]]
    """For this process's cores, and for each quota over it: how many cores that is, and others' seconds on them."""


class OtherLoad:
    def __init__(self, threads: int, root: Path = Path("/"), now: Callable[[], float] = time.monotonic) -> None:
        """With no `threads` here, as for a remote device, nothing can be disturbed."""
        self._threads, self._root, self._now = threads, root, now
        self.share = 0.0
        """Of the cores that the threads need, what others took in the last second or so."""
        self.busy_seconds = 0.0
        self._readings: list[_Reading] = []
        if threads and os.environ.get(IGNORE, "0") in ("", "0"):
            with suppress(OSError, ValueError):
                self._elders, self._quotas = self._processes(), dict(quotas(root))
                self._readings = [self._read()]

    def is_busy(self) -> bool:
        """Ask right after timing something."""
        if self._readings and self._now() - self._readings[-1].at >= PERIOD_SECONDS:
            with suppress(OSError, ValueError):
                self._judge(self._read())
        return self.share > BUSY

    @property
    def in_words(self) -> str:
        return f"the machine is busy: other programs take {self.share:.0%} of the cores that are timed"

    def _judge(self, new: _Reading) -> None:
        readings = self._readings
        while len(readings) > 1 and new.at - readings[1].at >= WINDOW_SECONDS:
            del readings[0]
        if (seconds := new.at - readings[0].at) >= SHORTEST_SECONDS:
            left = min(
                cores - (used - readings[0].others[pool][1]) / seconds for pool, (cores, used) in new.others.items()
            )
            self.share = min(max(1 - left / self._threads, 0), 1)
            self.busy_seconds += (new.at - readings[-1].at) * (self.share > BUSY)
        readings.append(new)

    def _read(self) -> _Reading:
        names = {f"cpu{core}" for core in os.sched_getaffinity(0)}
        rows = [line.split() for line in (self._root / "proc/stat").read_text().splitlines() if line.startswith("cpu")]
        ticks = sum(int(count) for name, *counts in rows if name in names for count in counts[:3])  # user, nice, system
        own = self._own_seconds()
        others: dict[object, tuple[float, float]] = {"cores": (len(names), ticks / TICKS - own)}
        others |= {folder: (cores, _group_seconds(folder) - own) for folder, cores in self._quotas.items()}
        # More threads than cores, or a quota below one core, is not the work of others.
        return _Reading(self._now(), {pool: (max(n, self._threads), used) for pool, (n, used) in others.items()})

    def _processes(self) -> set[int]:
        return {int(path.name) for path in (self._root / "proc").iterdir() if path.name.isdecimal()}

    def _own_seconds(self) -> float:
        """With the children that have ended. A child from before, such as an application's own worker, is another's."""
        found: dict[int, tuple[int, int]] = {}
        for process in self._processes() - self._elders | {os.getpid()}:
            with suppress(OSError):
                fields = (self._root / f"proc/{process}/stat").read_bytes().rpartition(b")")[2].split()
                found[process] = int(fields[1]), sum(map(int, fields[11:15]))
        ticks, generation = 0, {os.getpid()} & found.keys()
        while generation:
            ticks += sum(found.pop(process)[1] for process in generation)
            generation = {process for process, (parent, _) in found.items() if parent in generation}
        return ticks / TICKS


def _group_seconds(folder: Path) -> float:
    """What a control group of version 1 or 2 has used; 0 where it does not say."""
    with suppress(OSError):
        return int((folder / "cpuacct.usage").read_text()) / 1e9
    with suppress(OSError, KeyError):
        return int(dict(map(str.split, (folder / "cpu.stat").read_text().splitlines()))["usage_usec"]) / 1e6
    return 0
