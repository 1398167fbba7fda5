"""A bundle: a cache that is written once, whole, and that carries a checksum of every part.

Its manifest holds what a model needs besides decisions, as JSON by name. Arrays are found by their own checksum, so
equal ones are stored once. A constant is one of them, or is made of some by a recipe.
"""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from autotune.cache import database
from autotune.cache.binaries import Binary, put_binaries
from autotune.cache.codecs import json_line
from autotune.cache.contents import Contents, Rows
from autotune.cache.migration import VERSION, WITH_RECIPES
from autotune.cache.store import checksum, put_rows, read_checked
from autotune.errors import InputError
from autotune.native.recipe import follow, is_plain

_PART = 1 << 28  # bytes; SQLite holds under 1 GB in a value


class BundleWriter:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self.manifest: dict[str, Any] = {}

    def add_constant(self, words: Sequence[int], arrays: Sequence[Any]) -> Any:
        """By its recipe. Returns what `Bundle.constant` takes."""
        if is_plain(words):
            return [name for array in arrays for name in self.add_array(array)]
        name = f"recipe {hashlib.sha256(json_line(words).encode()).hexdigest()[:16]}"
        if name not in self.manifest:
            self.manifest[name] = words
            self._db.execute(f"PRAGMA user_version = {WITH_RECIPES}")
        return {name: list(map(self.add_array, arrays))}

    def add_array(self, values: Any) -> list[str]:
        flat, names = np.ascontiguousarray(values).ravel().view(np.uint8), []
        for start in range(0, flat.size, _PART):
            part = flat[start : start + _PART].data
            names.append(hashlib.sha256(part).hexdigest()[:32])
            self._db.execute("INSERT OR IGNORE INTO arrays VALUES (?, ?)", (names[-1], part))
        return names

    def add_binaries(self, binaries: Iterable[Binary]) -> None:
        put_binaries(self._db, binaries)


@contextmanager
def writing_bundle(path: Path, contents: Contents, version: int = VERSION) -> Iterator[BundleWriter]:
    """The file appears, or replaces the old one, only if the block ends well."""
    with database.new_bundle(path, version) as db:
        writer = BundleWriter(db)
        yield writer
        manifest: Rows = {(name,): json_line(value) for name, value in writer.manifest.items()}
        tables = {name: dict(sorted(rows.items())) for name, rows in {**contents.rows, "manifest": manifest}.items()}
        tables["manifest"]["checksum",] = checksum(tables)
        for name, rows in tables.items():
            put_rows(db, name, rows)


class Bundle:
    def __init__(self, path: Path, db: sqlite3.Connection) -> None:
        self.path, self._db = path, db
        self.contents, self._manifest = read_checked(path, db)

    def entry(self, name: str) -> Any:
        return json.loads(self._manifest.get((name,), "null"))

    def constant(self, stored: Any) -> Any:
        """Its bytes."""
        if not isinstance(stored, dict):
            return self._array(stored)
        try:
            ((name, arrays),) = stored.items()
            return follow(self.entry(name), map(self._array, arrays))
        except (ValueError, TypeError, LookupError, ArithmeticError, StopIteration, MemoryError):
            raise database.damaged(self.path, "a recipe for its weights cannot be followed") from None

    def _array(self, names: Iterable[str]) -> Any:
        parts = [np.frombuffer(self._part(name), np.uint8) for name in names]
        return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, np.uint8), *parts])

    def _part(self, name: str) -> bytes:
        (content,) = self._db.execute("SELECT content FROM arrays WHERE checksum = ?", (name,)).fetchone() or [None]
        if not isinstance(content, bytes) or hashlib.sha256(content).hexdigest()[:32] != name:
            raise database.damaged(self.path, "the checksum of its weights does not match")
        return content

    def check_arrays(self) -> None:
        for (name,) in self._db.execute("SELECT checksum FROM arrays").fetchall():
            self._part(name)


@contextmanager
def reading_bundle(path: Path) -> Iterator[Bundle]:
    """All reads see one file, even if another takes its place meanwhile."""
    with database.reading(path) as db:
        if db is None:
            raise InputError(f"the bundle {path} is missing or empty; check the path, or export it again")
        yield Bundle(path, db)
