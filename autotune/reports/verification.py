"""What `verify` found, as text and as JSON."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import reduce
from operator import or_
from typing import Any

from autotune.backends.device import Device
from autotune.reports.tables import printable, settings, table
from autotune.verification.judging import Judgement
from autotune.verification.suite import Case, Suite
from autotune.verification.verifier import Outcome

LISTED_FAILURES = 10


def _worst(outcomes: Sequence[Outcome]) -> Judgement:
    return reduce(or_, (outcome.verdict for outcome in outcomes), Judgement())


def _status(outcomes: Sequence[Outcome]) -> str:
    return "skipped" if not outcomes else "failed" if _worst(outcomes).failure else "passed"


def _counts(statuses: Sequence[str]) -> dict[str, int]:
    return {"total": len(statuses), **{name: statuses.count(name) for name in ("passed", "failed", "skipped")}}


def _kernel(outcome: Outcome) -> dict[str, Any]:
    return {"backend": outcome.backend, "family": outcome.family, "config": outcome.config, "picked": outcome.picked}


def document(
    suite: Suite,
    cases: Sequence[Case],
    outcomes: Sequence[Outcome],
    devices: Mapping[str, Device],
    repeat: Callable[[Outcome], str],
) -> dict[str, Any]:
    """A case passes if every kernel that ran it did. It is skipped where none applies to it."""
    by_case, backends = defaultdict(list), {}
    for outcome in outcomes:
        by_case[outcome.number].append(outcome)
    for backend, device in devices.items():
        own = [outcome for outcome in outcomes if outcome.backend == backend]
        worst = _worst(own)
        backends[backend] = {
            "device": device.name,
            **_counts([_status([o for o in by_case[case.number] if o.backend == backend]) for case in cases]),
            "configurations": len({(o.family, *o.config.items()) for o in own if o.family}),
            "max_error": worst.error,
            "of_tolerance": worst.of_tolerance,
        }
    names = {case.number: case.name for case in cases}
    listed = [
        {
            "number": case.number,
            "name": case.name,
            "status": _status(by_case[case.number]),
            "description": suite.describe(case),
            "settings": suite.written(case),
            "runs": [_kernel(outcome) | asdict(outcome.verdict) for outcome in by_case[case.number]],
        }
        for case in cases
    ]
    failures = [
        {"number": o.number, "name": names[o.number], **_kernel(o), "failure": o.verdict.failure, "repeat": repeat(o)}
        for o in outcomes
        if o.verdict.failure
    ]
    totals = _counts([_status(by_case[case.number]) for case in cases]) | {"max_error": _worst(outcomes).error}
    return {"op": suite.op, **totals, "backends": backends, "failures": failures, "cases": listed}


def _cell(runs: Sequence[Mapping[str, Any]]) -> str:
    if any(run["failure"] for run in runs):
        return "FAILED"
    return f"ok {max(run['error'] for run in runs):.0e}" if runs else "no kernel"


def _failure(failure: Mapping[str, Any]) -> str:
    kernel = f"{failure['backend']}/{failure['family']} {settings(failure['config'])}".rstrip()
    whose = "the picker's choice" if failure["picked"] else "a variant"
    where = f"{kernel} ({whose})" if failure["family"] else failure["backend"]
    lines = (
        f"Case {failure['number']}, {failure['name']}, on {where}:",
        failure["failure"],
        f"Repeat it: {failure['repeat']}",
    )
    return "\n  ".join(map(printable, lines))


def as_text(found: Mapping[str, Any]) -> str:
    backends, failures = found["backends"], found["failures"]
    rows = [
        [
            case["number"],
            case["name"],
            *(_cell([run for run in case["runs"] if run["backend"] == backend]) for backend in backends),
            case["description"],
        ]
        for case in found["cases"]
    ]
    # The last column is as wide as its longest text, which would wrap its rule on any terminal.
    listing = table(["Case", "Name", *backends, "Settings"], rows, [0], "plain")
    parts = [listing, *map(_failure, failures[:LISTED_FAILURES])]
    if len(failures) > LISTED_FAILURES:
        parts.append(f"{len(failures) - LISTED_FAILURES} more failures; --json lists them all.")
    totals = [
        [name, b["device"], _passed(b), b["configurations"], f"{b['max_error']:.1e}", f"{b['of_tolerance']:.0%}"]
        for name, b in backends.items()
    ]
    headers = ["Backend", "Device", "Passed", "Configurations", "Largest error", "Of tolerance"]
    skipped = f"; no kernel applies to {found['skipped']} more" if found["skipped"] else ""
    ending = f"{printable(found['op'])}: {_passed(found)} cases passed{skipped}."
    return "\n\n".join([*parts, table(headers, totals, range(2, 6)), ending])


def _passed(counts: Mapping[str, Any]) -> str:
    return f"{counts['passed']} of {counts['total'] - counts['skipped']}"
