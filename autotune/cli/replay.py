"""`autotune replay`"""

import math
from collections.abc import Sequence
from typing import Any

import click

from autotune.cli import options


@click.command()
@click.argument("space", metavar="FILE")
@click.option("--trials", default=30, show_default=True, metavar="N", help="How many configurations to look up.")
@options.sampler
@click.option("--seed", default=0, metavar="N", help="The same seed gives the same trials.")
@click.option("--warm-start", multiple=True, metavar="FILE", help="The same kernel's results on another device.")
@click.option("--storage", metavar="URL", help="Write the trials to this optuna storage.")
@options.as_json
def replay(space: str, warm_start: Sequence[str], as_json: bool, **settings: Any) -> None:
    """Run the search on a recorded space, with no device.

    FILE is a Kernel Tuner cache, T4 results or CLBlast's JSON; it may be gzipped or in a zip.
    """
    from autotune.reports import tables
    from autotune.tuning.replay import read_space, replay

    recorded = read_space(space)
    result = replay(recorded, warm_start=[read_space(path) for path in warm_start], **settings)
    if as_json:
        trials = [{"config": config, "ms": cost if math.isfinite(cost) else None} for config, cost in result.trials]
        best = {"config": result.config, "ms": result.cost, "optimum_ms": recorded.optimum, "share": result.share}
        options.print_json({"space": recorded.name, "size": len(recorded.candidates), **best, "trials": trials})
        return
    rows, lowest = [], math.inf
    for number, (config, cost) in enumerate(result.trials, start=1):
        if cost < lowest:
            lowest = cost
            rows.append([number, tables.milliseconds(cost), f"{recorded.optimum / cost:.1%}", tables.settings(config)])
    click.echo(tables.table(["Trial", "ms", "Of the optimum", "New best"], rows, right=(0, 1, 2)))
    size = len(recorded.candidates)
    click.echo(f"\n{result.share:.1%} of the optimum after {len(result.trials)} of {size:,} configurations.")
