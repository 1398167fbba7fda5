"""Compiled code in a cache file, found by toolchain and kernel symbol.

A symbol is a digest of the kernel's source and constants. A toolchain is `target/compiler`, where the target is a
digest of the options and the instruction set or device. A binary whose checksum does not match is never returned.
"""

import hashlib
import sqlite3
import zlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from autotune.cache import database
from autotune.errors import warn
from autotune.paths import built_path

KERNEL_FILES = "kernel-files/1"
"""The toolchain under which users' kernel files are kept, each by its family's key."""
_SOURCE = b"source:"
_AFTER = "\U0010ffff"


@dataclass(frozen=True, eq=False)
class Binary:
    toolchain: str
    symbols: tuple[str, ...]
    content: bytes

    @staticmethod
    def of(toolchain: str, symbols: Iterable[str], code: bytes | str) -> "Binary":
        return Binary(toolchain, tuple(symbols), _SOURCE + code.encode() if isinstance(code, str) else code)

    @property
    def code(self) -> bytes | str:
        """For a driver that keeps its own cache, the very text that it has built stands for the binary."""
        return self.content.removeprefix(_SOURCE).decode() if self.content.startswith(_SOURCE) else self.content


def _checksum(toolchain: str, stored: bytes) -> str:
    return hashlib.sha256(toolchain.encode() + stored).hexdigest()


def _binaries(db: sqlite3.Connection, rows: Iterable[tuple[str, str, int]]) -> Iterator[Binary | None]:
    """None for each that is damaged."""
    held: dict[tuple[str, int], list[str]] = {}
    for toolchain, symbol, number in rows:
        held.setdefault((str(toolchain), number), []).append(str(symbol))
    for (toolchain, number), symbols in held.items():
        row = db.execute("SELECT checksum, content FROM binaries WHERE id = ?", (number,)).fetchone()
        checksum, stored = row or ("", b"")
        intact = isinstance(stored, bytes) and checksum == _checksum(toolchain, stored)
        yield Binary(toolchain, tuple(symbols), zlib.decompress(stored)) if intact else None


def find_binaries(path: Path, toolchain: str, symbols: Collection[str] | None) -> list[Binary]:
    """The intact binaries that hold any of the symbols, each with those that it holds. None asks for all.

    With no compiler in the toolchain, any compiler's binaries for that target will do.
    """
    try:
        return _find(path, toolchain, symbols, locks=True)
    except database.BusyError:
        return _find(path, toolchain, symbols, locks=False)  # the checksums catch a commit that is under way
    except database.DamagedError:
        if not _discarded(path):
            raise
        return []


def _discarded(path: Path) -> bool:
    """A damaged file is deleted if all that it held can be compiled again. An overlay or a cache never is."""
    if path != built_path() or not path.is_file():
        return False
    for file in (path.with_name(f"{path.name}-journal"), path):
        file.unlink(missing_ok=True)
    return True


def _find(path: Path, toolchain: str, symbols: Collection[str] | None, *, locks: bool) -> list[Binary]:
    with database.reading(path, locks=locks) as db:
        if db is None:
            return []
        span = (toolchain, toolchain + _AFTER * toolchain.endswith("/"))
        names = db.execute("SELECT DISTINCT toolchain FROM symbols WHERE toolchain BETWEEN ? AND ?", span).fetchall()
        if symbols is None:
            symbols = [symbol for (symbol,) in db.execute("SELECT symbol FROM symbols WHERE toolchain = ?", span[:1])]
        query = "SELECT * FROM symbols WHERE toolchain = ? AND symbol = ?"
        found = list(_binaries(db, [row for (name,) in names for s in symbols for row in db.execute(query, (name, s))]))
    if None in found and locks and path != built_path():
        warn(f"compiled code in {path} is damaged and was not loaded; copy or make that file again")
    return list(filter(None, found))


def all_binaries(path: Path) -> list[Binary | None]:
    """None for each that is damaged."""
    with database.reading(path, patience=database.WRITER_PATIENCE) as db:
        return list(_binaries(db, db.execute("SELECT * FROM symbols").fetchall())) if db else []


def put_binaries(db: sqlite3.Connection, binaries: Iterable[Binary], *, replace: bool = True) -> None:
    """Without `replace`, a symbol that two binaries hold goes to the same one whichever came first."""
    for binary in binaries:
        stored = zlib.compress(binary.content, 3)
        checksum = _checksum(binary.toolchain, stored)
        db.execute("INSERT OR IGNORE INTO binaries VALUES (NULL, ?, ?)", (checksum, stored))
        db.execute("UPDATE binaries SET content = ? WHERE checksum = ? AND content != ?", (stored, checksum, stored))
        db.executemany(
            "INSERT INTO symbols SELECT ?1, ?2, id FROM binaries WHERE checksum = ?3 ON CONFLICT DO UPDATE "
            "SET binary = excluded.binary WHERE ?4 OR ?3 < (SELECT checksum FROM binaries WHERE id = symbols.binary)",
            [(binary.toolchain, symbol, checksum, replace) for symbol in binary.symbols],
        )
    db.execute("DELETE FROM binaries WHERE id NOT IN (SELECT binary FROM symbols)")


def save_binaries(path: Path, binaries: Collection[Binary], *, limit: int | None = None) -> None:
    """Store binaries in place of those that another compiler or driver made for the same target.

    With a `limit` in bytes the file is only a convenience: the oldest binaries go, and a lock is not waited for.
    """
    try:
        _save(path, binaries, limit)
    except database.DamagedError:
        if not _discarded(path):
            raise
        _save(path, binaries, limit)


def _save(path: Path, binaries: Collection[Binary], limit: int | None) -> None:
    with database.writing(path, database.WRITER_PATIENCE if limit is None else database.READER_PATIENCE) as db:
        for toolchain in {binary.toolchain for binary in binaries}:
            target = toolchain.partition("/")[0] + "/"
            outdated = (target, target + _AFTER, toolchain)
            db.execute("DELETE FROM symbols WHERE toolchain BETWEEN ? AND ? AND toolchain != ?", outdated)
        put_binaries(db, binaries)
        if limit is not None:
            sizes = "SELECT id, SUM(LENGTH(content)) OVER (ORDER BY id DESC) AS total FROM binaries"
            db.execute(f"DELETE FROM symbols WHERE binary <= (SELECT MAX(id) FROM ({sizes}) WHERE total > ?)", (limit,))
            put_binaries(db, ())
