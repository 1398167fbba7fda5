"""Brings a server's decisions into a local file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from autotune.cache import Store, database
from autotune.cache.bundle import writing_bundle
from autotune.cache.client import Client
from autotune.cache.exchange import entity_tag, for_devices
from autotune.errors import InputError


@dataclass(frozen=True)
class Pulled:
    changed: int
    """Entries that are new, changed or gone."""
    tag: str


def check_replaceable(bundle: Path) -> None:
    if not database.is_bundle(bundle):
        return
    with database.reading(bundle) as db:
        if db and any(db.execute(f"SELECT 1 FROM {table}").fetchone() for table in ("symbols", "arrays")):
            remedy = "keep the server's decisions in an overlay"
            raise InputError(f"{bundle} is a bundle with code or weights, which a server's would not have; {remedy}")


def pull(client: Client, path: Path, devices: Sequence[str], *, as_bundle: bool = False, tag: str = "") -> Pulled:
    """Merges into a cache, or replaces a bundle that has only decisions. Either is one step, or does not happen.

    `tag` is that of the last pull into this file. Without it, nothing is fetched if the file has the same decisions.
    """
    store, is_bundle = Store(path), database.is_bundle(path)
    check_replaceable(path)
    if as_bundle and not is_bundle and path.exists() and (not path.is_file() or path.stat().st_size):
        raise InputError(f"{path} is not an earlier bundle, and would be lost; name another --output")
    if not tag or not path.exists():
        tag = entity_tag(for_devices(store.read(), devices))
    if not (fetched := client.bundle(devices, tag)):
        return Pulled(0, tag)
    theirs, tag = fetched
    if is_bundle or as_bundle:
        held = store.read().rows
        changed = sum(len({key for key, _ in rows.items() ^ held[name].items()}) for name, rows in theirs.rows.items())
        with writing_bundle(path, theirs):
            return Pulled(changed, tag)
    with store.editing() as (contents, _):
        return Pulled(contents.update(contents.merged(theirs)), tag)
