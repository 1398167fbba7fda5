"""`autotune bench`"""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from autotune.cli import options
from autotune.cli.cases import case_options, named_cases
from autotune.errors import CheckError, InputError


@click.command()
@options.models(required=False)
@case_options
@click.option(
    "--against",
    metavar="ENGINES",
    help="Some of onnxruntime,openvino,ncnn,torch; for --op, of scipy,numpy,torch. Default: all installed.",
)
@options.input_shapes
@options.any_device
@options.placement
@options.threads
@options.max_memory
@options.cache
@options.no_shipped
@click.option("--rounds", type=click.IntRange(1, 1000), default=11, show_default=True, help="Turns for each engine.")
@click.option("--format", "style", type=click.Choice(["table", "markdown", "csv", "json"]), default="table")
@options.as_json
def bench(
    models: Sequence[str],
    op: str | None,
    shape: str | None,
    matrices: Sequence[str],
    file: str | None,
    against: str | None,
    input_shapes: dict[str | None, str],
    threads: int | None,
    no_shipped: bool,
    rounds: int,
    style: str,
    as_json: bool,
    **settings: Any,
) -> None:
    """Time models, or an operator's fixed cases, beside other engines: each in its own process, in turns, in fp32, on
    equal threads.

    autotune runs with what the cache knows, so tune first.
    """
    style = "json" if as_json else style
    if bool(models) == (op is not None or file is not None or bool(settings["kernel"])):
        raise InputError("give either --model, such as resnet18, or --op, such as sddmm")
    if models and (shape is not None or matrices):
        raise InputError("--shape and --matrix belong to --op; set a model's size with --input-shape")
    if not models:
        from autotune.cli.bench_operator import bench_operator

        if input_shapes or settings.pop("max_memory") is not None:
            raise InputError("--input-shape and --max-memory belong to --model; set an operator's size with --shape")
        suite, cases = named_cases(op, shape, matrices, file, None, settings)
        bench_operator(suite, cases, against, rounds, style, threads=threads, shipped=not no_shipped, **settings)
        return

    del settings["kernel"]
    from autotune.cache import Store
    from autotune.comparison.rounds import choose_peers, compare, time_remotely
    from autotune.models import read_model
    from autotune.paths import cache_path
    from autotune.planning.planner import Model
    from autotune.remote.address import is_remote
    from autotune.remote.board import Board, reach_machine
    from autotune.reports import comparison

    if (remote := is_remote(settings["device"])) and against:
        raise InputError("other engines cannot run on a remote device; leave out --against")
    peers = [] if remote else choose_peers(against)
    machine = reach_machine(settings["device"], threads, settings["placement"])
    plans = Store(cache_path(settings["cache"])).read().plans
    names = list(
        dict.fromkeys(name for text in models for name in ([text] if Path(text).exists() else text.split(",")))
    )
    for name in names:  # a bad name is reported before minutes go to the others
        if Model(read_model(name, input_shapes)).key(machine, settings["placement"]) not in plans:
            click.echo(f"Note: {name} is not tuned for this machine; `autotune tune` does that.", err=True)
    for note in machine.notes if isinstance(machine, Board) else ():
        options.note(note)
    if not peers and against is None and not remote:
        click.echo("Note: no other engine is installed; pip install onnxruntime openvino ncnn pnnx", err=True)
    results = []
    for name in names:
        click.echo(f"Timing {name}", err=True)
        loading = {**settings, "shipped": not no_shipped}
        if isinstance(machine, Board):
            results.append(time_remotely(name, input_shapes, machine, loading, rounds))
        else:
            results += compare(name, input_shapes, machine, loading, peers, rounds)

    described = comparison.described(machine, settings["placement"])
    if style == "json":
        options.print_json(
            {**described, "speed_ups": comparison.speed_ups(results), "results": list(map(asdict, results))}
        )
    elif style == "csv":
        click.echo(comparison.as_csv(results))
    else:
        heading, devices = comparison.heading(machine), "+".join(described["devices"])
        click.echo(comparison.as_text(results, heading, devices, "github" if style == "markdown" else "simple"))
    if failed := [result for result in results if result.engine == "autotune" and result.status != "ok"]:
        raise CheckError(f"{failed[0].model} did not run correctly in autotune ({failed[0].status})")
