"""A cache's contents as text."""

import re
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from autotune.bundles.checking import Coverage
from autotune.cache import Contents
from autotune.ops import format_shape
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
            key.threads,
            f"{job.spent_seconds:.0f}",
            milliseconds(job.report.get("latency_ms", {}).get("tuned")) if job.finished_budget else "interrupted",
        ]
        for key, job in contents.jobs.items()
    ]
    parts = [f"Cache: {path}", table(["Model", "Backends", "Threads", "Tuned for s", "ms"], models, right=(2, 3, 4))]
    for (device, cores), keys in groupby(contents.records, key=lambda key: key[:2]):
        winners = ((key.problem, contents.records[key][0]) for key in keys)
        rows = [[milliseconds(best.time_ms), problem, best.family, settings(best.config)] for problem, best in winners]
        name = contents.devices.get(device, {}).get("name", "")
        heading = printable(f"{name} ({device})" + (f", threads: {cores}" if cores else ""))
        parts.append(heading + "\n" + table(["ms", "Problem", "Family", "Configuration"], rows, right=[0]))
    if pins:
        parts.append("Pinned\n" + table(["Device", "Threads", "Problem", "Family", "Configuration"], pins))
    return "\n\n".join(parts)


def describe_coverage(result: Coverage) -> str:
    sizes = ", ".join(map(format_shape, result.inputs.values()))
    where = f"{result.model} ({sizes}) on {result.machine}, {result.threads} thread{'s' * (result.threads > 1)}"
    heading = printable(
        f"{where}: {result.covered} of {result.layers} layers covered ({result.covered / max(result.layers, 1):.0%})"
    )
    rows = [[gap.layers or "", gap.backend, gap.origin, gap.reason, gap.problem] for gap in result.gaps]
    return heading + ("\n\n" + table(["Layers", "Backend", "Origin", "Why", "Problem"], rows, [0]) if rows else "")


def describe_failures(trials: Sequence[Mapping[str, Any]]) -> str:
    rows = [[t["device"], t["problem"], t["family"], settings(t["config"]), t["failure"]] for t in trials]
    return (
        table(["Device", "Problem", "Family", "Configuration", "Failure"], rows) if rows else "No candidate has failed."
    )
