"""The summary that ends a tune, on one machine or on a fleet."""

from typing import TYPE_CHECKING

from autotune.backends.backend import backend_named, backend_names
from autotune.errors import counted
from autotune.ops import format_shape
from autotune.reports.tables import milliseconds, printable, settings, table
from autotune.tuning.report import Report

SHOWN_FAILURES = 8
_NAMES = {name: backend_named(name).title for name in backend_names()}
if TYPE_CHECKING:
    from autotune.fleet.outcome import FleetOutcome


def _by_operator(report: Report) -> str:
    backends = list(report.devices)
    rows = []
    for row in sorted(report.operators, key=lambda row: -(row["ms"].get(backends[0]) or 0)):
        placed = ", ".join(f"{count} on {_NAMES[backend]}" for backend, count in row["placed"].items())
        rows.append([row["op"], row["layers"], *(milliseconds(row["ms"].get(b)) for b in backends), placed])
    headers = ["Operator", "Layers", *(f"{_NAMES[backend]} ms" for backend in backends), "Placed"]
    return table(headers, rows, right=range(1, len(headers) - 1))


def _end_to_end(report: Report) -> str:
    if report.sizes:
        columns = [name for name in ("untuned", *report.devices, "tuned") if name in report.latency_ms]
        rows = []
        for size in report.sizes:
            inputs = ", ".join(map(format_shape, size["inputs"].values()))
            rows.append([inputs, *(milliseconds(size["latency_ms"].get(column)) for column in columns)])
        return table(["Size", *(f"{_NAMES.get(c, c.title())} ms" for c in columns)], rows, range(1, 1 + len(columns)))
    times = report.latency_ms
    labels = {"untuned": "untuned", **{b: f"{_NAMES[b]} alone" for b in report.devices}, "tuned": "tuned"}
    rows = [
        [label, milliseconds(times[name]), f"{times['untuned'] / times[name]:.2f}x" if "untuned" in times else ""]
        for name, label in labels.items()
        if name in times
    ]
    pace = f", a run every {report.interval_ms:g} ms" if report.interval_ms else ""
    return table([f"End to end{pace}", "ms", "Speed-up"], rows, right=(1, 2))


def _left_to_others(report: Report) -> str:
    rows = [
        [", ".join(row["operators"]), row["framework"], row["layers"], milliseconds(row["ms"]), f"{row['share']:.1%}"]
        for row in report.fallback
    ]
    return table(["No kernel for", "Runs in", "Layers", "ms", "Share of the time"], rows, right=(2, 3, 4))


def _by_family(report: Report) -> str:
    rows, causes = [], []
    for row in report.families:
        name, problem = f"{row['backend']}/{row['family']}", [row["problem"]] * (report.problems > 1)
        best = "none works" if row["config"] is None else settings(row["config"])
        rows.append([*problem, name, best, milliseconds(row["ms"]), row["tried"], row["rejected"]])
        causes += [f"  {name} {settings(one['config'])}".rstrip() + f": {one['cause']}" for one in row["failures"]]
    headers = [*["Problem"] * (report.problems > 1), "Family", "Best configuration", "ms", "Tried", "Rejected"]
    more = ["  and more, which `autotune cache show --failures` lists"] * (len(causes) > SHOWN_FAILURES)
    rejected = ["", "Rejected:", *map(printable, causes[:SHOWN_FAILURES]), *more] if causes else []
    return "\n".join([table(headers, rows, right=range(len(headers) - 3, len(headers))), *rejected])


def _effort(report: Report) -> str:
    if not report.trials:
        return f"No trials were needed for these {report.problems} problems."
    phases = sorted(report.phases.items(), key=lambda phase: -phase[1])
    shares = ", ".join(
        f"{name} {seconds / report.seconds:.0%}" for name, seconds in phases if seconds > report.seconds / 200
    )
    failed = f", {report.failed} failed" if report.failed else ""
    return (
        f"{report.trials} trials on {counted(report.problems, 'problem')} in {report.seconds:.1f} s "
        f"({60 * report.trials / report.seconds:.0f} a minute{failed}).\nTime: {shares}."
    )


def summary(report: Report) -> str:
    if not report.latency_ms:
        return f"Nothing to tune.\nCache: {report.cache}"
    devices = " and ".join(f"{name} ({_NAMES[backend]})" for backend, name in report.devices.items())
    own = f"; the model's own rounding accounts for up to {report.rounding_error:.1e}" * bool(report.rounding_error)
    closing = f"Relative error against float64: {report.max_error:.1e}{own}.\n{_effort(report)}\nCache: {report.cache}"
    parts = [printable(f"{report.model} on {devices}"), _by_operator(report), _end_to_end(report)]
    if report.families:
        parts.append(_by_family(report))
    if report.fallback:
        parts.append(_left_to_others(report))
    if report.precision == "fp16":
        kept = table(["Stays in fp32", "Because"], report.kept_in_fp32.items())
        parts.append(kept if report.kept_in_fp32 else "On OpenCL, every layer meets the tolerance in fp16.")
    return "\n\n".join([*parts, closing])


def fleet_summary(outcome: "FleetOutcome") -> str:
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
        f"{outcome.trials} trials in {outcome.seconds:.1f} s{failed}" if outcome.trials else "No trials were needed"
    )
    return "\n\n".join([*parts, f"{effort}.\nCache: {outcome.total.cache}"])
