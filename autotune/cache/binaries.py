"""Compiled code in a cache file, found by toolchain and kernel symbol.

A symbol is a digest of the kernel's source and constants, and a toolchain one of the compiler or driver, its options
and the instruction set. A binary whose checksum does not match is never returned.
"""

import hashlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from autotune.cache import database


@dataclass(frozen=True, eq=False)
class Binary:
    toolchain: str
    symbols: tuple[str, ...]
    content: bytes


def _checksum(toolchain: str, content: bytes) -> str:
    return hashlib.sha256(toolchain.encode() + content).hexdigest()


def find_binaries(path: Path, toolchain: str, symbols: Collection[str]) -> list[Binary]:
    """The intact binaries that hold any of the symbols, each with those that it holds.

    A toolchain is `target/compiler`. With no compiler in it, any compiler's binaries for that target will do.
    """
    found: list[Binary] = []
    with database.reading(path) as db:
        if db is None:
            return found
        last = toolchain + "\x7f" * toolchain.endswith("/")
        wanted: dict[tuple[str, int], list[str]] = {}
        for (name,) in db.execute(
            "SELECT DISTINCT toolchain FROM symbols WHERE toolchain BETWEEN ? AND ?", (toolchain, last)
        ):
            for symbol in symbols:
                for (number,) in db.execute(
                    "SELECT binary FROM symbols WHERE toolchain = ? AND symbol = ?", (name, symbol)
                ):
                    wanted.setdefault((name, number), []).append(symbol)
        for (name, number), held in wanted.items():
            for checksum, content in db.execute("SELECT checksum, content FROM binaries WHERE id = ?", (number,)):
                if isinstance(content, bytes) and checksum == _checksum(name, content):
                    found.append(Binary(name, tuple(held), content))
    return found


def save_binaries(path: Path, binaries: Iterable[Binary], *, limit: int | None = None) -> None:
    """Store binaries in place of those that another compiler or driver made of the same kernels.

    With a `limit` in bytes the file is only a convenience: the oldest binaries go, and a lock is not waited for.
    """
    with database.writing(path, database.WRITER_PATIENCE if limit is None else database.READER_PATIENCE) as db:
        for binary in binaries:
            row = (_checksum(binary.toolchain, binary.content), binary.content)
            number = db.execute("INSERT INTO binaries VALUES (NULL, ?, ?)", row).lastrowid
            target = binary.toolchain.partition("/")[0] + "/"
            outdated = (target, target + "\x7f", binary.toolchain)
            db.execute("DELETE FROM symbols WHERE toolchain BETWEEN ? AND ? AND toolchain != ?", outdated)
            db.executemany(
                "REPLACE INTO symbols VALUES (?, ?, ?)", [(binary.toolchain, s, number) for s in binary.symbols]
            )
        if limit is not None:
            sizes = "SELECT id, SUM(LENGTH(content)) OVER (ORDER BY id DESC) AS total FROM binaries"
            db.execute(f"DELETE FROM symbols WHERE binary <= (SELECT MAX(id) FROM ({sizes}) WHERE total > ?)", (limit,))
        db.execute("DELETE FROM binaries WHERE id NOT IN (SELECT binary FROM symbols)")
