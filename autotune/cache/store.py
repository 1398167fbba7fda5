"""Decisions in a cache file. Every write is one transaction, so several tuners can share a file."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from autotune.cache import database
from autotune.cache.records import Job, Key, Link, Record, Trial
from autotune.errors import InputError

KEPT_RECORDS = 6


class ModelKey(NamedTuple):
    model: str
    """A digest of the graph without its weights and names."""
    machine: str
    threads: int
    placement: str


@dataclass
class Contents:
    """All the decisions of a cache, in memory."""

    devices: dict[str, dict[str, Any]] = field(default_factory=dict)
    records: dict[Key, list[Record]] = field(default_factory=dict)
    links: dict[str, Link] = field(default_factory=dict)
    plans: dict[ModelKey, dict[str, Any]] = field(default_factory=dict)
    jobs: dict[ModelKey, Job] = field(default_factory=dict)


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def _mapping(text: str) -> dict[str, Any]:
    value = json.loads(text)
    if not isinstance(value, dict):
        raise TypeError("an entry is not a mapping")
    return value


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (ValueError, TypeError) as error:
            raise database.damaged(self.path, "an entry cannot be read") from error

    def read(self) -> Contents:
        """Never waits long: past a lock that is held, it reads what the file has."""
        try:
            return self._read(locks=True)
        except database.BusyError:
            try:
                return self._read(locks=False)
            except InputError:  # caught in the middle of a commit
                return Contents()

    def _read(self, *, locks: bool) -> Contents:
        with self._decoding(), database.reading(self.path, locks=locks) as db:
            return _contents(db) if db else Contents()

    def open_for_tuning(self, devices: Mapping[str, Mapping[str, Any]]) -> Contents:
        """Check the whole file before anything is written to it, note the devices, and read it."""
        with self._decoding(), database.writing(self.path) as db:
            if (verdict := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise database.damaged(self.path, verdict.splitlines()[-1])
            contents = _contents(db)
            changed = [(key, _text(d)) for key, d in devices.items() if _text(d) != _text(contents.devices.get(key))]
            db.executemany("REPLACE INTO devices VALUES (?, ?)", changed)
            return contents

    def trials(self, device: str, cores: str) -> dict[str, list[Trial]]:
        """By problem."""
        found: dict[str, list[Trial]] = {}
        query = "SELECT problem, family, config, cost, failure, source FROM trials WHERE device = ? AND cores = ?"
        with self._decoding(), database.reading(self.path, patience=database.WRITER_PATIENCE) as db:
            for problem, family, config, *rest in db.execute(query, (device, cores)) if db else ():
                found.setdefault(problem, []).append(Trial(family, _mapping(config), *rest))
        return found

    def save(
        self,
        *,
        records: Mapping[Key, Sequence[Record]] | None = None,
        trials: Iterable[tuple[Key, Trial]] = (),
        links: Mapping[str, Link] | None = None,
        plans: Mapping[ModelKey, Mapping[str, Any]] | None = None,
        jobs: Mapping[ModelKey, Job] | None = None,
    ) -> None:
        with self._decoding(), database.writing(self.path) as db:
            for key, ranked in (records or {}).items():
                _put_records(db, key, ranked)
            rows = [(*key, t.family, _text(t.config), t.cost, t.failure, t.source) for key, t in trials]
            db.executemany("REPLACE INTO trials VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)
            db.executemany(
                "REPLACE INTO links VALUES (?, ?)", [(d, _text(asdict(c))) for d, c in (links or {}).items()]
            )
            db.executemany(
                "REPLACE INTO plans VALUES (?, ?, ?, ?, ?)", [(*k, _text(p)) for k, p in (plans or {}).items()]
            )
            states = [(*key, _text(asdict(job))) for key, job in (jobs or {}).items()]
            db.executemany("REPLACE INTO jobs VALUES (?, ?, ?, ?, ?)", states)


def _put_records(db: sqlite3.Connection, key: Key, ranked: Sequence[Record]) -> None:
    """The new ranking goes first. What the key held besides, perhaps from another tuner, stays behind it."""
    where = "FROM records WHERE device = ? AND cores = ? AND problem = ?"
    rows = {(r.family, _text(r.config)): (r.time_ms, r.spread, r.source) for r in ranked}
    held = db.execute(f"SELECT family, config, time_ms, spread, source {where} ORDER BY rank", key).fetchall()
    for family, config, *rest in held:
        rows.setdefault((family, config), tuple(rest))
    db.execute(f"DELETE {where}", key)
    kept = [(*key, rank, *what, *rest) for rank, (what, rest) in enumerate(list(rows.items())[:KEPT_RECORDS])]
    db.executemany("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", kept)


def _contents(db: sqlite3.Connection) -> Contents:
    contents = Contents(
        devices={key: _mapping(text) for key, text in db.execute("SELECT * FROM devices")},
        links={key: Link(**_mapping(text)) for key, text in db.execute("SELECT * FROM links")},
        plans={ModelKey(*key): _mapping(text) for *key, text in db.execute("SELECT * FROM plans")},
        jobs={ModelKey(*key): Job(**_mapping(text)) for *key, text in db.execute("SELECT * FROM jobs")},
    )
    configs: dict[str, dict[str, Any]] = {}  # winners repeat, and parsing them is most of the time
    for row in db.execute("SELECT * FROM records ORDER BY device, cores, problem, rank"):
        device, cores, problem, _, family, config, time_ms, spread, source = row
        if config not in configs:
            configs[config] = _mapping(config)
        record = Record(str(family), configs[config], float(time_ms), float(spread), source)
        contents.records.setdefault(Key(str(device), str(cores), str(problem)), []).append(record)
    return contents
