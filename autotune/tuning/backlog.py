"""Tunes what a cache lacks: the problems in a log or a server's queue of misses, and its own stale entries."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from autotune.backends.device import Device
from autotune.backends.machine import Machine
from autotune.cache import Contents
from autotune.cache.client import Client
from autotune.cache.exchange import for_devices
from autotune.cache.misses import read_misses
from autotune.custom.registry import without_added
from autotune.errors import InputError
from autotune.families import families_for
from autotune.ops import Problem
from autotune.paths import absolute
from autotune.planning.planner import tuned_cores
from autotune.remote.board import reach_machine
from autotune.runtime.sources import Sources
from autotune.selection.lookup import Knowledge
from autotune.selection.similarity import parsed
from autotune.tuning.added import load_files
from autotune.tuning.api import tune
from autotune.tuning.budget import parse_budget
from autotune.tuning.report import Progress, Report
from autotune.tuning.series import combined, in_series

BATCH_PROBLEMS = 32
BATCH_BYTES = 256 << 20


def tune_backlog(misses: str | None, stale: bool, *, budget: str, progress: Progress, **settings: Any) -> Report:
    """The most frequent misses go first. What the budget cannot serve is left for the same command to go on with."""
    seconds, side = parse_budget(budget), settings["placement"]
    sources = Sources.of(settings["cache"], settings["overlay"])
    load_files(settings.pop("kernel", None), sources)
    knowledge = Knowledge(sources.read(), shipped=False)
    machine = tuned_cores(reach_machine(settings["device"], settings["threads"], side), knowledge)
    machine = machine.in_precision(settings["precision"])
    devices = [device for backend, device in machine.devices.items() if side in ("auto", backend)]
    served = ServedMisses(misses, devices, progress) if misses and "://" in misses else None
    missed = served.problems if served else _logged(absolute(misses), progress) if misses is not None else []
    try:
        listed = [*missed, *_own(knowledge, machine) * stale]
        return _tune_listed(listed, devices, knowledge, seconds, progress, settings)
    finally:
        if served:  # what an interrupted tune has found is worth having too
            served.push(sources, [device.key for device in machine.devices.values()], knowledge.contents)


def _tune_listed(
    listed: list[Problem],
    devices: list[Device],
    knowledge: Knowledge,
    seconds: float,
    progress: Progress,
    settings: dict[str, Any],
) -> Report:
    sources = Sources.of(settings["cache"], settings["overlay"])
    groups: dict[bool, list[Problem]] = {False: [], True: []}
    for problem in dict.fromkeys(listed):
        able = [d for d in devices if not problem.operator.added or families_for(problem, d.backend)]
        origins = {next((k.origin for k in knowledge.stored(problem, device)), "missing") for device in able}
        if origins != {"exact"} or settings["retune"]:
            groups["missing" not in origins and not settings["retune"]].append(problem)

    def one(problems: list[Problem], only_retime: bool, share: float, part: Progress) -> Report:
        return tune(problems, budget=share, progress=part, only_retime=only_retime, **settings)

    parts = [(batch, only_retime) for only_retime, problems in groups.items() for batch in _batches(problems)]
    if not parts:
        note = "nothing to do: none of these problems is missing or stale on this machine"
        progress.note(note)
        return Report("0 problems", str(sources.overlay or sources.cache), {}, 0, {}, 0, [], notes=[note])
    reports = in_series([partial(one, *part) for part in parts], seconds, progress, optional=True)
    if left := sum(len(batch) for batch, _ in parts[len(reports) :]):
        reports[-1].notes.append(f"the budget ran out with {left} problems left; the same command goes on with them")
        progress.note(reports[-1].notes[-1])
    return combined(reports, f"{sum(report.problems for report in reports)} problems")


def _logged(path: Path, progress: Progress) -> list[Problem]:
    found = list(map(parsed, read_misses(path)))
    if found and not any(found):
        raise InputError(
            f"{path} lists no problem, such as `matmul 67x512x8691`; name the file that a picker logged to"
        )
    if skipped := found.count(None):
        progress.note(f"{skipped} of the lines of {path} name no problem that this version knows, and are skipped")
    return list(filter(None, found))


def _own(knowledge: Knowledge, machine: Machine) -> list[Problem]:
    """Those that are stale on some device of this machine."""
    devices = {(device.key, device.core_set): device for device in machine.devices.values()}
    held = ((parsed(key.problem), devices[key[:2]]) for key in knowledge.contents.records if key[:2] in devices)
    best = ((p, knowledge.pinned(p, device) or next(knowledge.stored(p, device), None)) for p, device in held if p)
    return [problem for problem, known in best if known and known.origin == "stale"]


def _batches(problems: list[Problem]) -> list[list[Problem]]:
    found: list[list[Problem]] = []
    for problem in problems:
        batch = [*found[-1], problem] if found else []
        # An added operator may lack a side that the others have.
        is_mixed = len({p.op for p in batch}) > 1 and any(p.operator.added for p in batch)
        if not batch or is_mixed or len(batch) > BATCH_PROBLEMS or sum(p.bytes for p in batch) > BATCH_BYTES:
            found.append([])
        found[-1].append(problem)
    return found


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
            threads = cores.partition("@")[0].partition("/")[0]
            option = f"--threads {threads}" if threads.isdecimal() else f"--precision {cores or 'fp32'}"
            progress.note(f"{count} more of the server's misses for this device need a tune with {option}")

    def push(self, sources: Sources, devices: Sequence[str], before: Contents) -> None:
        """What the cache has for these problems, whenever it was tuned, and the jobs that are new since `before`."""
        rows = for_devices(without_added(sources.read())[0], devices).rows
        texts = {problem.text for problem in self.problems}
        for name in ("records", "losses"):
            rows[name] = {key: text for key, text in rows[name].items() if key[2] in texts}
        rows["jobs"] = dict(rows["jobs"].items() - before.rows["jobs"].items())
        if rows["records"]:
            changed = self._client.push(Contents(rows | {"pins": {}, "plans": {}, "graphs": {}}))
            self._progress.note(f"pushed the results to {self._client.url}, where {changed} entries are new or changed")
