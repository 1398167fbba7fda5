"""The queue of reported misses: an SQLite file beside the cache, made by the first report."""

import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from autotune.cache import Key
from autotune.service import limits
from autotune.service.holdings import UnavailableError

QUEUE_ID = 0x41545131  # "ATQ1"
MOST_CALLS = 1 << 53  # exact in any reader of JSON

_TABLE = """CREATE TABLE misses (device TEXT, cores TEXT, problem TEXT, name TEXT, calls INTEGER, reason TEXT,
    UNIQUE (device, cores, problem))"""
_ADD = f"""INSERT INTO misses VALUES (?, ?, ?, ?, ?, ?)
    ON CONFLICT DO UPDATE SET calls = MIN(calls + excluded.calls, {MOST_CALLS}), reason = excluded.reason"""
_TRIM = "DELETE FROM misses WHERE rowid IN (SELECT rowid FROM misses ORDER BY calls DESC, rowid DESC LIMIT -1 OFFSET ?)"


class Queued(NamedTuple):
    device: str
    cores: str
    problem: str
    name: str
    calls: int
    reason: str

    @property
    def key(self) -> Key:
        return Key(self.device, self.cores, self.problem)


class MissQueue:
    """Any thread may call it."""

    def __init__(self, cache: Path) -> None:
        self._path = cache.with_name(f"{cache.name}.misses")

    def add(self, misses: Iterable[Queued]) -> None:
        """Calls add up. A full queue loses its least frequent, and of those the oldest."""
        with self._transaction() as db:
            db.executemany(_ADD, misses)
            db.execute(_TRIM, (limits.QUEUED_MISSES,))

    def waiting(self) -> list[Queued]:
        """The most frequent first."""
        if not self._path.exists():
            return []
        with self._transaction() as db:
            return list(map(Queued._make, db.execute("SELECT * FROM misses ORDER BY calls DESC, rowid")))

    def remove(self, keys: Collection[Key]) -> None:
        if keys and self._path.exists():
            with self._transaction() as db:
                db.executemany("DELETE FROM misses WHERE (device, cores, problem) = (?, ?, ?)", keys)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self._path, timeout=limits.LOCK_SECONDS, isolation_level=None)) as db:
                db.execute("BEGIN IMMEDIATE")
                if db.execute("PRAGMA application_id").fetchone()[0] != QUEUE_ID:
                    if db.execute("SELECT 1 FROM sqlite_master").fetchone():
                        raise sqlite3.DatabaseError("it is another database")
                    db.execute(f"PRAGMA application_id = {QUEUE_ID}")
                    db.execute(_TABLE)
                yield db
                db.execute("COMMIT")
        except (sqlite3.Error, OSError) as error:
            remedy = "check its folder, or move it away"
            raise UnavailableError(f"cannot use the queue of misses {self._path} ({error}); {remedy}") from None
