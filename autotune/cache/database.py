"""The SQLite file behind a cache: its format, and the checks that keep other files from being touched."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from autotune.errors import InputError

APPLICATION_ID = 0x41544331  # "ATC1"
VERSION = 1
WRITER_PATIENCE = 60.0
READER_PATIENCE = 0.2  # a commit holds the file for milliseconds

_TABLES = {
    "devices": "device TEXT PRIMARY KEY, description TEXT NOT NULL",
    "records": "device TEXT, cores TEXT, problem TEXT, rank INTEGER, family TEXT NOT NULL, config TEXT NOT NULL, "
    "time_ms REAL NOT NULL, spread REAL NOT NULL, source TEXT NOT NULL, PRIMARY KEY (device, cores, problem, rank)",
    "trials": "device TEXT, cores TEXT, problem TEXT, family TEXT, config TEXT, cost REAL, failure TEXT NOT NULL, "
    "source TEXT NOT NULL, PRIMARY KEY (device, cores, problem, family, config)",
    "links": "device TEXT PRIMARY KEY, costs TEXT NOT NULL",
    "plans": "model TEXT, machine TEXT, threads INTEGER, placement TEXT, decisions TEXT NOT NULL, "
    "PRIMARY KEY (model, machine, threads, placement)",
    "jobs": "model TEXT, machine TEXT, threads INTEGER, placement TEXT, state TEXT NOT NULL, "
    "PRIMARY KEY (model, machine, threads, placement)",
    "binaries": "id INTEGER PRIMARY KEY AUTOINCREMENT, checksum TEXT NOT NULL, content BLOB NOT NULL",
    "symbols": "toolchain TEXT, symbol TEXT, binary INTEGER NOT NULL, PRIMARY KEY (toolchain, symbol)",
}


class BusyError(InputError):
    """Another process holds the file."""


def damaged(path: Path, cause: object) -> InputError:
    return InputError(
        f"the cache {path} is damaged ({cause}); move it away and tune again, or name another with --cache"
    )


def _explain(path: Path, error: sqlite3.Error) -> InputError:
    name = getattr(error, "sqlite_errorname", "")
    if name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
        return BusyError(f"the cache {path} is locked by another process; wait for it, or name another with --cache")
    if name == "SQLITE_NOTADB":
        return InputError(f"{path} is not an autotune cache; name another file with --cache")
    if name.startswith(("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_PERM")):
        return InputError(f"cannot use the cache {path} ({error}); check its folder, or name another with --cache")
    return damaged(path, error)


def _is_new(path: Path, connection: sqlite3.Connection) -> bool:
    """Whether the file holds nothing yet. Anything that is neither new nor a cache of this version is refused."""
    identity, version = (connection.execute(f"PRAGMA {p}").fetchone()[0] for p in ("application_id", "user_version"))
    if (identity, version) == (0, 0) and not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
        return True
    if identity != APPLICATION_ID:
        raise InputError(f"{path} is another program's database, not an autotune cache; name another file with --cache")
    if version > VERSION:
        raise InputError(f"the cache {path} is from a newer autotune (format {version}); upgrade, or name another file")
    if version < 1:
        raise damaged(path, f"format {version}")
    return False


@contextmanager
def _connect(path: Path, options: str, patience: float, begin: str) -> Iterator[sqlite3.Connection]:
    if path.is_dir():
        raise InputError(f"the cache {path} is a folder; name a file, such as {path / 'app.atc'}")
    if path.is_file() and path.stat().st_size == 1:  # SQLite would take it for an empty database
        raise InputError(f"{path} is not an autotune cache; name another file with --cache")
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?{options}", patience, isolation_level=None, uri=True)) as db:
            db.execute("PRAGMA trusted_schema = OFF")
            db.execute(begin)
            yield db
            db.execute("COMMIT")
    except sqlite3.Error as error:
        raise _explain(path, error) from None
    except UnicodeDecodeError as error:
        raise damaged(path, error.reason) from None


@contextmanager
def reading(
    path: Path, *, locks: bool = True, patience: float = READER_PATIENCE
) -> Iterator[sqlite3.Connection | None]:
    """One consistent view of the file, or None where nothing has been stored. It is never created."""
    if not path.exists():
        yield None
        return
    # Not mode=ro: after a writer was killed, whoever comes next has to roll its journal back.
    with _connect(path, "mode=rw" if locks else "immutable=1", patience, "BEGIN") as db:
        yield None if _is_new(path, db) else db


@contextmanager
def writing(path: Path, patience: float = WRITER_PATIENCE) -> Iterator[sqlite3.Connection]:
    """One transaction, in a file that is created if it is missing."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder of {path}: {error.strerror}; name another with --cache") from None
    with _connect(path, "mode=rwc", patience, "BEGIN IMMEDIATE") as db:
        if _is_new(path, db):
            db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            db.execute(f"PRAGMA user_version = {VERSION}")
            for table, columns in _TABLES.items():
                db.execute(f"CREATE TABLE {table} ({columns})")
        yield db
