"""Keeps a picker in step with a server, from a thread of its own, so that `choose` never waits for the network."""

import random
import threading
import time
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from autotune.backends.device import CPU, Device
from autotune.backends.machine import Machine, find_machine
from autotune.cache.client import Client, ServerError, read_token
from autotune.cache.pulling import check_replaceable, pull
from autotune.errors import AutotuneError, warn
from autotune.locks import ForkSafeLock
from autotune.runtime.sources import Sources

PERIOD_SECONDS = 60.0
REPORTED_AT_ONCE = 250


def report(client: Client, devices: Sequence[Device], missed: Sequence[Mapping[str, Any]]) -> int:
    """Each has a `problem`, and perhaps `calls` and a `reason`. Any device may turn out to be the fastest for it, so it
    is reported for all, and the server drops what it holds. Returns how many it queued."""
    described, queued = {device.key: device.description for device in devices}, 0
    for start in range(0, len(missed), REPORTED_AT_ONCE):
        part = missed[start : start + REPORTED_AT_ONCE]
        queued += client.report(described, [{"device": d.key, "cores": d.core_set, **m} for m in part for d in devices])
    return queued


class Follower:
    """What one picker has had from a server, and has told it."""

    def __init__(self, url: str, sources: Sources) -> None:
        self.client, self._path = Client(url), sources.overlay or sources.cache
        check_replaceable(self._path)
        self._reported: dict[str, int] = {}
        self.lock = ForkSafeLock()
        """Held for a whole exchange. `choose` never takes it."""

    def start(self, sync: Callable[[], None]) -> None:
        """Calls the picker's method for as long as the picker lives."""
        threading.Thread(target=_follow, args=(weakref.WeakMethod(sync),), name="autotune-sync", daemon=True).start()

    def pull(self, held: Collection[str], machine: Machine, asked_for: str, tag: str) -> str:
        """`held` are the server's devices. Returns the tag of its decisions, which is `tag` if they are the same."""
        if asked_for == "auto" and not machine.beside and not all(key.startswith(CPU) for key in held):
            machine = find_machine()  # the picker does not look for a GPU until its cache has one
        keys = [device.key for device in machine.devices.values() if device.key in held]
        return pull(self.client, self._path, keys, tag=tag).tag if keys else tag

    def report(self, devices: Sequence[Device], missed: Sequence[Mapping[str, Any]]) -> None:
        """`missed` counts from the picker's start; only the calls since the last report are sent."""
        totals: dict[str, int] = {}
        for miss in missed:
            totals[miss["problem"]] = totals.get(miss["problem"], 0) + miss["calls"]
        reasons = {miss["problem"]: miss["reason"][:200] for miss in reversed(missed)}
        news = [
            {"problem": problem, "calls": calls - self._reported.get(problem, 0), "reason": reasons[problem]}
            for problem, calls in totals.items()
            if calls > self._reported.get(problem, 0)
        ]
        try:
            if read_token():
                report(self.client, devices, news)
        except ServerError as error:
            if error.status == 422:  # it would refuse them for ever, and all later ones with them
                self._reported = totals
            raise
        self._reported = totals


def _follow(reference: weakref.WeakMethod[Callable[[], None]]) -> None:
    while sync := reference():
        try:
            sync()
        except (AutotuneError, OSError) as error:
            warn(f"the picker goes on with what it has: {error}")
        del sync
        time.sleep(PERIOD_SECONDS * random.uniform(0.9, 1.1))  # a fleet that starts together does not ask together
