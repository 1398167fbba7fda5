"""Brings the entries of an older format up to today's: in memory for a reader, and in the file for a writer."""

import json
import sqlite3
from contextlib import suppress

from autotune.cache.codecs import json_line, numbered, unnumbered
from autotune.cache.contents import UNREADABLE
from autotune.cache.records import NO_SITE

VERSION = 2
"""Of caches, bundles and the text form alike."""


def _with_sites(plan: str) -> str:
    """Sites come from the model, which need not be at hand, so the layers keep their meaning by position."""
    first, *layers = unnumbered(plan)
    if "fusions" in (header := json.loads(first)):
        return plan
    return numbered([json_line(header | {"fusions": {}}), *(f"{NO_SITE}\t{layer}" for layer in layers)])


CHANGES = {"plans": _with_sites}
"""By table. Each leaves an entry of today's as it is, since git can merge text forms of two formats."""


def migrated(table: str, text: str) -> str:
    with suppress(*UNREADABLE, AttributeError):  # whoever decodes it reports the damage
        return CHANGES[table](text) if table in CHANGES else text
    return text


def migrate(db: sqlite3.Connection) -> None:
    """A cache, inside the transaction of its writer."""
    db.create_function("migrated", 2, migrated)
    for table in CHANGES:
        db.execute(f"UPDATE {table} SET value = migrated(?, value)", (table,))
    db.execute(f"PRAGMA user_version = {VERSION}")


def is_current(db: sqlite3.Connection) -> bool:
    return bool(db.execute("PRAGMA user_version").fetchone()[0] == VERSION)
