"""Engines' results side by side: as a table, Markdown or CSV."""

import csv
import io
from collections.abc import Sequence
from dataclasses import astuple, fields
from statistics import geometric_mean
from typing import Any

from autotune.backends.backend import backend_of
from autotune.backends.machine import Machine
from autotune.comparison.operators import CaseResult
from autotune.comparison.rounds import Result
from autotune.reports.tables import milliseconds, table


def described(machine: Machine, placement: str) -> dict[str, Any]:
    devices = {backend: device.name for backend, device in machine.devices.items() if placement in ("auto", backend)}
    return {"devices": devices, "threads": machine.cpu.threads}


def heading(machine: Machine) -> str:
    beside = f"; {backend_of(machine.beside).title}: {machine.beside.name}" if machine.beside else ""
    return f"{machine.cpu.name}: {machine.cpu.summary}{beside}"


def speed_up(results: Sequence[Result | CaseResult]) -> float | None:
    """autotune's speed over that of the fastest peer whose output is right."""
    ratios = {result.engine: result.ratio for result in results if result.status == "ok" and result.ratio}
    return min(ratios.values(), default=None) if ratios.pop("autotune", None) else None


def _by_model(results: Sequence[Result]) -> dict[str, list[Result]]:
    by_model: dict[str, list[Result]] = {}
    for result in results:
        by_model.setdefault(result.model, []).append(result)
    return by_model


def speed_ups(results: Sequence[Result]) -> dict[str, float]:
    return {model: gain for model, row in _by_model(results).items() if (gain := speed_up(row))}


def _details(results: Sequence[Result], style: str) -> str:
    rows = []
    for r in results:
        ratio = f"{r.ratio:.2f} ({r.ratio_low:.2f} to {r.ratio_high:.2f})" if r.ratio and r.engine != "autotune" else ""
        figures = (
            (f"±{r.spread:.1%}", ratio, f"{r.roofline:.0%}", f"{r.memory_mib:.0f}" if r.memory_mib else "")
            if r.ms
            else ("",) * 4
        )
        rows.append([r.engine, milliseconds(r.ms), *figures, "" if r.error is None else f"{r.error:.0e}", r.status])
    headers = ["Engine", "ms", "Spread", "Time / autotune's", "Of FMA peak", "Peak MiB", "Error", "Status"]
    return table(headers, rows, range(1, 7), style)


def _report(results: Sequence[Result], device: str, style: str) -> str:
    engines, gains = list(dict.fromkeys(result.engine for result in results)), speed_ups(results)
    by_model = _by_model(results)
    runs = [
        [model, *(f"ok ({r.error:.0e})" if r.status == "ok" else r.status for r in row)]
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


def as_text(results: Sequence[Result], heading: str, device: str, style: str) -> str:
    several, gains = len({result.model for result in results}) > 1, speed_ups(results)
    parts = [heading, _report(results, device, style) if several else _details(results, style)]
    if gains:
        mean = "Geometric mean of the speed-ups" if several else "Speed-up"
        parts.append(f"{mean} over the fastest peer: {geometric_mean(gains.values()):.2f}x")
    return "\n\n".join(parts)


def as_csv(results: Sequence[Result | CaseResult]) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(field.name for field in fields(results[0]))
    for result in results:
        cells = astuple(result)
        writer.writerow(f"'{c}" if isinstance(c, str) and c.startswith(tuple("=+-@\t\r")) else c for c in cells)
    return text.getvalue().rstrip("\n")
