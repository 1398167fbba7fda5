"""`autotune bench --op`"""

import shlex
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict
from typing import Any

import click

from autotune.cli import options
from autotune.comparison.operators import Contest
from autotune.comparison.peers import choose_peers
from autotune.errors import CheckError
from autotune.reports import comparison
from autotune.reports.tables import printable
from autotune.runtime.picker import Picker
from autotune.selection.plan_keys import check_placement
from autotune.tuning.api import with_cautions
from autotune.verification.suite import Case, Suite


def bench_operator(
    suite: Suite, cases: Sequence[Case], against: str | None, rounds: int, style: str, **picking: Any
) -> None:
    peers, picker = choose_peers(suite.operator, against), Picker(**picking)
    machine, rows = picker._builder().machine, []
    for note in with_cautions([], machine, picking["placement"], on_noise=False):
        options.note(note)
    if not peers and against is None:
        options.note(f"no other library that has {suite.op} is installed; pip install torch")
    with closing(Contest(suite, picker, peers)) as contest:
        for case in cases:
            click.echo(f"Timing {printable(case.name)}", err=True)
            rows.append(contest.compare(case, rounds))
    if contest.was_crowded:
        options.note("threads had to wait for cores, which slows OpenMP most; time again on an idle machine")
    device = check_placement(picking["placement"], picking["device"])
    for shape in dict.fromkeys(row[0].shape for row in rows if row[0].shape and row[0].origin != "exact"):
        given = {"--shape": shape, "--device": device, "--threads": picking["threads"], "--cache": picking["cache"]}
        words = [str(word) for pair in given.items() if pair[1] not in (None, "auto") for word in pair]
        words += dict.fromkeys(f"--kernel={family.file}" for family in suite.families)
        click.echo(printable(f"Note: not tuned; run autotune tune --op {suite.op} {shlex.join(words)}"), err=True)

    results = [result for row in rows for result in row]
    if style == "json":
        described = {"op": suite.op, **comparison.described(machine, picking["placement"])}
        gains = comparison.case_speed_ups(rows)
        options.print_json({**described, "speed_ups": gains, "results": list(map(asdict, results))})
    elif style == "csv":
        click.echo(comparison.as_csv(results))
    else:
        heading = f"{suite.op} on {comparison.heading(machine)}"
        click.echo(comparison.cases_as_text(rows, heading, "github" if style == "markdown" else "simple"))
    for ours in (row[0] for row in rows if row[0].status != "ok"):
        raise CheckError(f"{ours.case} did not run correctly in autotune ({ours.status}); `autotune verify` says more")
