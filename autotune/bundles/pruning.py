"""Takes out of a cache what no longer serves. Pins always stay."""

import sqlite3
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from functools import cache, partial

from autotune.backends.backend import backend_of
from autotune.backends.device import Device
from autotune.cache import Contents, Record, Store, StoredLayer, Trial
from autotune.cache.binaries import KERNEL_FILES, put_binaries
from autotune.cache.codecs import TRIALS
from autotune.cache.contents import Table
from autotune.cache.store import get_rows
from autotune.custom.registry import is_function_name
from autotune.errors import unknown_name
from autotune.families import find_family
from autotune.families.fingerprint import Subject, staleness
from autotune.planning.model import Model
from autotune.planning.planner import stored_places
from autotune.planning.stored import only_for, stored_device, stored_machine, stored_models, stored_plans
from autotune.runtime.sources import Sources


class _DryRunError(Exception):
    """Rolls the transaction back."""


def as_it_is_now(contents: Contents, key: str, cores: str = "") -> Device | None:
    """With today's compiler or driver where the device is this machine's, and else with the last that it reported."""
    device = stored_device(contents, key, cores)
    return device and (backend_of(device).attached(device) or device)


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
    device_on, models = cache(partial(as_it_is_now, contents)), stored_models(contents)
    files = {symbol for (symbol,) in db.execute("SELECT symbol FROM symbols WHERE toolchain = ?", [KERNEL_FILES])}

    def holds(device: Device | None, entry: Record | Trial | StoredLayer, subject: Subject) -> bool:
        name = entry.family.rpartition("/")[2]
        family = find_family(f"{device.backend}/{name}") if device else None
        # Only the application that has them can judge a function, or a kernel for an operator that it defines.
        if device and not family and (is_function_name(name) or f"{device.backend}/{name}" in files):
            return True
        return bool(device and family and not staleness(entry.source, family, entry.config, subject, device))

    sources: set[str] = set()
    for key in list(contents.records):
        if fresh := [record for record in contents.records[key] if holds(device_on(*key[:2]), record, key.problem)]:
            contents.records[key] = fresh
            sources |= {record.source for record in fresh}
        else:
            del contents.records[key]
    for loss in [loss for loss in contents.losses if loss[:3] not in contents.records.rows]:
        del contents.losses[loss]
    for model, plan in list(contents.plans.items()):
        machine = stored_machine(contents, model)
        if machine and model.model in models:
            sides = {backend: device_on(device.key, device.core_set) for backend, device in machine.devices.items()}
            network = models[model.model].network(models[model.model].fusions_of(plan))
            found = [plan.layers[place] for place in stored_places(plan, network) if place is not None]
            is_fresh = len(found) == len(network.layers) and all(
                layer.problem.falls_back or holds(sides.get(one.family.partition("/")[0]), one, layer)
                for one, layer in zip(found, network.layers, strict=True)
            )
        else:  # operators by themselves have no graph, and their layers are their records
            is_fresh = all(one.source in sources or one.family == "cpu/fallback" for one in plan.layers)
        if not is_fresh:
            del contents.plans[model]
            contents.jobs.pop(model, None)
    for digest in contents.graphs.keys() - {model.model for model in contents.plans}:
        del contents.graphs[digest]
    trials: Table[tuple[str, ...], Trial] = Table(TRIALS, get_rows(db, "trials"))
    useless = [
        key
        for key in trials.rows
        if key[:3] not in contents.records.rows
        or not ((trial := trials.get(key)) and holds(device_on(*key[:2]), trial, key[2]))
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
