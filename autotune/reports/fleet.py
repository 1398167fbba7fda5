"""The summary that ends a fleet's tune."""

from typing import TYPE_CHECKING

from autotune.reports.tables import milliseconds, table

if TYPE_CHECKING:
    from autotune.fleet.outcome import FleetOutcome


def summary(outcome: "FleetOutcome") -> str:
    rows = []
    for result in outcome.results:
        untuned, tuned = result.report.latency_ms.get("untuned"), result.report.latency_ms["tuned"]
        times = [milliseconds(untuned), milliseconds(tuned), f"{untuned / tuned:.2f}x" if untuned else ""]
        rows.append([result.report.model, result.device, *times, f"{result.report.max_error:.1e}"])
    parts = [table(["Model", "Device", "Untuned ms", "Tuned ms", "Speed-up", "Error"], rows, right=range(2, 6))]
    if outcome.trials:
        workers = [[w.name, w.device, w.trials, f"{w.busy_seconds / outcome.seconds:.0%}"] for w in outcome.workers]
        parts.append(table(["Worker", "Device", "Trials", "Busy"], workers, right=(2, 3)))
    failed = f", {outcome.failed} failed" if outcome.failed else ""
    effort = (
        f"{outcome.trials} trials in {outcome.seconds:.1f} s{failed}." if outcome.trials else "No trials were needed."
    )
    return "\n\n".join([*parts, f"{effort}\nCache: {outcome.total.cache}"])
