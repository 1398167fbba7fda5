"""Decisions as they travel to and from a server: a device's share of a cache, its tag, and uploads as JSON."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import reduce
from typing import Any

from autotune.cache.codecs import TABLES, json_line
from autotune.cache.contents import Contents
from autotune.cache.records import Job, Pin, Record, StoredLayer, StoredPlan, TransferCosts, machine_parts
from autotune.cache.store import checksum

BATCH_BYTES = 1 << 20

Document = dict[str, list[dict[str, Any]]]
"""By table, entries that have their key's columns and their value's fields. Each record is an entry of its own."""

_PLAIN = {"devices": "description", "losses": "loss", "graphs": "lines"}


def devices_of(table: str, key: Sequence[str]) -> list[str]:
    """Those that an entry is about."""
    if table == "graphs":
        return []
    return machine_parts(key[1])[0] if table in ("plans", "jobs") else [key[0]]


def for_devices(contents: Contents, devices: Collection[str]) -> Contents:
    """All that a machine with these devices can use as it stands."""
    rows, wanted = {}, set(devices)
    for name, table in contents.rows.items():
        rows[name] = {key: text for key, text in table.items() if wanted.issuperset(devices_of(name, key))}
    models = {key[0] for key in rows["plans"]}
    return Contents(rows | {"graphs": {key: text for key, text in rows["graphs"].items() if key[0] in models}})


def entity_tag(contents: Contents) -> str:
    """Equal decisions have equal tags, so they outlive a server's restart and a client needs to store none."""
    return f'"{checksum({name: dict(sorted(rows.items())) for name, rows in contents.rows.items()})[:32]}"'


def _entries(table: str, key: tuple[str, ...], text: str) -> list[dict[str, Any]]:
    codec = TABLES[table]
    typed, value = codec.key(*key), codec.decode(text)
    columns = dict(zip(codec.columns, typed if len(key) > 1 else key, strict=True))
    if table in _PLAIN:
        return [columns | {_PLAIN[table]: value}]
    return [columns | asdict(one) for one in (value if table == "records" else [value])]


def to_documents(contents: Contents) -> Iterator[Document]:
    """Uploads of about `BATCH_BYTES` that each stand alone: all have the devices, and a model is never split."""
    parts: dict[object, list[tuple[str, tuple[str, ...]]]] = {}
    for table in (name for name in TABLES if name != "devices"):
        for key in contents.rows[table]:
            parts.setdefault(key[0] if TABLES[table].columns[0] == "model" else key[:3], []).append((table, key))
    devices = [entry for key, text in contents.rows["devices"].items() for entry in _entries("devices", key, text)]
    document: Document = {"devices": devices}
    size = 0
    for part in parts.values():
        if size >= BATCH_BYTES:
            yield document
            document, size = {"devices": devices}, 0
        for table, key in part:
            entries = _entries(table, key, contents.rows[table][key])
            document.setdefault(table, []).extend(entries)
            size += len(json_line(entries))
    yield document


def from_document(document: Mapping[str, Sequence[Mapping[str, Any]]]) -> Contents:
    """Its fields have been checked. Entries with one key are merged, which is how a key gets its several records."""
    contents = Contents()
    for table, codec in TABLES.items():
        found: dict[tuple[str, ...], list[Any]] = {}
        for entry in document.get(table, ()):
            fields = {name: value for name, value in entry.items() if name not in codec.columns}
            found.setdefault(tuple(str(entry[name]) for name in codec.columns), []).append(_value(table, fields))
        for key, values in found.items():
            texts = [codec.encode(values)] if table == "records" else list(map(codec.encode, values))
            contents.rows[table][key] = reduce(codec.merge, texts, texts[0])
    return contents


def _value(table: str, fields: dict[str, Any]) -> Any:
    if table in _PLAIN:
        return fields[_PLAIN[table]]
    if table == "plans":
        layers = tuple(StoredLayer(**layer) for layer in fields.pop("layers"))
        return StoredPlan(layers, **fields)
    return {"links": TransferCosts, "records": Record, "pins": Pin, "jobs": Job}[table](**fields)
