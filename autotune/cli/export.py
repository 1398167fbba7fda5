"""`autotune export`"""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import click

from autotune.cli import options
from autotune.errors import InputError
from autotune.paths import absolute


@click.command()
@options.model()
@click.option("--output", required=True, metavar="DIR", help="The folder to write. Other files in it are kept.")
@click.option("--name", default="model", show_default=True, help="The library's name, and its functions' prefix.")
@options.input_shapes
@options.outputs
@click.option(
    "--device", "devices", multiple=True, metavar="KEY|NAME", help="Only this device of the cache. Repeat it for more."
)
@click.option("--like", multiple=True, metavar="GPU", help=f"{options.LIKE_HELP} Repeat it for more.")
@options.placement
@options.precision
@click.option("--target", metavar="TRIPLE", help="Also compile it for another system, such as aarch64-linux-gnu.")
@click.option("--binaries/--no-binaries", default=True, help="Whether to carry compiled OpenCL programs.")
@options.packed_weights
@options.cache
@options.overlay
@options.shipped
@options.as_json
def export(
    model: str,
    output: str,
    input_shapes: dict[str | None, str],
    outputs: Sequence[str],
    cache: str | None,
    overlay: str | None,
    shipped: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Write a model as a C library, with the plans that the cache has for it."""
    from autotune.export.library import check_request, write_library
    from autotune.planning.coverage import SEARCHED, TIMED_DEFAULT, UNMEASURED
    from autotune.reports.coverage import HEADINGS, in_cell
    from autotune.reports.tables import table
    from autotune.runtime.sources import Sources
    from autotune.selection.lookup import Knowledge

    if not output:
        raise InputError("--output is empty; name a folder")
    folder, sources = absolute(output), Sources.of(cache, overlay)
    check_request(folder, settings["name"], settings["target"])
    if cache and not sources.cache.exists():
        options.note(f"there is no cache at {sources.cache}")
    knowledge = Knowledge(sources.read(), shipped)
    (sized,) = options.read_tuned([model], input_shapes, outputs, knowledge.contents)
    sized, cache_file = sized.with_tuned(knowledge.contents), sources.overlay or sources.cache
    library = write_library(folder, sized.models[0], cache_file, knowledge, sized=sized, **settings)
    options.note(*library.notes)
    if as_json:
        options.print_json({"output": str(folder), "name": settings["name"], **asdict(library)})
        return
    fields = ("name", "instruction_set", "cores", "layers", "opencl_layers")
    states = (SEARCHED, TIMED_DEFAULT, UNMEASURED)
    rows = [[*map(plan.get, fields), *(in_cell(plan["coverage"], state) for state in states)] for plan in library.plans]
    headers = ["Plan", "Instructions", "Threads", "Layers", "On OpenCL", *map(HEADINGS.__getitem__, states)]
    click.echo(table(headers, rows, right=range(3, 8)) + "\nIn brackets, their share of the time.")
    target = settings["target"]
    next_step = f"The library and the example are in {folder / target}" if target else "Its README says how to build it"
    click.echo(f"\nWrote {folder}, with {library.weights_bytes / 1e6:.1f} MB of weights. {next_step}.")
