"""`tune --from-misses URL`: a server's queue of misses, and the way back for the results."""

from collections import Counter
from collections.abc import Sequence

from autotune.backends.device import Device
from autotune.cache import Contents
from autotune.cache.client import Client
from autotune.cache.exchange import for_devices
from autotune.custom.sharing import without_added
from autotune.ops import Problem
from autotune.runtime.similarity import parsed
from autotune.runtime.sources import Sources
from autotune.tuning.report import Progress


class ServedMisses:
    def __init__(self, url: str, devices: Sequence[Device], progress: Progress) -> None:
        self._client, self._progress = Client(url), progress
        self._client.check_access()  # before the budget is spent
        own = {(device.key, device.core_set) for device in devices}
        queue = self._client.misses([device.key for device in devices])
        found = [parsed(text) for text in dict.fromkeys(miss[2] for miss in queue if miss[:2] in own)]
        self.problems: list[Problem] = list(filter(None, found))
        """The most frequent first."""
        if skipped := found.count(None):
            progress.note(f"{skipped} of the server's misses name no problem that this version knows, and are skipped")
        for cores, count in Counter(miss[1] for miss in queue if miss[:2] not in own).items():
            threads = cores.partition("@")[0]
            option = f"--threads {threads}" if threads.isdecimal() else f"--precision {cores or 'fp32'}"
            progress.note(f"{count} more of the server's misses for this device need a tune with {option}")

    def push(self, sources: Sources, devices: Sequence[str], before: Contents) -> None:
        """What the cache has for these problems, whenever it was tuned, and the jobs that are new since `before`."""
        rows, texts = (
            for_devices(without_added(sources.read())[0], devices).rows,
            {problem.text for problem in self.problems},
        )
        for name in ("records", "losses"):
            rows[name] = {key: text for key, text in rows[name].items() if key[2] in texts}
        rows["jobs"] = dict(rows["jobs"].items() - before.rows["jobs"].items())
        if rows["records"]:
            changed = self._client.push(Contents(rows | {"pins": {}, "plans": {}, "graphs": {}}))
            self._progress.note(f"pushed the results to {self._client.url}, where {changed} entries are new or changed")
