"""The SQLite file behind a cache or a bundle: its format, and the checks that keep other files from being touched."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import takewhile
from pathlib import Path

from autotune.cache.codecs import TABLES, TRIALS
from autotune.cache.migration import VERSION, WITH_RECIPES, is_current, migrate
from autotune.drafts import make_folder_of, replacing
from autotune.errors import InputError, pass_interrupt
from autotune.locks import delays_forks, work_lock

CACHE_ID, BUNDLE_ID = 0x41544331, 0x41544231  # "ATC1", "ATB1"
WRITER_PATIENCE = 60.0
READER_PATIENCE = 0.2  # a commit holds the file for milliseconds


def _entries(columns: tuple[str, ...]) -> str:
    return f"({' TEXT, '.join(columns)} TEXT, value TEXT NOT NULL, PRIMARY KEY ({', '.join(columns)})) WITHOUT ROWID"


_COMMON = {name: _entries(codec.columns) for name, codec in TABLES.items()} | {
    "binaries": "(id INTEGER PRIMARY KEY AUTOINCREMENT, checksum TEXT NOT NULL UNIQUE, content BLOB NOT NULL)",
    "symbols": "(toolchain TEXT, symbol TEXT, binary INTEGER NOT NULL, PRIMARY KEY (toolchain, symbol)) WITHOUT ROWID",
}
_SCHEMAS = {
    CACHE_ID: _COMMON | {"trials": _entries(TRIALS.columns)},
    BUNDLE_ID: _COMMON | {"manifest": _entries(("name",)), "arrays": "(checksum TEXT PRIMARY KEY, content BLOB)"},
}


class BusyError(InputError):
    """Another process holds the file."""


class DamagedError(InputError):
    """The file is not, or no longer, a cache or a bundle."""


@delays_forks
def is_bundle(path: Path) -> bool:
    # Closing a descriptor drops every lock that this process holds on the file, unless SQLite's own locking knows of
    # it. So the header is read with neither open() nor, where locks work, `immutable`. A bundle is never locked.
    for options in ("mode=ro", "immutable=1"):
        try:
            if not path.is_file():
                break
            with closing(sqlite3.connect(f"{path.as_uri()}?{options}", timeout=0, uri=True)) as db:
                db.execute("PRAGMA writable_schema = ON")  # so that a file which is cut off still names its kind
                return bool(db.execute("PRAGMA application_id").fetchone()[0] == BUNDLE_ID)
        except (sqlite3.Error, OSError, ValueError) as error:
            pass_interrupt(error)
            if getattr(error, "sqlite_errorname", "") not in ("SQLITE_IOERR_LOCK", "SQLITE_IOERR_RDLOCK"):
                break
    return False


def damaged(path: Path, cause: object) -> InputError:
    cause = "".join(takewhile(str.isprintable, str(cause)))[:120]  # SQLite quotes the bytes that it stumbled on
    if is_bundle(path):
        return DamagedError(f"the bundle {path} is damaged ({cause}); copy or export it again")
    return DamagedError(
        f"the cache {path} is damaged ({cause}); move it away and tune again, or name another with --cache"
    )


def _explain(path: Path, error: sqlite3.Error) -> InputError:
    name = getattr(error, "sqlite_errorname", "")
    if name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
        return BusyError(f"the cache {path} is locked by another process; wait for it, or name another with --cache")
    if name == "SQLITE_NOTADB":
        return DamagedError(f"{path} is not an autotune cache; name another file with --cache")
    if name.startswith(("SQLITE_FULL", "SQLITE_IOERR_WRITE")):
        return InputError(f"cannot write {path} ({error}); what it held is intact, so free some space and try again")
    if name.startswith(("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_IOERR", "SQLITE_PERM")):
        return InputError(f"cannot use the cache {path} ({error}); check its folder, or name another with --cache")
    return damaged(path, error)


def _identity(path: Path, connection: sqlite3.Connection) -> int:
    """0 where the file holds nothing yet. Anything that is not ours, or of a later format, is refused."""
    identity, version = (connection.execute(f"PRAGMA {p}").fetchone()[0] for p in ("application_id", "user_version"))
    if (identity, version) == (0, 0) and not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
        return 0
    if identity not in _SCHEMAS:
        remedy = "name another file with --cache"
        raise DamagedError(f"{path} is another program's database, not an autotune cache; {remedy}")
    if version > (WITH_RECIPES if identity == BUNDLE_ID else VERSION):
        raise InputError(f"the cache {path} is from a newer autotune (format {version}); upgrade, or name another file")
    if version < 1:
        raise damaged(path, f"format {version}")
    return int(identity)


@contextmanager
def _connect(path: Path, options: str, patience: float, begin: str) -> Iterator[sqlite3.Connection]:
    if path.is_dir():
        raise InputError(f"the cache {path} is a folder; name a file, such as {path / 'app.atc'}")
    # SQLite would take one byte for an empty database, and wait for ever on a pipe.
    if path.exists() and (not path.is_file() or path.stat().st_size == 1):
        raise DamagedError(f"{path} is not an autotune cache; name another file with --cache")
    try:
        uri = f"{path.as_uri()}?{options}"
        with work_lock(), closing(sqlite3.connect(uri, timeout=patience, isolation_level=None, uri=True)) as db:
            db.execute("PRAGMA trusted_schema = OFF")
            db.execute("PRAGMA cell_size_check = ON")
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
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        yield None
        return
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check its permissions") from None
    # A bundle is only ever replaced whole. For a cache not mode=ro: after a writer was killed, whoever comes next has
    # to roll its journal back.
    with _connect(path, "mode=rw" if locks and not is_bundle(path) else "immutable=1", patience, "BEGIN") as db:
        yield db if _identity(path, db) else None


def _create(db: sqlite3.Connection, identity: int, version: int = VERSION) -> None:
    db.execute(f"PRAGMA application_id = {identity}")
    db.execute(f"PRAGMA user_version = {version}")
    for table, columns in _SCHEMAS[identity].items():
        db.execute(f"CREATE TABLE {table} {columns}")


@contextmanager
def writing(path: Path, patience: float = WRITER_PATIENCE) -> Iterator[sqlite3.Connection]:
    """One transaction, in a cache that is created if it is missing, and migrated if it is old."""
    make_folder_of(path)
    if is_bundle(path):
        remedy = "tune into an --overlay, or `autotune cache import` it into a cache"
        raise InputError(f"{path} is a bundle, which is never changed; {remedy}")
    with _connect(path, "mode=rwc", patience, "BEGIN IMMEDIATE") as db:
        if not _identity(path, db):
            _create(db, CACHE_ID)
        elif not is_current(db):
            migrate(db)
        yield db


@contextmanager
def new_bundle(path: Path, version: int) -> Iterator[sqlite3.Connection]:
    with replacing(path) as draft, _connect(draft, "mode=rwc", 0, "PRAGMA journal_mode = OFF") as db:
        db.execute("BEGIN")
        _create(db, BUNDLE_ID, version)
        yield db
