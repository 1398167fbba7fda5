"""`autotune explain`"""

import json
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from autotune.cli import options
from autotune.errors import InputError
from autotune.output_files import OutputFiles

if TYPE_CHECKING:
    from autotune.explanation.explanation import Explanation
    from autotune.reports.document import Document
    from autotune.runtime.run_options import RunOptions

TABLES = ("layers", "operators", "split", "findings", "candidates", "flips", "plans", "wide")


def _batches(context: click.Context, parameter: click.Parameter, text: str | None) -> list[int]:
    words = [] if text is None else text.split(",")
    if not all(word.strip().isdecimal() and int(word) > 0 for word in words):
        raise InputError(f"malformed batch sizes {text!r}; give whole numbers such as 4,16")
    return list(map(int, words))


@click.command()
@options.model()
@click.option("--html", metavar="FILE", help="Also write the report as one page that works offline.")
@click.option("--trace", metavar="FILE", help="Also write a run of each side as a trace that Perfetto opens.")
@click.option("--layer", metavar="NAME", help="Show this layer's candidates instead.")
@click.option("--source", is_flag=True, help="With --layer, also the source of its kernel.")
@click.option(
    "--compare",
    is_flag=False,
    flag_value="",
    metavar="[NAME,NAME]",
    help="Show the cache's devices, or these of them, side by side instead. None need be attached.",
)
@click.option("--batch", "batches", callback=_batches, metavar="N,...", help="Measure both sides at these batch sizes.")
@options.interval
@click.option("--input", "files", multiple=True, metavar="[NAME=]FILE", help="An input, as .npy or .npz.")
@options.input_shapes
@options.outputs
@options.any_device
@click.option("--placement", default="auto", metavar="auto|cpu|opencl|torch", help="The side to list the layers of.")
@options.loading
@options.style
@click.option("--table", type=click.Choice(TABLES), help="Print only this table, as CSV unless --format is given.")
@options.as_json
@click.pass_context
def explain(
    context: click.Context,
    html: str | None,
    trace: str | None,
    layer: str | None,
    source: bool,
    compare: str | None,
    batches: list[int],
    interval: str | None,
    files: Sequence[str],
    style: str,
    table: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Measure which side wins and why, where the time goes, and what would help. The cache is only read."""
    from autotune.runtime.run_options import RunOptions
    from autotune.tuning.sample_files import read_inputs

    if layer is not None and compare is not None:
        raise InputError("--layer and --compare are separate reports; give one of them")
    if source and layer is None:
        raise InputError("--source belongs to --layer; name a layer as `autotune inspect` lists it")
    if (layer is not None or compare is not None) and (trace or batches or interval):
        raise InputError("--trace, --batch and --interval measure the whole model; leave out --layer and --compare")
    targets = {"--html": html, "--trace": trace}
    for option, path in targets.items():
        if path is not None and (Path(path).is_dir() or not Path(path).parent.is_dir()):
            raise InputError(f"cannot write {path!r}; give {option} a file in a folder that exists")
    written, given = options.output_files(targets), read_inputs(files)
    settings["input_shapes"] = {name: array.shape for name, array in given.items()} | settings["input_shapes"]
    request = RunOptions(**settings)

    found = None
    if compare is not None:
        document, data = _side_by_side(request, compare)
    elif layer is not None:
        document, data = _candidates(request, layer, source)
    else:
        from autotune.reports import explanation

        found = _measure(request, given, interval, batches)
        document, data = explanation.as_document(found), explanation.as_json(found)
    is_default = context.get_parameter_source("style") is click.core.ParameterSource.DEFAULT
    text = _formatted(document, data, "json" if as_json else "csv" if table and is_default else style, table)
    if html:
        from autotune.reports.page import as_page

        _write(written, "--html", as_page(document, found))
    if trace and found:
        from autotune.reports.page import as_trace

        _write(written, "--trace", json.dumps(as_trace(found)))
    click.echo(text)


def _write(written: OutputFiles, option: str, text: str) -> None:
    with written.writing(option) as path:
        path.write_text(text, encoding="utf-8")
    options.note(f"wrote {path}")


def _measure(
    request: "RunOptions", given: dict[str | None, Any], interval: str | None, batches: list[int]
) -> "Explanation":
    from autotune.explanation.explanation import explain
    from autotune.explanation.subject import Subject
    from autotune.runtime.session import as_operand
    from autotune.tuning.measure.pacing import parse_interval

    seconds, subject = None if interval is None else parse_interval(interval), Subject(request)
    if batches and not subject.machine.beside:
        raise InputError("--batch compares the CPU with another side; add --device opencl")
    inputs = subject.model.graph.random_inputs()
    for name, array in ((name or next(iter(inputs)), array) for name, array in given.items()):
        shape = inputs[name].shape  # ncnn's inputs have no batch axis
        inputs[name] = as_operand(f"input {name!r}", array[None] if (1, *array.shape) == shape else array, shape)
    return explain(subject, inputs, seconds, batches)


def _candidates(request: "RunOptions", layer: str, source: bool) -> tuple["Document", Any]:
    from autotune.explanation.candidates import layer_details
    from autotune.explanation.subject import Subject
    from autotune.explanation.timer import PlanTimer
    from autotune.reports.explanation import layer_document

    with closing(PlanTimer(subject := Subject(request), 0)) as timer:
        name, details = subject.model.graph.name, layer_details(timer, layer, source)
    notices = [*timer.busy_notices(), *subject.notices]
    data = {"model": name, "notices": notices, "layers": list(map(asdict, details))}
    return layer_document(name, details, notices), data


def _side_by_side(request: "RunOptions", names: str) -> tuple["Document", Any]:
    from autotune.cache.merging import read_any
    from autotune.explanation.side_by_side import from_cache
    from autotune.explanation.subject import one_size
    from autotune.reports.explanation import devices_document

    contents, overlay = read_any(request.sources.cache), request.sources.overlay
    contents = contents.under(read_any(overlay)) if overlay else contents
    found = from_cache(one_size(request), contents, list(filter(None, names.split(","))))
    return devices_document(found), asdict(found)


def _formatted(document: "Document", data: Any, style: str, table: str | None) -> str:
    from autotune.reports.document import as_csv, as_markdown, as_text
    from autotune.reports.tables import printable

    if style == "json":
        return json.dumps(data, indent=2)
    if style != "csv":
        return (as_markdown if style == "markdown" else as_text)(document, table)
    for notice in document.notices:
        click.echo(f"Note: {printable(notice)}", err=True)
    return as_csv(document, table)
