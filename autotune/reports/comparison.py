"""Engines' results on models, or on an operator's cases, side by side: as a table, Markdown or CSV."""

from collections.abc import Collection, Sequence
from dataclasses import astuple, fields
from statistics import geometric_mean
from typing import Any

from autotune.backends.backend import backend_of
from autotune.backends.machine import Machine
from autotune.comparison.operators import CaseResult
from autotune.comparison.rounds import ModelResult
from autotune.reports.tables import csv_text, milliseconds, printable, table

Rows = Sequence[Sequence[CaseResult]]
"""For each case, autotune's result and then each peer's."""


def described(machine: Machine, placement: str) -> dict[str, Any]:
    devices = {backend: device.name for backend, device in machine.devices.items() if placement in ("auto", backend)}
    return {"devices": devices, "threads": machine.cpu.threads}


def heading(machine: Machine) -> str:
    beside = f"; {backend_of(machine.beside).title}: {machine.beside.name}" if machine.beside else ""
    return f"{machine.cpu.name}: {machine.cpu.summary}{beside}"


def speed_up(results: Sequence[ModelResult | CaseResult]) -> float | None:
    """autotune's speed over that of the fastest peer whose output is right."""
    ratios = {result.engine: result.ratio for result in results if result.status == "ok" and result.ratio}
    return min(ratios.values(), default=None) if ratios.pop("autotune", None) else None


def _by_model(results: Sequence[ModelResult]) -> dict[str, list[ModelResult]]:
    by_model: dict[str, list[ModelResult]] = {}
    for result in results:
        by_model.setdefault(result.model, []).append(result)
    return by_model


def speed_ups(results: Sequence[ModelResult]) -> dict[str, float]:
    return {model: gain for model, row in _by_model(results).items() if (gain := speed_up(row))}


def _details(results: Sequence[ModelResult], style: str) -> str:
    rows = []
    for r in results:
        ratio = f"{r.ratio:.2f} ({r.ratio_low:.2f} to {r.ratio_high:.2f})" if r.ratio and r.engine != "autotune" else ""
        figures = (
            (f"±{r.spread:.1%}", ratio, f"{r.roofline:.0%}", f"{r.memory_mib:.0f}" if r.memory_mib else "")
            if r.ms
            else ("",) * 4
        )
        rows.append([r.engine, milliseconds(r.ms), *figures, "" if r.error is None else f"{r.error:.1e}", r.status])
    headers = ["Engine", "ms", "Spread", "Time / autotune's", "Of FMA peak", "Peak MiB", "Error", "Status"]
    return table(headers, rows, range(1, 7), style)


def _report(results: Sequence[ModelResult], device: str, style: str) -> str:
    engines, gains = list(dict.fromkeys(result.engine for result in results)), speed_ups(results)
    by_model = {
        model: [next((r for r in row if r.engine == engine), ModelResult(model, engine, "")) for engine in engines]
        for model, row in _by_model(results).items()
    }
    runs = [
        [model, *(r.status if r.error is None else f"{r.status} ({r.error:.0e})" for r in row)]
        for model, row in by_model.items()
    ]
    times = [
        [
            model,
            *(f"{milliseconds(r.ms)} ±{r.spread:.0%}" if r.status == "ok" else "" for r in row),
            f"{gains[model]:.2f}x" if model in gains else "",
            f"{row[0].roofline:.0%}" if row[0].roofline is not None else "",
        ]
        for model, row in by_model.items()
    ]
    return "\n\n".join(
        [
            "Which models run correctly (relative error against float64):",
            table(["Model", f"autotune on {device}", *engines[1:]], runs, style=style),
            "Latency in ms:",
            table(["Model", *engines, "Speed-up", "Of FMA peak"], times, range(1, len(engines) + 3), style),
        ]
    )


def _mean_speed_up(gains: Collection[float], several: bool, peer: str = "peer") -> list[str]:
    mean = "Geometric mean of the speed-ups" if several else "Speed-up"
    return [f"{mean} over the fastest {peer}: {geometric_mean(gains):.2f}x"] if gains else []


def as_text(results: Sequence[ModelResult], heading: str, device: str, style: str, is_narrow: bool = False) -> str:
    several = len({result.model for result in results}) > 1
    body = _report(results, device, style) if several else _details(results, style)
    peer = "peer or mode that keeps the tolerance" if is_narrow else "peer"
    return "\n\n".join([heading, body, *_mean_speed_up(speed_ups(results).values(), several, peer)])


def as_csv(results: Sequence[ModelResult | CaseResult]) -> str:
    return csv_text([[field.name for field in fields(results[0])], *map(astuple, results)])


def case_speed_ups(rows: Rows) -> dict[str, float]:
    return {row[0].case: gain for row in rows if (gain := speed_up(row))}


def _time(result: CaseResult) -> str:
    if result.status != "ok" or result.ms is None:
        return result.status.partition(":")[0]
    return f"{1e3 * result.ms:.{0 if result.ms >= 0.1 else 1}f} ±{result.spread:.0%}"


def _row(row: Sequence[CaseResult]) -> list[str]:
    ours, gain = row[0], speed_up(row)
    return [
        ours.case,
        ours.settings,
        *map(_time, row),
        f"{gain:.2f}x" if gain else "",
        "" if ours.error is None else f"{ours.error:.0e}",
        f"{ours.kernel} ({ours.origin})" if ours.kernel else "none needed",
    ]


def cases_as_text(rows: Rows, heading: str, style: str) -> str:
    headers = ["Case", "Settings", *(f"{result.engine} µs" for result in rows[0]), "Speed-up", "Error", "Kernel"]
    cells = [[cell.replace("|", r"\|") if style == "github" else cell for cell in _row(row)] for row in rows]
    parts = [heading, table(headers, cells, range(2, len(headers) - 1), style)]
    failed = (result for row in rows for result in row if result.status.startswith("failed"))
    parts += [printable(f"On {result.case}, {result.engine} {result.status}") for result in failed]
    return "\n\n".join([*parts, *_mean_speed_up(gains := list(filter(None, map(speed_up, rows))), len(gains) > 1)])
