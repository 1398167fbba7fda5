"""Devices' bundles, made when they are asked for and kept until those devices change. They hold decisions only."""

import asyncio
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cachetools import LRUCache

from autotune.cache import Contents
from autotune.cache.bundle import writing_bundle
from autotune.cache.exchange import entity_tag, for_devices
from autotune.cache.migration import in_format_1
from autotune.errors import InputError
from autotune.service.holdings import Holdings, UnavailableError

KEPT_BYTES = 128 << 20


class Made(NamedTuple):
    version: int
    tag: str
    file: bytes


class Bundles:
    def __init__(self, holdings: Holdings) -> None:
        self._holdings, self._making = holdings, asyncio.Lock()
        self._made = LRUCache[tuple[object, ...], Made](KEPT_BYTES, lambda made: min(len(made.file), KEPT_BYTES))

    async def of(self, devices: Sequence[str], form: int) -> Made:
        """With every upload that was acknowledged before the call. Callers that wait together share one."""
        key, needed = (form, *devices), max(map(self._holdings.changed_at, devices))
        if not (made := self._made.get(key)) or made.version < needed:
            async with self._making:
                if not (made := self._made.get(key)) or made.version < needed:
                    version, contents = self._holdings.version, self._holdings.contents.copy()
                    made = self._made[key] = await asyncio.to_thread(_make, version, contents, devices, form, made)
        return made


def _make(version: int, contents: Contents, devices: Sequence[str], form: int, earlier: Made | None) -> Made:
    contents = for_devices(contents, devices)
    tag = entity_tag(contents := in_format_1(contents) if form == 1 else contents)
    if earlier and earlier.tag == tag:
        return earlier._replace(version=version)
    try:
        with tempfile.TemporaryDirectory(prefix="autotune-") as folder:
            with writing_bundle(path := Path(folder, "bundle.atc"), contents, form):
                pass
            return Made(version, tag, path.read_bytes())
    except (InputError, OSError) as error:
        raise UnavailableError(f"the server cannot make the bundle: {error}") from None
