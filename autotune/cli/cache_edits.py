"""The commands of `autotune cache` that write a file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from autotune.cli import options
from autotune.errors import InputError, counted, unknown_name
from autotune.paths import absolute, cache_path

TEXT_SUFFIXES = (".tsv", ".txt")
no_binaries = click.option("--no-binaries", is_flag=True, help="Leave compiled code out.")


@click.command()
@click.option("--output", required=True, metavar="FILE", help="A bundle; or the text form, for .tsv, .txt or -.")
@options.models(required=False, help="Only what this model needs. Repeat it for several.")
@options.weights
@options.input_shapes
@options.outputs
@no_binaries
@click.option("--with-weights", is_flag=True, help="Add the model, so that `autotune.load` needs no other file.")
@options.packed_weights
@click.option("--text", is_flag=True, help="Write the text form, whatever the file's suffix.")
@options.cache
@options.as_json
def export(
    output: str,
    models: Sequence[str],
    input_shapes: dict[str | None, str],
    outputs: Sequence[str],
    no_binaries: bool,
    with_weights: bool,
    packed_weights: bool,
    text: bool,
    cache: str | None,
    as_json: bool,
) -> None:
    """Write the one file that an application ships with, or sorted text for review in git."""
    from autotune.bundles.making import write_bundle
    from autotune.cache import Contents, Store
    from autotune.cache.text import to_text
    from autotune.drafts import replacing
    from autotune.planning.stored import only_for

    source, path = cache_path(cache), absolute(output)
    text = text or output == "-" or path.suffix.lower() in TEXT_SUFFIXES
    if with_weights and (text or len(set(models)) != 1):
        raise InputError(
            "--with-weights makes a bundle of one model; give --model once, and an --output such as app.atc"
        )
    if packed_weights and not with_weights:
        raise InputError("--packed-weights says how to store the weights; give --with-weights too")
    if outputs and not models:
        raise InputError("--outputs cuts a model; give --model too")
    if output != "-":
        _check_replaceable(path)
    written = options.output_files({"--output": None if output == "-" else path})
    contents = Store(source).read_whole() if cache or not models or source.exists() else Contents()
    read = [sized.with_tuned(contents) for sized in options.read_tuned(models, input_shapes, outputs, contents)]
    contents = only_for(contents, [model for sized in read for model in sized.models]) if read else contents
    written.check()
    held = {"output": str(path), "devices": len(contents.devices), "problems": len(contents.records)}
    if output == "-":
        click.echo(to_text(contents), nl=False)
    elif text:
        with replacing(path) as draft:
            draft.write_text(to_text(contents), encoding="utf-8", newline="\n")
        options.show(as_json, f"Wrote {path}: {contents.summary}.", **held)
    else:
        made = write_bundle(
            path, source, contents, read, binaries=not no_binaries, weights=with_weights, packed_weights=packed_weights
        )
        options.note(*made.notes)
        size = path.stat().st_size
        parts = [contents.summary, counted(made.plans, "plan"), counted(made.kernels, "kernel")]
        message = f"Wrote {path} ({size / 1e6:.1f} MB): {', '.join(parts)}{', weights' * with_weights}."
        options.show(as_json, message, **held, **vars(made), bytes=size)


def _check_replaceable(path: Path) -> None:
    """An earlier export may be replaced. A cache holds hours of tuning, and any other file is not ours."""
    from autotune.cache import database
    from autotune.cache.text import HEADER

    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file, such as {path / 'app.atc'}")
    if not path.exists() or database.is_bundle(path):
        return
    with path.open("rb") as file:
        start = file.read(256) if path.is_file() else b"?"
    if start and HEADER.encode() not in start:
        kind = "a cache or another database" if start.startswith(b"SQLite") else "not an earlier export"
        raise InputError(f"{path} is {kind}, and would be lost; name another --output, or remove it first")


def _merge(files: Sequence[str], target: Path, no_binaries: bool, as_json: bool) -> None:
    from autotune.cache.merging import merge_into

    merged, changed = merge_into(target, list(map(absolute, files)), binaries=not no_binaries)
    message = f"{target} holds {merged.summary}; {changed:,} of its entries are new or changed."
    options.show(as_json, message, cache=str(target), problems=len(merged.records), changed=changed)


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option("--output", metavar="FILE", help="The cache to merge them into, made if it is missing. Default: --cache.")
@no_binaries
@options.cache
@options.as_json
def merge(files: Sequence[str], output: str | None, no_binaries: bool, cache: str | None, as_json: bool) -> None:
    """Bring caches, bundles or text forms together. The order does not matter, and a second time changes nothing."""
    _merge(files, cache_path(output or cache), no_binaries, as_json)


@click.command("import")
@click.argument("files", nargs=-1, required=True)
@no_binaries
@options.cache
@options.as_json
def import_(files: Sequence[str], no_binaries: bool, cache: str | None, as_json: bool) -> None:
    """Add a text form or a bundle to the cache."""
    _merge(files, cache_path(cache), no_binaries, as_json)


@click.command()
@options.model(required=False)
@click.option("--layer", metavar="NAME", help="Only this layer of the model, and those equal to it.")
@click.option("--op", metavar="OPERATOR", help="One operator instead of a model.")
@click.option("--shape", metavar="TEXT", help="Its shape, as for `tune`.")
@click.option("--backend", metavar="cpu|opencl|torch", help="Default: the one that it runs on now.")
@click.option("--family", metavar="NAME", help="Default: the winner's.")
@click.option("--config", metavar="TEXT", help="Parameters to change, such as 'mr=4 threads=1'.")
@click.option("--remove", is_flag=True, help="Take the pins off.")
@options.input_shapes
@options.device
@options.precision
@options.threads
@options.cache
@options.as_json
def pin(
    backend: str | None, family: str | None, config: str | None, remove: bool, as_json: bool, **settings: Any
) -> None:
    """Fix how a layer runs on this machine. Tuning, merging and pruning then leave it alone."""

    from autotune.cache import Store
    from autotune.cache.codecs import config_text, parse_config
    from autotune.planning.planner import tuned_cores
    from autotune.runtime.sources import Sources
    from autotune.selection.lookup import Knowledge
    from autotune.selection.pins import chosen_pick, set_pin
    from autotune.selection.plan_keys import machine_for

    words = (config or "").replace(",", " ").split()
    if len(changes := parse_config(" ".join(words))) != len(words):
        raise InputError(f"malformed configuration {config!r}; write it as 'mr=4 threads=1'")
    store = Store(cache_path(settings["cache"]))
    knowledge = Knowledge(Sources(store.path).read())
    side = backend if backend and backend != "cpu" else "auto"
    machine = tuned_cores(machine_for(settings["device"], settings["threads"], side, knowledge.contents), knowledge)
    machine = machine.in_precision(settings["precision"])
    picks = _running(machine, knowledge, settings)
    if backend or family or changes:
        for problem, now in picks.items():
            picks[problem] = chosen_pick(problem, machine.devices[backend or now.backend], knowledge, family, changes)
    with store.editing() as (contents, _):
        for device in machine.devices.values():
            contents.devices.setdefault(device.key, device.description)
        changed = sum(set_pin(contents, machine, problem, None if remove else pick) for problem, pick in picks.items())
    lines = [
        f"{problem}: {pick.family.key} {config_text(pick.config)}" for problem, pick in picks.items() if not remove
    ]
    summary = f"{'Removed' if remove else 'Set'} {counted(changed, 'pin')} in {store.path}."
    options.show(as_json, "\n".join([*lines, summary]), cache=str(store.path), changed=changed, pins=lines)


def _running(machine: Any, knowledge: Any, settings: dict[str, Any]) -> dict[Any, Any]:
    """The problems that the options name, each with the pick that it has now."""
    from autotune.ops import make_problem
    from autotune.planning.planner import decide
    from autotune.runtime.picker import best_known, tuned_form

    if (settings["model"] is None) == (settings["op"] is None or settings["shape"] is None):
        raise InputError("give either --model, perhaps with --layer, or --op with --shape")
    if settings["model"] is None:
        problem = make_problem(settings["op"], settings["shape"])
        return {tuned_form(problem): best_known(problem, machine, knowledge).pick}
    (sized,) = options.read_tuned([settings["model"]], settings["input_shapes"], (), knowledge.contents)
    planned = decide(sized.models[0], machine, "auto", knowledge)
    pairs = zip(planned.network.layers, planned.decisions.picks, strict=True)
    layers = [(layer, pick) for layer, pick in pairs if not layer.problem.falls_back]
    if settings["layer"] not in (None, *(names := {layer.name for layer, _ in layers})):
        raise unknown_name("layer", settings["layer"], names)
    return {layer.problem: pick for layer, pick in layers if settings["layer"] in (None, layer.name)}


@click.command()
@options.models(required=False, help="Keep only what this model needs. Repeat it for several.")
@options.input_shapes
@click.option("--drop-device", "devices", multiple=True, metavar="KEY", help="A device, by its key in `cache show`.")
@click.option("--dry-run", is_flag=True, help="Only count what would go.")
@options.cache
@options.as_json
def prune(
    models: Sequence[str],
    input_shapes: dict[str | None, str],
    devices: Sequence[str],
    dry_run: bool,
    cache: str | None,
    as_json: bool,
) -> None:
    """Drop stale entries, and code that no plan needs. Pins stay."""
    from autotune.bundles.pruning import prune
    from autotune.cache import Store

    store = Store(cache_path(cache))
    read = options.read_tuned(models, input_shapes, (), store.read_whole())  # a missing file is named, not made
    gone = prune(store, [model for sized in read for model in sized.models], devices, dry_run)
    counts = ", ".join(f"{count:,} of its {table}" for table, count in sorted(gone.items())) or "nothing"
    options.show(
        as_json, f"{store.path} {'would lose' if dry_run else 'lost'} {counts}.", cache=str(store.path), removed=gone
    )
