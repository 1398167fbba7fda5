"""The one cache of a fleet: what each order needs of it, and what the workers send back."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from autotune.backends.device import description_of
from autotune.backends.machine import Machine
from autotune.cache import Contents, Key, Record, Store, Trial
from autotune.cache.codecs import config_text
from autotune.fleet.orders import Saved, Search
from autotune.runtime.sources import Sources

Excerpt = tuple[Contents, dict[Key, list[Trial]]]


class Ledger:
    """Saves are gathered, and written in one transaction: a large fleet sends more of them than a disk commits."""

    def __init__(self, files: Sources, fresh: bool) -> None:
        self.store, self._fresh = Store(files.overlay or files.cache), fresh
        self._below = Store(files.cache).read_whole() if files.overlay else Contents()
        self.contents = Contents()
        self._trials: dict[tuple[str, str], defaultdict[str, dict[tuple[str, str], Trial]]] = {}
        self._unwritten: list[Saved] = []

    def admit(self, machine: Machine) -> None:
        """Note a kind of machine, and read the cache as it then is."""
        self.write()
        devices = {device.key: description_of(device) for device in machine.devices.values()}
        self.contents = self._below.under(self.store.open_for_tuning(devices))

    def _trials_at(self, device: str, cores: str) -> defaultdict[str, dict[tuple[str, str], Trial]]:
        if (device, cores) not in self._trials:
            stored = {} if self._fresh else self.store.trials(device, cores)
            held = {problem: {_candidate(t): t for t in trials} for problem, trials in stored.items()}
            self._trials[device, cores] = defaultdict(dict, held)
        return self._trials[device, cores]

    def _excerpt(self, records: Iterable[tuple[str, ...]], tried: Iterable[Key], model: str = "") -> Excerpt:
        rows = self.contents.rows
        kept = {name: rows[name] for name in ("devices", "links", "pins")}
        kept["records"] = {tuple(key): rows["records"][key] for key in records if key in rows["records"]}
        kept["plans"] = {key: text for key, text in rows["plans"].items() if key[0] == model}
        return Contents(kept), {key: list(self._trials_at(*key[:2])[key.problem].values()) for key in tried}

    def for_model(self, model: str, places: Collection[tuple[str, str]], keys: Collection[Key]) -> Excerpt:
        """Until a model's form is chosen, its problems are not known, and any of its devices' may be among them."""
        keys = keys or [Key(*key) for key in self.contents.records.rows if key[:2] in places]
        return self._excerpt(keys, keys, model)

    def for_search(self, search: Search, relatives: Iterable[Key]) -> Excerpt:
        """With the winners that may be hints: of related problems, and of this one on other devices."""
        elsewhere = (Key(*place, search.key.problem) for place in self._trials)
        return self._excerpt([search.key, *relatives, *elsewhere], [search.key])

    def enter(self, saved: Saved) -> None:
        self._unwritten.append(saved)
        for key, ranked in saved.records.items():
            if ranked:
                self.contents.records[key] = [replace(record, place=place) for place, record in enumerate(ranked)]
        for key, trial in saved.trials:
            self._trials_at(*key[:2])[key.problem][_candidate(trial)] = trial
        for name, entries in saved.tables.items():
            getattr(self.contents, name).update(entries)

    def write(self, jobs: Mapping[Any, Any] | None = None) -> None:
        records: dict[Key, Sequence[Record]] = {}
        tables: defaultdict[str, dict[Any, Any]] = defaultdict(dict, jobs=dict(jobs or {}))
        for saved in self._unwritten:
            records |= {key: ranked for key, ranked in saved.records.items() if ranked}
            for name, entries in saved.tables.items():
                tables[name] |= entries
            if saved.binaries:
                self.store.save_binaries(saved.binaries)
        if self._unwritten or jobs:
            self.store.save(records=records, trials=[t for saved in self._unwritten for t in saved.trials], **tables)
        self._unwritten = []


def _candidate(trial: Trial) -> tuple[str, str]:
    return trial.family, config_text(trial.config)
