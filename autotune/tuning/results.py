"""What the stages find, and the cache that it goes to."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from autotune.backends.machine import Machine
from autotune.cache import Contents, Job, Key, ModelKey, Record, Store, Trial
from autotune.cache.binaries import Binary
from autotune.runtime.sources import Sources


@dataclass(frozen=True)
class Results:
    """Given out after every round, so that little is lost with a tune or a worker."""

    records: Mapping[Key, Sequence[Record]] = field(default_factory=dict)
    trials: Sequence[tuple[Key, Trial]] = ()
    tables: Mapping[str, Mapping[Any, Any]] = field(default_factory=dict)
    binaries: Sequence[Binary] = ()
    shares: Mapping[str, float] = field(default_factory=dict)
    """By backend, the time of the best kernels so far as a share of the defaults'."""


class ResultCache:
    """Results are gathered, and written in one transaction: a large fleet sends more of them than a disk commits."""

    def __init__(self, files: Sources, fresh: bool) -> None:
        """With `fresh`, earlier trials are not read."""
        self.store, self._fresh = Store(files.overlay or files.cache), fresh
        self._below = Store(files.cache).read_whole() if files.overlay else Contents()
        self.contents = Contents()
        self._trials: dict[tuple[str, str], dict[str, list[Trial]]] = {}
        self._unwritten: list[Results] = []

    def open(self, machine: Machine) -> None:
        """Note a machine's devices, and read the cache as it then is."""
        self.write()
        devices = {device.key: device.description for device in machine.devices.values()}
        self.contents = self._below.under(self.store.open_for_tuning(devices))

    def read(self) -> Contents:
        """With all that has been written since it was opened."""
        return self._below.under(self.store.read())

    def trials(self, key: Key) -> list[Trial]:
        """The latest last."""
        if key[:2] not in self._trials:
            self._trials[key[:2]] = {} if self._fresh else self.store.trials(*key[:2])
        return self._trials[key[:2]].setdefault(key.problem, [])

    def add(self, results: Results) -> None:
        self._unwritten.append(results)

    def write(self, jobs: Mapping[ModelKey, Job] | None = None) -> None:
        records: dict[Key, Sequence[Record]] = {}
        tables: defaultdict[str, dict[Any, Any]] = defaultdict(dict, jobs=dict(jobs or {}))
        for results in self._unwritten:
            records |= results.records
            for name, entries in results.tables.items():
                tables[name] |= entries
            if results.binaries:
                self.store.save_binaries(results.binaries)
        if self._unwritten or jobs:
            self.store.save(records=records, trials=[t for found in self._unwritten for t in found.trials], **tables)
        self._unwritten = []
