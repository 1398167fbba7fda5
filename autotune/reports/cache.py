"""A cache's contents as text, and what differs between two caches."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from autotune.backends.device import digest
from autotune.bundles.checking import Checked
from autotune.cache import Contents
from autotune.cache.codecs import config_text
from autotune.errors import counted
from autotune.ops import format_shape
from autotune.ops.formats import FORMATS
from autotune.planning.coverage import BUSY, FALLBACK, SEARCHED, TIMED_DEFAULT, UNMEASURED, budget_advice
from autotune.reports.coverage import coverage_text
from autotune.reports.tables import milliseconds, printable, settings, table


def describe_cache(path: Path, contents: Contents) -> str:
    pins = [
        [key.device, key.cores, key.problem, p.family, settings(p.config)]
        for key, p in contents.pins.items()
        if p.family
    ]
    if not contents.records and not pins:
        return f"The cache {path} is empty. `autotune tune` fills it."
    models = [
        [
            job.name,
            "+".join(re.findall(r"(\w+)-", key.machine)) if key.placement == "auto" else key.placement,
            key.precision + (f" within {tolerance:g}" if (tolerance := job.report.get("tolerance")) else ""),
            key.threads,
            f"{job.spent_seconds:.0f}",
            milliseconds(job.report.get("latency_ms", {}).get("tuned"))
            if job.finished_budget
            else "busy"
            if job.report.get("busy")
            else "out of time"
            if job.report.get("unfinished")
            else "interrupted",
        ]
        for key, job in contents.jobs.items()
    ]
    headers = ["Model", "Backends", "Precision", "Threads", "Tuned for s", "ms"]
    parts = [f"Cache: {path}", table(headers, models, right=(3, 4, 5))]
    for (device, cores), keys in groupby(contents.records, key=lambda key: key[:2]):
        winners = ((key.problem, contents.records[key][0]) for key in keys)
        rows = [
            [milliseconds(best.time_ms) if best.time_ms else "busy", problem, best.family, settings(best.config)]
            for problem, best in winners
        ]
        name = contents.devices.get(device, {}).get("name", "")
        heading = printable(f"{name} ({device})" + (f", threads: {cores}" if cores else ""))
        parts.append(heading + "\n" + table(["ms", "Problem", "Family", "Configuration"], rows, right=[0]))
    if pins:
        parts.append("Pinned\n" + table(["Device", "Threads", "Problem", "Family", "Configuration"], pins))
    return "\n\n".join(parts)


def describe_checked(result: Checked) -> str:
    sizes = ", ".join(map(format_shape, result.inputs.values()))
    where = f"{result.model} ({sizes}) on {result.machine}, {counted(result.threads, 'thread')}"
    searched = result.coverage[SEARCHED]["layers"]
    heading = printable(f"{where}: {result.covered} of {result.layers} layers covered, {searched} searched")
    rows = [[gap.layers or "", gap.backend, gap.origin, gap.reason, gap.problem] for gap in result.gaps]
    lacking = [table(["Layers", "Backend", "Origin", "Why", "Problem"], rows, [0])] if rows else []
    return "\n\n".join(
        [heading, coverage_text(result.coverage, result.useful_budget), *[f"It {BUSY}."] * result.busy, *lacking]
    )


def describe_shortfall(results: Sequence[Checked]) -> str:
    """Why `--strict` fails, or nothing."""
    unsearched = sum(result.coverage[state]["layers"] for result in results for state in (TIMED_DEFAULT, UNMEASURED))
    others = sum(result.coverage[FALLBACK]["layers"] for result in results)
    causes = [f"{counted(unsearched, 'layer')} never searched"] * bool(unsearched)
    causes += [f"{counted(others, 'layer')} in another framework"] * bool(others)
    advice = budget_advice(max((result.useful_budget or 0 for result in results), default=0))
    remedy = advice if unsearched else "`autotune inspect` lists them, and --outputs cuts a model before them"
    return f"the check is strict, and found {' and '.join(causes)}; {remedy}" if causes else ""


def describe_failures(trials: Sequence[Mapping[str, Any]]) -> str:
    rows = [[t["device"], t["problem"], t["family"], settings(t["config"]), t["failure"]] for t in trials]
    headers = ["Device", "Problem", "Family", "Configuration", "Failure"]
    return table(headers, rows) if rows else "No candidate has failed."


@dataclass(frozen=True)
class Change:
    change: str
    """`added`, `removed`, `changed`, or `retimed` where only the time differs."""
    kind: str
    """`winner`, `pin` or `plan`."""
    device: str
    threads: str
    subject: str
    old: str | None
    new: str | None
    old_ms: float | None
    new_ms: float | None


def _decisions(contents: Contents) -> dict[tuple[str, ...], tuple[str, float | None]]:
    found: dict[tuple[str, ...], tuple[str, float | None]] = {}
    for key, (winner, *_) in contents.records.items():
        found["winner", *key] = f"{winner.family} {config_text(winner.config)}", winner.time_ms or None
    for key, pin in contents.pins.items():
        found |= {("pin", *key): (f"{pin.family} {config_text(pin.config)}", None)} if pin.family else {}
    jobs = {key.model: job for key, job in contents.jobs.items()}
    for model, plan in contents.plans.items():
        sides = Counter(layer.family.partition("/")[0] for layer in plan.layers)
        sides.update(choice for choice in plan.fusions.values() if choice in FORMATS)
        picks = digest([(layer.family, layer.config) for layer in plan.layers])[:6]
        what = f"{' '.join(f'{side}={count}' for side, count in sorted(sides.items()))} picks={picks}"
        what += f" weights={plan.weights[:6]}" * bool(plan.weights)
        name, job = jobs[model.model].name if model.model in jobs else "", contents.jobs.get(model)
        subject = f"{name} ({model.model[:8]}), placement {model.placement}"
        tuned_ms = job.report.get("latency_ms", {}).get("tuned") if job else None
        found["plan", model.machine, str(model.threads), subject] = what, tuned_ms
    return found


def differences(old: Contents, new: Contents) -> list[Change]:
    before, after, changes = _decisions(old), _decisions(new), []
    for key in sorted(key for key in before.keys() | after.keys() if before.get(key) != after.get(key)):
        (was, old_ms), (now, new_ms) = before.get(key, (None, None)), after.get(key, (None, None))
        change = "added" if was is None else "removed" if now is None else "retimed" if was == now else "changed"
        changes.append(Change(change, key[0], key[1], key[2], key[3], was, now, old_ms, new_ms))
    return changes


def _what(change: Change) -> str:
    """Of a change, only the words that differ."""
    if change.old is None or change.new is None or change.old == change.new:
        return change.new or change.old or ""
    old, new = change.old.split(), change.new.split()
    return f"{' '.join(w for w in old if w not in new)} -> {' '.join(w for w in new if w not in old)}"


def describe_changes(changes: Sequence[Change]) -> str:
    if not changes:
        return "The winners, pins and plans are the same."
    headers = ["Change", "Of", "Device", "Threads", "Old ms", "New ms", "Problem or model", "Decision"]
    rows = [
        [c.change, c.kind, c.device, c.threads, milliseconds(c.old_ms), milliseconds(c.new_ms), c.subject, _what(c)]
        for c in changes
    ]
    counts = ", ".join(f"{count} {change}" for change, count in sorted(Counter(c.change for c in changes).items()))
    return f"{table(headers, rows, right=(4, 5))}\n\n{counts}."
