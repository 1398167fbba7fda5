"""The summary that ends a tune, on one machine or on a fleet."""

from typing import TYPE_CHECKING

from autotune.backends.backend import backend_named, backend_names
from autotune.backends.device import CPU
from autotune.errors import counted
from autotune.ops import format_shape
from autotune.planning.coverage import PINNED, SEARCHED
from autotune.reports.coverage import HEADINGS, USUAL, coverage_text, in_cell
from autotune.reports.tables import milliseconds, printable, settings, table
from autotune.tuning.report import Report

SHOWN_FAILURES = 8
SHOWN_WIDE = 5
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


def _is_narrow_on_cpu(report: Report) -> bool:
    """Whether the untuned time is that of fp32, beside a plan that may be narrower."""
    return report.tolerance is not None and CPU in report.devices


def _is_unsearched(report: Report) -> bool:
    return bool(report.coverage) and not any(report.coverage[state]["layers"] for state in (SEARCHED, PINNED))


def _end_to_end(report: Report) -> str:
    best = "as served" if _is_unsearched(report) else "tuned"
    if report.sizes:
        columns = [name for name in ("untuned", *report.devices, "tuned") if name in report.latency_ms]
        by_input = zip(*(map(format_shape, size["inputs"].values()) for size in report.sizes), strict=True)
        shapes, rows = list(dict.fromkeys(by_input)), []  # inputs that are always alike, as a decoder's caches, once
        for number, size in enumerate(report.sizes):
            inputs = ", ".join(own[number] for own in shapes)
            rows.append([inputs, *(milliseconds(size["latency_ms"].get(column)) for column in columns)])
        names = _NAMES | {"untuned": "Untuned" + " fp32" * _is_narrow_on_cpu(report), "tuned": best.capitalize()}
        return table(["Size", *(f"{names[column]} ms" for column in columns)], rows, range(1, 1 + len(columns)))
    times = report.latency_ms
    labels = {"untuned": "untuned" + ", in fp32" * _is_narrow_on_cpu(report)}
    labels |= {backend: f"{_NAMES[backend]} alone" for backend in report.devices} | {"tuned": best}
    rows = [
        [label, milliseconds(times[name]), f"{times['untuned'] / times[name]:.2f}x" if "untuned" in times else ""]
        for name, label in labels.items()
        if name in times
    ]
    pace = f", a run every {report.interval_ms:g} ms" if report.interval_ms else ""
    return table([f"End to end{pace}" + ", on a busy machine" * report.busy, "ms", "Speed-up"], rows, right=(1, 2))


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


def _by_format(report: Report) -> str:
    rows = [
        [row["format"], row["layers"], f"{row['share']:.1%}", f"{row['weights_mib']:.2f}", f"{row['fp32_mib']:.2f}"]
        for row in sorted(report.formats, key=lambda row: -row["share"])
    ]
    sizes = (f"{sum(row[field] for row in report.formats):.2f}" for field in ("weights_mib", "fp32_mib"))
    rows += [["all", sum(row["layers"] for row in report.formats), "", *sizes]] * (len(rows) > 1)
    return table(["Format", "Layers", "Share of the time", "Weights MiB", "In fp32"], rows, right=range(1, 5))


def _kept_wide(report: Report) -> list[str]:
    """The device's layers are all listed, since the user may want to mend the model there."""
    wide = {row["layer"]: row for row in report.kept_wide}
    on_device = [(name, why) for name, why in report.kept_in_fp32.items() if name not in wide]
    parts = [table(["Stays in fp32", "Because"], on_device)] if on_device else []
    if wide:
        rows = [[row["layer"], row["format"], row["reason"]] for row in report.kept_wide[:SHOWN_WIDE]]
        more = f"\nand {len(wide) - SHOWN_WIDE} more, which `autotune explain --precision {report.precision}` lists"
        parts.append(table(["Stays wide", "In", "Because"], rows) + more * (len(wide) > SHOWN_WIDE))
    return parts


