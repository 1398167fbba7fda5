"""Decisions in a cache file. Every write is one transaction, so several tuners can share a file."""

import hashlib
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from autotune.cache import database
from autotune.cache.binaries import Binary, save_binaries
from autotune.cache.codecs import TABLES, TRIALS, config_text, json_line
from autotune.cache.contents import UNREADABLE, Contents, Rows, Table, row_key
from autotune.cache.migration import CHANGES, is_current, migrated
from autotune.cache.records import Key, Record, Trial, now
from autotune.errors import InputError

KEPT_RECORDS = 6


def get_rows(db: sqlite3.Connection, table: str) -> Rows:
    return {row[:-1]: row[-1] for row in db.execute(f"SELECT * FROM {table}")}


def put_rows(db: sqlite3.Connection, table: str, rows: Rows) -> None:
    if rows:
        marks = ", ".join("?" * (len(next(iter(rows))) + 1))
        db.executemany(f"REPLACE INTO {table} VALUES ({marks})", sorted((*key, text) for key, text in rows.items()))


def checksum(tables: Mapping[str, Rows]) -> str:
    """Of entries in the order of their keys, which is how SQLite returns them."""
    total = hashlib.sha256()
    for name, rows in sorted(tables.items()):
        for part in ([name], chain.from_iterable(rows), rows.values()):
            total.update("\0".join(part).encode() + b"\1")
    return total.hexdigest()


def read_checked(path: Path, db: sqlite3.Connection) -> tuple[Contents, Rows]:
    """The decisions, and a bundle's manifest. All but the records are decoded: they may be many, and can be lacking."""
    tables, manifest = {name: get_rows(db, name) for name in TABLES}, {}
    try:
        if db.execute("PRAGMA application_id").fetchone()[0] == database.BUNDLE_ID:
            manifest = get_rows(db, "manifest")
            if manifest.pop(("checksum",), None) != checksum(tables | {"manifest": manifest}):
                raise InputError("its checksum does not match")
        "".join(chain.from_iterable(tables["records"]))
        if not is_current(db):
            tables |= {name: {key: migrated(name, text) for key, text in tables[name].items()} for name in CHANGES}
        (contents := Contents(tables)).check(but="records")
    except InputError as error:
        raise database.damaged(path, error) from None
    except TypeError:
        raise database.damaged(path, "an entry is not text") from None
    return contents, manifest


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path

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
        with database.reading(self.path, locks=locks) as db:
            return read_checked(self.path, db)[0] if db else Contents()

    def read_whole(self) -> Contents:
        """For commands that look after a cache: the file must exist, a lock is waited for, and all is checked."""
        if not self.path.exists():
            raise InputError(f"there is no cache at {self.path}; check the path, or make it with `autotune tune`")
        with database.reading(self.path, patience=database.WRITER_PATIENCE) as db:
            return self._whole(db) if db else Contents()

    def _whole(self, db: sqlite3.Connection) -> Contents:
        if (verdict := str(db.execute("PRAGMA quick_check(1)").fetchone()[0])) != "ok":
            raise database.damaged(self.path, verdict.splitlines()[-1])
        contents = read_checked(self.path, db)[0]
        try:
            contents.check()
        except InputError as error:
            raise database.damaged(self.path, error) from None
        return contents

    @contextmanager
    def editing(self) -> Iterator[tuple[Contents, sqlite3.Connection]]:
        """Check the whole file, and then write back what the caller changed, all in one transaction."""
        with database.writing(self.path) as db:
            contents = self._whole(db)
            before = contents.copy().rows
            yield contents, db
            for name, rows in contents.rows.items():
                where = " AND ".join(f"{column} = ?" for column in TABLES[name].columns)
                db.executemany(f"DELETE FROM {name} WHERE {where}", before[name].keys() - rows.keys())
                put_rows(db, name, {key: text for key, text in rows.items() if before[name].get(key) != text})

    def open_for_tuning(self, devices: Mapping[str, Mapping[str, Any]]) -> Contents:
        """Check the whole file before anything is written to it, note the devices, and read it."""
        with self.editing() as (contents, _):
            for key, description in devices.items():
                held = contents.devices.get(key, {})
                if json_line({**description, "date": held.get("date")}) != json_line(held):
                    contents.devices[key] = {**description, "date": now()}
            return contents

    def trials(self, device: str, cores: str) -> dict[str, list[Trial]]:
        """By problem."""
        found: dict[str, list[Trial]] = {}
        query = "SELECT problem, value FROM trials WHERE device = ? AND cores = ?"
        with database.reading(self.path, patience=database.WRITER_PATIENCE) as db:
            if db is None or database.is_bundle(self.path):
                return found
            try:
                for problem, text in db.execute(query, (device, cores)):
                    found.setdefault(problem, []).append(TRIALS.decode(text))
            except UNREADABLE:
                raise database.damaged(self.path, "a trial cannot be read") from None
        return found

    def save(
        self,
        *,
        records: Mapping[Key, Sequence[Record]] | None = None,
        trials: Iterable[tuple[Key, Trial]] = (),
        **tables: Mapping[Any, Any],
    ) -> None:
        """Each other keyword is a table, with entries that replace its own."""
        with database.writing(self.path) as db:
            ranked = {key: _ranking(db, key, new) for key, new in (records or {}).items() if new}
            for name, entries in {**tables, "records": ranked}.items():
                put_rows(db, name, {row_key(key): TABLES[name].encode(value) for key, value in entries.items()})
            put_rows(db, "trials", {(*k, f"{t.family} {config_text(t.config)}"): TRIALS.encode(t) for k, t in trials})

    def save_binaries(self, binaries: Collection[Binary]) -> None:
        save_binaries(self.path, binaries)


def _ranking(db: sqlite3.Connection, key: Key, ranked: Sequence[Record]) -> list[Record]:
    """The new ranking goes first. What the key held besides, perhaps from another tuner, stays behind it."""
    rows = db.execute("SELECT * FROM records WHERE device = ? AND cores = ? AND problem = ?", key)
    held: Table[Key, list[Record]] = Table(TABLES["records"], {row[:-1]: row[-1] for row in rows})
    distinct: dict[tuple[str, str], Record] = {}
    for record in (*ranked, *held.get(key, ())):
        distinct.setdefault((record.family, config_text(record.config)), record)
    date = now()
    return [replace(r, place=place, date=date) for place, r in enumerate(list(distinct.values())[:KEPT_RECORDS])]
