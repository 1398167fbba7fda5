"""Reports of misses, as the entries that the cache lacks."""

import asyncio
from collections.abc import Mapping, Sequence

from autotune.backends.device import Device
from autotune.cache import Contents, Key
from autotune.errors import InputError
from autotune.families import families_for, find_family
from autotune.families.fingerprint import staleness
from autotune.planning.stored import stored_device
from autotune.reports.tables import printable
from autotune.runtime.picker import tuned_form
from autotune.service.answers import Answers, checked_problem
from autotune.service.holdings import Holdings
from autotune.service.messages import Miss, MissReport
from autotune.service.queue import MissQueue, Queued
from autotune.service.validation import described, fits


def is_answered(contents: Contents, key: Key) -> bool:
    """Whether the cache has a pin for it, or a measurement that still holds."""
    if (pin := contents.pins.get(key)) and pin.family:
        return True
    if not (records := contents.records.get(key)) or not (device := stored_device(contents, key.device, key.cores)):
        return False
    families = ((find_family(f"{device.backend}/{record.family}"), record) for record in records)
    return any(family and not staleness(r.source, family, r.config, key.problem, device) for family, r in families)


class Misses:
    def __init__(self, holdings: Holdings, answers: Answers) -> None:
        self._holdings, self._answers, self._queue = holdings, answers, MissQueue(holdings.path)

    async def report(self, report: MissReport) -> int:
        """All or nothing. Returns how many were queued."""
        places = {key: [device] for key, device in described(report.devices).items()}
        for name in {miss.device or "auto" for miss in report.misses} - places.keys():
            machine, side = self._answers.machine(name)
            devices = [device for backend, device in machine.devices.items() if side in ("auto", backend)]
            places[name] = [device for device in devices if device.key == name] or devices
        return await asyncio.to_thread(self._add, report.misses, places)

    def _add(self, misses: Sequence[Miss], places: Mapping[str, Sequence[Device]]) -> int:
        entries = []
        for miss in misses:
            op, _, shape = miss.problem.strip().partition(" ")
            problem, devices = tuned_form(checked_problem(op, shape, {})), places[miss.device or "auto"]
            devices = [device for device in devices if miss.cores is None or fits(device, miss.cores)]
            if not devices:
                raise InputError(f"the cores {miss.cores!r} do not suit the device; leave them out")
            for device in (device for device in devices if families_for(problem, device.backend)):
                key = Key(device.key, device.core_set if miss.cores is None else miss.cores, problem.text)
                if not is_answered(self._holdings.contents, key):
                    entries.append(Queued(*key, printable(device.name), miss.calls, printable(miss.reason)))
        if entries:
            self._queue.add(entries)
        return len(entries)

    def waiting(self, devices: Sequence[str] = ()) -> list[Queued]:
        """The most frequent first. What the cache has gained since, from wherever, leaves the queue."""
        queue = [miss for miss in self._queue.waiting() if not devices or miss.device in devices]
        answered = {miss.key for miss in queue if is_answered(self._holdings.contents, miss.key)}
        self._queue.remove(answered)
        return [miss for miss in queue if miss.key not in answered]

    def remove(self, devices: Sequence[str], problem: str | None) -> int:
        keys = [miss.key for miss in self.waiting(devices) if problem in (None, miss.problem)]
        self._queue.remove(keys)
        return len(keys)
