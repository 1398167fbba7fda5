"""Several tunes within one budget: the batches of a log of misses, or the sizes of a model."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autotune.tuning.budget import Clock
from autotune.tuning.report import Notes, Progress, Report

LEAST_SECONDS = 5  # a tune with less does little but start


class _Part(Progress):
    """Shows one tune as a part of the whole."""

    def __init__(self, whole: Progress, offset: float, allowed: float, trials: int) -> None:
        self._whole, self._offset, self._allowed, self._trials = whole, offset, allowed, trials

    def note(self, message: str) -> None:
        self._whole.note(message)

    def update(self, stage: str, elapsed: float, allowed: float, trials: int) -> None:
        self._whole.update(stage, self._offset + elapsed, self._allowed, self._trials + trials)


def in_series(
    tunes: Sequence[Callable[[float, Progress], Report]], seconds: float, progress: Progress, *, optional: bool
) -> list[Report]:
    """Each gets an equal share, so that the same command finds the same jobs again. `optional` ones that the budget
    cannot serve are left for the next run."""
    clock, reports, notes = Clock(progress.started), list[Report](), Notes(progress)
    share = max(seconds / len(tunes), min(LEAST_SECONDS, seconds) * optional)
    for tune in tunes:
        if optional and clock.elapsed + 0.8 * share > seconds and any(report.trials for report in reports):
            break
        part = _Part(notes, clock.elapsed * bool(reports), seconds, sum(report.trials for report in reports))
        part.started = None if reports else clock.started
        reports.append(tune(share, part))
    return reports


def combined(reports: Sequence[Report], name: str, *, mean: bool = False) -> Report:
    """Latencies are the sum over the parts, or their mean. A side that some part cannot run on has none."""
    weight = 1 / len(reports) if mean else 1
    sums: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
    operators: dict[str, dict[str, Any]] = {}
    for report in reports:
        for field in ("latency_ms", "phases"):
            for key, value in getattr(report, field).items():
                sums[field][key] += value * (weight if field == "latency_ms" else 1)
        for row in report.operators:
            total = operators.setdefault(row["op"], {"op": row["op"], "layers": 0, "ms": {}, "placed": {}})
            total["ms"] |= {side: total["ms"].get(side, 0) + weight * (ms or 0) for side, ms in row["ms"].items()}
            if not (mean and total["layers"]):
                total["layers"] += row["layers"]
                total["placed"] = dict(Counter(total["placed"]) + Counter(row["placed"]))
    totals: dict[str, Any] = {
        field: sum(getattr(r, field) for r in reports) for field in ("problems", "trials", "failed", "seconds")
    }
    return replace(
        reports[0],
        model=name,
        latency_ms={k: ms for k, ms in sums["latency_ms"].items() if all(k in r.latency_ms for r in reports)},
        phases=dict(sums["phases"]),
        max_error=float(np.max([report.max_error for report in reports])),
        unfinished=_unfinished(reports),
        rounding_error=max(report.rounding_error for report in reports),
        kept_in_fp32={name: why for report in reports for name, why in report.kept_in_fp32.items()},
        tolerance=max(filter(None, (report.tolerance for report in reports)), default=None),
        loss=max((report.loss for report in reports if report.loss is not None), default=None),
        formats=_formats(reports, mean),
        kept_wide=list({row["layer"]: row for report in reports for row in report.kept_wide}.values()),
        plans_tried=reports[0].plans_tried * (len(reports) == 1),
        operators=list(operators.values()),
        families=[row for report in reports for row in report.families],
        fallback=_fallback(reports, weight, sums["latency_ms"].get("tuned", 0)),
        busy=any(report.busy for report in reports),
        coverage=_coverage(reports),
        useful_budget=(1 if mean else len(reports)) * max(report.useful_budget or 0 for report in reports) or None,
        notes=list(dict.fromkeys(note for report in reports for note in report.notes)),
        **totals,
    )


def _formats(reports: Sequence[Report], mean: bool) -> list[dict[str, Any]]:
    """Each part's shares count by its time. Of one model's sizes, the layers and weights are the first's."""
    rows: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for report in reports:
        counts = report is reports[0] or not mean
        for row in report.formats:
            sums: dict[str, Any] = {field: counts * row[field] for field in ("layers", "weights_mib", "fp32_mib")}
            rows[row["format"]].update(sums | {"share": row["share"] * report.latency_ms["tuned"]})
    total = sum(row["share"] for row in rows.values()) or 1
    return [{"format": name, **row, "share": row["share"] / total} for name, row in sorted(rows.items())]


def _unfinished(reports: Sequence[Report]) -> dict[str, int]:
    """The sum over the parts that are."""
    parts = [report.unfinished for report in reports if report.unfinished]
    return {name: sum(part[name] for part in parts) for name in next(iter(parts), ())}


def _coverage(reports: Sequence[Report]) -> dict[str, dict[str, Any]]:
    """Each part's layers count, also those of one model at several sizes, and its shares count by its time."""
    parts = [(report.coverage, report.latency_ms["tuned"]) for report in reports if report.coverage]
    found, total = {}, sum(ms for _, ms in parts)
    for state in parts[0][0] if parts else ():
        rows = [(coverage[state], ms) for coverage, ms in parts]
        is_timed = total > 0 and all(row["share"] is not None for row, _ in rows)
        share = sum(row["share"] * ms for row, ms in rows) / total if is_timed else None
        found[state] = {"layers": sum(row["layers"] for row, _ in rows), "share": share}
    return found


def _fallback(reports: Sequence[Report], weight: float, total_ms: float) -> list[dict[str, Any]]:
    rows: dict[str, dict[str, Any]] = {}
    for row in (row for report in reports for row in report.fallback):
        rows.setdefault(str(row["operators"]), {**row, "ms": 0})["ms"] += weight * row["ms"]
    return [{**row, "share": row["ms"] / total_ms} for row in rows.values()]