def _accuracy(report: Report) -> str:
    own = f"; the model's own rounding accounts for up to {report.rounding_error:.1e}" * bool(report.rounding_error)
    own += "; the layers in another framework are their own reference, and so are not checked" * bool(report.fallback)
    if report.tolerance is None:
        return f"Relative error against float64: {report.max_error:.1e}{own}."
    error = f"Relative error on the worst sample: {report.max_error:.1e}"
    if report.loss not in (None, report.max_error):
        error += f"; loss by the metric: {report.loss:.3g}"
    return f"{error}, with a tolerance of {report.tolerance:g}{own}."


def _effort(report: Report) -> str:
    if not report.problems:
        return "No layer has a kernel that could be tuned."
    if not report.trials:
        return "No trials in this run: these are the results of an earlier one."
    phases = sorted(report.phases.items(), key=lambda phase: -phase[1])
    shares = ", ".join(
        f"{name} {seconds / report.seconds:.0%}" for name, seconds in phases if seconds > report.seconds / 200
    )
    failed = f", {report.failed} failed" if report.failed else ""
    return (
        f"{report.trials} trials on {counted(report.problems, 'problem')} in {report.seconds:.1f} s "
        f"({60 * report.trials / report.seconds:.0f} a minute{failed}).\nTime: {shares}."
    )


def _unfinished(report: Report, devices: str) -> str:
    state = "The budget ended before the whole model was checked and timed. The same command goes on from here."
    effort = _effort(report) if report.trials else f"No trials in {report.seconds:.1f} s."
    parts = [printable(f"{report.model} on {devices}"), coverage_text(report.coverage, report.useful_budget)]
    return "\n\n".join([*parts, f"{state}\n{effort}\nCache: {report.cache}"])


def summary(report: Report) -> str:
    if not report.latency_ms:
        return f"Nothing to tune.\nCache: {report.cache}"
    devices = " and ".join(f"{name} ({_NAMES[backend]})" for backend, name in report.devices.items())
    if report.unfinished:
        return _unfinished(report, devices)
    closing = f"{_accuracy(report)}\n{_effort(report)}\nCache: {report.cache}"
    parts = [printable(f"{report.model} on {devices}"), _by_operator(report), _end_to_end(report)]
    if report.coverage:
        parts.append(coverage_text(report.coverage, report.useful_budget))
    if report.families:
        parts.append(_by_family(report))
    if report.fallback:
        parts.append(_left_to_others(report))
    if report.formats:
        parts.append(_by_format(report))
    return "\n\n".join([*parts, *_kept_wide(report), closing])


def fleet_summary(outcome: "FleetOutcome") -> str:
    rows = []
    for result in outcome.results:
        untuned, tuned = result.report.latency_ms.get("untuned"), result.report.latency_ms["tuned"]
        times = [milliseconds(untuned), milliseconds(tuned), f"{untuned / tuned:.2f}x" if untuned else ""]
        shares = ", ".join(f"{row['format']} {row['share']:.0%}" for row in result.report.formats)
        trade = [f"{result.report.tolerance:g}", shares] if result.report.tolerance else []
        rows.append([result.report.model, result.device, *times, f"{result.report.max_error:.1e}", *trade])
    best = "As served ms" if any(_is_unsearched(result.report) for result in outcome.results) else "Tuned ms"
    headers = ["Model", "Device", "Untuned ms", best, "Speed-up", "Error", "Tolerance", "Time in each format"]
    parts = [table(headers[: max(map(len, rows), default=6)], rows, right=range(2, 7))]
    rows = [
        [r.report.model, r.device, *(in_cell(r.report.coverage, s) for s in USUAL)]
        for r in outcome.results
        if r.report.coverage
    ]
    if rows:
        parts.append(
            table(["Layers (share of the time)", "Device", *map(HEADINGS.__getitem__, USUAL)], rows, right=(2, 3, 4))
        )
    if outcome.trials:
        workers = [[w.name, w.device, w.trials, f"{w.busy_seconds / outcome.seconds:.0%}"] for w in outcome.workers]
        parts.append(table(["Worker", "Device", "Trials", "Busy"], workers, right=(2, 3)))
    failed = f", {outcome.failed} failed" if outcome.failed else ""
    effort = (
        f"{outcome.trials} trials in {outcome.seconds:.1f} s{failed}" if outcome.trials else "No trials in this run"
    )
    return "\n\n".join([*parts, f"{effort}.\nCache: {outcome.total.cache}"])
