"""Takes out of a cache what no longer serves. Pins always stay."""

import sqlite3
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache

from autotune.backends.cpu.compiler import compiler_identity
from autotune.backends.device import CpuDevice, Device, OpenclDevice
from autotune.backends.machine import find_machine
from autotune.cache import Contents, Store
from autotune.cache.binaries import KERNEL_FILES, put_binaries
from autotune.cache.codecs import TRIALS
from autotune.cache.contents import Table
from autotune.cache.store import get_rows
from autotune.custom.sharing import is_function_name
from autotune.errors import unknown_name
from autotune.families import find_family
from autotune.planning.planner import Model
from autotune.planning.stored import attached, only_for, stored_device, stored_models, stored_plans
from autotune.runtime.sources import Sources
from autotune.selection.lookup import staleness


class _DryRunError(Exception):
    """Rolls the transaction back."""


def as_it_is_now(contents: Contents, key: str) -> Device | None:
    """With today's compiler or driver where the device is this machine's, and else with the last that it reported."""
    device = stored_device(contents, key)
    if isinstance(device, CpuDevice):
        return replace(device, driver=compiler_identity()) if key == find_machine("cpu").cpu.key else device
    return (attached(device) if isinstance(device, OpenclDevice) else None) or device


def prune(
    store: Store, keep: Sequence[Model] = (), devices: Collection[str] = (), dry_run: bool = False
) -> Counter[str]:
    """Drop what is stale, all of `devices`, and with `keep` every other model. Returns the entries gone, by table."""
    gone: Counter[str] = Counter()
    Sources(store.path).recall_kernels()
    with suppress(_DryRunError), store.editing() as (contents, db):
        for device in set(devices) - contents.devices.keys():
            raise unknown_name("device", device, contents.devices)
        before = {name: len(rows) for name, rows in contents.rows.items()}
        kept = only_for(contents, keep).rows if keep else contents.rows
        for name, rows in contents.rows.items():
            for key in list(rows):
                on_device = any(part in devices for column in key[:2] for part in column.split("+"))
                if on_device or (key not in kept[name] and name != "pins"):
                    del rows[key]
        gone["trials"] = _drop_stale(contents, db)
        gone["binaries"] = _drop_unused_code(contents, db)
        gone.update({name: count - len(contents.rows[name]) for name, count in before.items()})
        if dry_run:
            raise _DryRunError
    if not dry_run and +gone:
        with suppress(sqlite3.Error), closing(sqlite3.connect(store.path)) as db:  # the space is reused anyway
            db.execute("VACUUM")
    return +gone


def _drop_stale(contents: Contents, db: sqlite3.Connection) -> int:
    """Returns the number of trials that went."""
    devices = {key: as_it_is_now(contents, key) for key in contents.devices}
    files = {symbol for (symbol,) in db.execute("SELECT symbol FROM symbols WHERE toolchain = ?", [KERNEL_FILES])}

    @cache
    def holds(device_key: str, family_name: str, source: str) -> bool:
        device = devices.get(device_key)
        family = find_family(f"{device.backend}/{family_name}") if device else None
        # Only the application that has them can judge a function, or a kernel for an operator that it defines.
        if device and not family and (is_function_name(family_name) or f"{device.backend}/{family_name}" in files):
            return True
        return bool(device and family and not staleness(source, family, device))

    for key in list(contents.records):
        if fresh := [record for record in contents.records[key] if holds(key.device, record.family, record.source)]:
            contents.records[key] = fresh
        else:
            del contents.records[key]
    for loss in [loss for loss in contents.losses if loss[:3] not in contents.records.rows]:
        del contents.losses[loss]
    for model, plan in list(contents.plans.items()):
        sides = {device.partition("-")[0]: device for device in model.machine.split("+")}
        layers = [(*layer.family.split("/"), layer.source) for layer in plan.layers if layer.family != "cpu/fallback"]
        if not all(holds(sides.get(backend, ""), name, source) for backend, name, source in layers):
            del contents.plans[model]
            contents.jobs.pop(model, None)
    for digest in contents.graphs.keys() - {model.model for model in contents.plans}:
        del contents.graphs[digest]
    trials: Table[tuple[str, ...], object] = Table(TRIALS, get_rows(db, "trials"))
    useless = [
        key
        for key in trials.rows
        if key[:3] not in contents.records.rows
        or not holds(key[0], *(getattr(trials.get(key), f, "") for f in ("family", "source")))
    ]
    db.executemany("DELETE FROM trials WHERE (device, cores, problem, candidate) = (?, ?, ?, ?)", useless)
    return len(useless)


def _drop_unused_code(contents: Contents, db: sqlite3.Connection) -> int:
    plans = [planned.plan() for _, _, planned in stored_plans(contents, stored_models(contents))]
    used = {kernel.symbol for plan in plans for kernel in plan.kernels}
    # A kernel file stays while it has a result.
    used |= {f"{key.device.partition('-')[0]}/{r.family}" for key, records in contents.records.items() for r in records}
    used |= {f"{key.device.partition('-')[0]}/{pin.family}" for key, pin in contents.pins.items()}
    symbols = [symbol for (symbol,) in db.execute("SELECT symbol FROM symbols") if not symbol.startswith("runtime_")]
    db.executemany("DELETE FROM symbols WHERE symbol = ?", [(symbol,) for symbol in set(symbols) - used])
    count = "SELECT COUNT(*) FROM binaries"
    (before,) = db.execute(count).fetchone()
    put_binaries(db, ())
    return int(before - db.execute(count).fetchone()[0])
