"""Brings caches, bundles and text forms together. The order does not matter, and a second time changes nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from autotune.cache import database
from autotune.cache.binaries import Binary, all_binaries, put_binaries
from autotune.cache.codecs import TRIALS
from autotune.cache.contents import Contents, Rows, merge_rows
from autotune.cache.store import Store, get_rows, put_rows
from autotune.cache.text import read_text

_SQLITE = b"SQLite format 3\0"


@dataclass(frozen=True)
class _Source:
    contents: Contents
    trials: Rows = field(default_factory=dict)
    binaries: Sequence[Binary | None] = ()


def is_text_form(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(len(_SQLITE))
    return bool(start) and start != _SQLITE


def read_any(path: Path) -> Contents:
    return read_text(path) if is_text_form(path) else Store(path).read_whole()


def _read(path: Path, binaries: bool) -> _Source:
    contents = read_any(path)
    if is_text_form(path):
        return _Source(contents)
    with database.reading(path, patience=database.WRITER_PATIENCE) as db:
        trials = get_rows(db, "trials") if db and not database.is_bundle(path) else {}
    return _Source(contents, trials, all_binaries(path) if binaries else ())


def merge_into(target: Path, paths: Sequence[Path], *, binaries: bool = True) -> tuple[Contents, int]:
    """All or nothing. Returns what the target then holds, and how many of its entries are new or changed."""
    sources = [_read(path, binaries) for path in paths]
    with Store(target).editing() as (contents, db):
        merged, held = contents, get_rows(db, "trials")
        trials = held
        for source in sources:
            merged, trials = merged.merged(source.contents), merge_rows(TRIALS, trials, source.trials)
            put_binaries(db, filter(None, source.binaries), replace=False)
        put_rows(db, "trials", dict(trials.items() - held.items()))
        return merged, contents.update(merged)
