"""An operator's cases beside its peers, as a table or Markdown."""

from collections.abc import Sequence
from statistics import geometric_mean

from autotune.comparison.operators import CaseResult
from autotune.reports.comparison import speed_up
from autotune.reports.tables import printable, table

Rows = Sequence[Sequence[CaseResult]]
"""For each case, autotune's result and then each peer's."""


def speed_ups(rows: Rows) -> dict[str, float]:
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


def as_text(rows: Rows, heading: str, style: str) -> str:
    headers = ["Case", "Settings", *(f"{result.engine} µs" for result in rows[0]), "Speed-up", "Error", "Kernel"]
    cells = [[cell.replace("|", r"\|") if style == "github" else cell for cell in _row(row)] for row in rows]
    parts = [heading, table(headers, cells, range(2, len(headers) - 1), style)]
    failed = (result for row in rows for result in row if result.status.startswith("failed"))
    parts += [printable(f"On {result.case}, {result.engine} {result.status}") for result in failed]
    if gains := list(filter(None, map(speed_up, rows))):
        mean = "Geometric mean of the speed-ups" if len(gains) > 1 else "Speed-up"
        parts.append(f"{mean} over the fastest peer: {geometric_mean(gains):.2f}x")
    return "\n\n".join(parts)
