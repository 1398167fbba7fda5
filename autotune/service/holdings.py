"""The served cache in memory, kept in step with its file. Only the event loop changes it; threads use the file."""

import asyncio
import logging
import sqlite3
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from autotune.cache import Contents, database
from autotune.cache.codecs import TABLES
from autotune.cache.contents import UNREADABLE
from autotune.cache.exchange import devices_of
from autotune.cache.store import put_rows, read_checked
from autotune.errors import InputError
from autotune.runtime.sources import Sources
from autotune.selection.lookup import Knowledge, bare_text
from autotune.service import limits

WATCH_SECONDS = 1.0


class UnavailableError(InputError):
    """The request was good, but a file cannot be used now."""


class _Stamp(NamedTuple):
    inode: int
    commits: int
    modified: int


class Holdings:
    knowledge: Knowledge
    _stamp: _Stamp | None
    problems: defaultdict[str, Counter[str]]
    """How many are tuned, by device and cores."""

    def __init__(self, path: Path, shipped: bool) -> None:
        self.path, self._shipped = path, shipped
        self.version = self._whole_version = 0
        self._versions: dict[str, int] = {}
        self._file_lock = asyncio.Lock()
        self._adopt(*self._read())

    @property
    def contents(self) -> Contents:
        return self.knowledge.contents

    def changed_at(self, subject: str) -> int:
        """The last version that changed a device, by its key, or a problem's own entries, by its bare text."""
        return self._versions.get(subject, self._whole_version)

    async def add(self, upload: Contents) -> int:
        """Returns how many entries it changed, once they are committed."""
        return await asyncio.shield(self._add(upload))  # what reaches the file has to reach memory

    async def _add(self, upload: Contents) -> int:
        async with self._file_lock:
            changes = await asyncio.to_thread(self._write, upload)
            self._learn(changes)
        return sum(map(len, changes.rows.values()))

    async def watch(self) -> None:
        """Reads the file again after another process has written it."""
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            async with self._file_lock:
                if (stamp := self._stamp_now()) != self._stamp:
                    try:
                        self._adopt(*await asyncio.to_thread(self._read))
                    except database.BusyError:
                        continue
                    except InputError as error:
                        self._stamp = stamp
                        logging.getLogger(__name__).warning("Still serving what was read before: %s", error)

    def _stamp_now(self) -> _Stamp | None:
        """Never while this process has the file open in SQLite, whose locks would go with the descriptor."""
        try:
            if not self.path.is_file():
                return None
            with self.path.open("rb") as file:
                status = self.path.stat()
                return _Stamp(status.st_ino, int.from_bytes(file.read(28)[24:]), status.st_mtime_ns)
        except OSError:
            return None

    def _read(self) -> tuple[Knowledge, _Stamp | None]:
        stamp = self._stamp_now()
        Sources(self.path).recall_kernels()
        with database.reading(self.path, patience=limits.LOCK_SECONDS) as db:
            return Knowledge(read_checked(self.path, db)[0] if db else Contents(), self._shipped), stamp

    def _adopt(self, knowledge: Knowledge, stamp: _Stamp | None) -> None:
        self.knowledge, self._stamp, self.problems = knowledge, stamp, defaultdict(Counter)
        for (device, cores), count in Counter(key[:2] for key in self.contents.records.rows).items():
            self.problems[device][cores] = count
        self._change_all()

    def _change_all(self) -> None:
        self.version = self._whole_version = self.version + 1
        self._versions.clear()

    def _write(self, upload: Contents) -> Contents:
        """Merges with what the file has, in one transaction. Returns the entries that changed."""
        before = self._stamp_now()
        try:
            with database.writing(self.path, limits.LOCK_SECONDS) as db:
                changes = _merge(db, upload)
        except InputError as error:
            raise UnavailableError(str(error)) from None
        except (*UNREADABLE, AttributeError):
            raise UnavailableError(str(database.damaged(self.path, "an entry cannot be read"))) from None
        after = self._stamp_now()
        # SQLite counts commits in the header. If any but ours came between, `watch` reads the file again.
        if before and after and before == self._stamp and after.commits == before.commits + any(changes.rows.values()):
            self._stamp = after
        return changes

    def _learn(self, changes: Contents) -> None:
        for device, cores, _ in (key for key in changes.records.rows if key not in self.contents.records.rows):
            self.problems[device][cores] += 1
        self.knowledge.learn(changes)
        if changes.devices or changes.links or changes.graphs:
            self._change_all()
        elif any(changes.rows.values()):
            self.version += 1
            for name, rows in changes.rows.items():
                for key in rows:
                    own = [bare_text(key[2])] if name in ("records", "pins") else []
                    self._versions.update(dict.fromkeys([*devices_of(name, key), *own], self.version))


def _merge(db: sqlite3.Connection, upload: Contents) -> Contents:
    changes = Contents()
    for name, codec in TABLES.items():
        query = f"SELECT value FROM {name} WHERE {' AND '.join(f'{column} = ?' for column in codec.columns)}"
        for key, text in upload.rows[name].items():
            (held,) = db.execute(query, key).fetchone() or [None]
            if (merged := text if held is None else codec.merge(held, text)) != held:
                changes.rows[name][key] = merged
        put_rows(db, name, changes.rows[name])
    return changes
