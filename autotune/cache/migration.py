"""Brings the entries of an older format up to today's: in memory for a reader, and in the file for a writer. A server
takes them back down for an older client."""

import json
import re
import sqlite3
from contextlib import suppress

from autotune.cache.codecs import json_line, numbered, unnumbered
from autotune.cache.contents import UNREADABLE, Contents, row_key
from autotune.cache.records import NO_SITE, ModelKey
from autotune.graph.sites import FUSED, LATER_KINDS, Fusions, kind_of
from autotune.ops.dtypes import DTYPES

VERSION = 2
"""Of caches, bundles and the text form alike."""
WITH_RECIPES = 3
"""A bundle of format 2 whose weights have to be made from its arrays, which a reader of that format cannot do."""
_TYPED = re.compile(rf"[:=]({'|'.join(DTYPES)})\b| arithmetic=")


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


def _is_known_to_format_1(key: ModelKey) -> bool:
    return key.precision == "fp32" or (key.precision == "fp16" and len(key.devices) > 1)


def in_format_1(contents: Contents) -> Contents:
    """Its reader fuses each kind everywhere or nowhere, and has no element types. Without a model's plan it takes each
    layer's record."""
    rows = contents.copy().rows
    for name in ("records", "pins", "losses"):
        rows[name] = {key: text for key, text in rows[name].items() if not _TYPED.search(key[2])}
    rows["plans"] = {}
    for key in (key for key in contents.jobs if not _is_known_to_format_1(key)):
        del rows["jobs"][row_key(key)]
    for key, plan in contents.plans.items():
        fusions = Fusions.of(plan.declined, plan.fusions)
        is_later = any(kind_of(site) in LATER_KINDS and choice == FUSED for site, choice in plan.fusions.items())
        if _is_known_to_format_1(key) and not (fusions.exceptions or fusions.formats or is_later):
            first, *layers = unnumbered(contents.plans.rows[row_key(key)])
            header = {name: value for name, value in json.loads(first).items() if name not in ("fusions", "weights")}
            rows["plans"][row_key(key)] = numbered([json_line(header), *(line.split("\t", 1)[1] for line in layers)])
    return Contents(rows)


def migrate(db: sqlite3.Connection) -> None:
    """A cache, inside the transaction of its writer."""
    db.create_function("migrated", 2, migrated)
    for table in CHANGES:
        db.execute(f"UPDATE {table} SET value = migrated(?, value)", (table,))
    db.execute(f"PRAGMA user_version = {VERSION}")


def is_current(db: sqlite3.Connection) -> bool:
    return bool(db.execute("PRAGMA user_version").fetchone()[0] >= VERSION)
