"""How many layers were searched and how many were not, as every report shows it."""

from autotune.planning.coverage import FALLBACK, SEARCHED, STATES, TIMED_DEFAULT, Coverage, budget_advice, share_text
from autotune.reports.tables import table

HEADINGS = {state: words.removeprefix("with ").capitalize() for state, words in STATES.items()}
USUAL = (SEARCHED, TIMED_DEFAULT, FALLBACK)


def coverage_text(coverage: Coverage, useful_budget: float | None) -> str:
    shown = {state: row for state, row in coverage.items() if row["layers"] or state in USUAL}
    rows = [[HEADINGS[state], row["layers"], share_text(row["share"]) or "not timed"] for state, row in shown.items()]
    what = "The search was cut short" if coverage[SEARCHED]["layers"] else "There was no time to search"
    advice = f"\n{what}: {budget_advice(useful_budget)}." if useful_budget else ""
    return table(["Tuning", "Layers", "Share of the time"], rows, right=(1, 2)) + advice


def in_cell(coverage: Coverage, state: str) -> str:
    """The layers, and their share of the time."""
    layers, share = coverage[state]["layers"], share_text(coverage[state]["share"])
    return f"{layers} ({share})" if layers and share else str(layers)
