"""The decisions of a cache, in memory."""

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, TypeVar

from autotune.cache.codecs import TABLES, Codec
from autotune.cache.records import Job, Key, LossKey, ModelKey, Pin, Record, StoredPlan, TransferCosts
from autotune.errors import InputError, counted

K = TypeVar("K")
V = TypeVar("V")
Rows = dict[tuple[str, ...], str]

UNREADABLE = (ValueError, TypeError, KeyError, IndexError, RecursionError, OverflowError)


def row_key(key: Any) -> tuple[str, ...]:
    return tuple(map(str, key)) if isinstance(key, tuple) else (key,)


class Table(MutableMapping[K, V]):
    """An entry that cannot be decoded counts as missing: it costs an application speed, never its start."""

    def __init__(self, codec: Codec, rows: Rows) -> None:
        self.codec, self.rows = codec, rows

    def __getitem__(self, key: K) -> V:
        text = self.rows[row_key(key)]
        try:
            return self.codec.decode(text)
        except (*UNREADABLE, AttributeError):
            raise KeyError(key) from None

    def __setitem__(self, key: K, value: V) -> None:
        self.rows[row_key(key)] = self.codec.encode(value)

    def __delitem__(self, key: K) -> None:
        del self.rows[row_key(key)]

    def __iter__(self) -> Iterator[K]:
        return (self.codec.key(*key) for key in self.rows)

    def __len__(self) -> int:
        return len(self.rows)


class Contents:
    devices: Table[str, dict[str, Any]]
    links: Table[str, TransferCosts]
    records: Table[Key, list[Record]]
    pins: Table[Key, Pin]
    losses: Table[LossKey, float]
    """The measured share by which that answer is slower than the winner."""
    graphs: Table[str, list[str]]
    """Each tuned model without its weights."""
    plans: Table[ModelKey, StoredPlan]
    jobs: Table[ModelKey, Job]

    def __init__(self, rows: Mapping[str, Rows] | None = None) -> None:
        self.rows = {name: (rows or {}).get(name, {}) for name in TABLES}
        for name, codec in TABLES.items():
            setattr(self, name, Table(codec, self.rows[name]))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Contents) and self.rows == other.rows

    def check(self, *, but: str = "") -> None:
        """Decode every entry, or raise InputError with the key of the first that cannot be."""
        for name in TABLES.keys() - {but}:
            codec = TABLES[name]
            for key, text in self.rows[name].items():
                try:
                    codec.key(*key), codec.decode(text), "".join(key)
                except (*UNREADABLE, AttributeError):
                    raise InputError(f"the entry {str(key[-1])[:80]!r} of its {name} cannot be read") from None

    @property
    def summary(self) -> str:
        return f"{counted(len(self.records), 'problem')} on {counted(len(self.devices), 'device')}"

    def copy(self) -> "Contents":
        return self.under(Contents())

    def update(self, other: "Contents") -> int:
        """Puts its entries in place of these, and returns how many that changed."""
        changed = sum(self.rows[name].get(key) != text for name in TABLES for key, text in other.rows[name].items())
        for name, rows in other.rows.items():
            self.rows[name].update(rows)
        return changed

    def merged(self, other: "Contents") -> "Contents":
        """The same whichever comes first, and however often either was merged before."""
        return Contents({name: merge_rows(c, self.rows[name], other.rows[name]) for name, c in TABLES.items()})

    def under(self, overlay: "Contents") -> "Contents":
        """With the overlay's entries in place of these."""
        return Contents({name: self.rows[name] | overlay.rows[name] for name in TABLES})


def merge_rows(codec: Codec, a: Rows, b: Rows) -> Rows:
    return a | {key: codec.merge(a[key], text) if a.get(key, text) != text else text for key, text in b.items()}
