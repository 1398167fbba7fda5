"""`autotune cache`, and those of its commands that only read."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import click

from autotune.cli import cache_edits, options, service
from autotune.errors import CheckError, InputError, counted
from autotune.paths import absolute, cache_path


@click.group()
def cache() -> None:
    """Look into a cache, look after it, and make a bundle of it."""


for command in (cache_edits.export, cache_edits.import_, cache_edits.merge, cache_edits.pin, cache_edits.prune):
    cache.add_command(command)
cache.add_command(service.pull)
cache.add_command(service.push)


@cache.command()
@options.cache
@click.option("--failures", is_flag=True, help="List the candidates that failed, instead of the winners.")
@options.as_json
def show(cache: str | None, failures: bool, as_json: bool) -> None:
    """List the tuned models, and each problem's winner on each device."""
    from autotune.cache import Contents, Store
    from autotune.reports.cache import describe_cache, describe_failures

    store = Store(cache_path(cache))
    contents = store.read_whole() if cache or store.path.exists() else Contents()
    places = sorted({key[:2] for key in contents.records}) if failures else []
    failed = [
        {"device": device, "cores": cores, "problem": problem, **asdict(trial)}
        for device, cores in places
        for problem, trials in store.trials(device, cores).items()
        for trial in trials
        if trial.failure
    ]
    if not as_json:
        click.echo(describe_failures(failed) if failures else describe_cache(store.path, contents))
        return
    records = [
        {**key._asdict(), "backend": key.device.partition("-")[0], "rank": rank, **asdict(record)}
        for key, ranked in contents.records.items()
        for rank, record in enumerate(ranked)
    ]
    models = [{**key._asdict(), "precision": key.precision, **asdict(job)} for key, job in contents.jobs.items()]
    links = {device: asdict(link) for device, link in contents.links.items()}
    pins = [{**key._asdict(), **asdict(pin)} for key, pin in contents.pins.items() if pin.family]
    held = {"devices": dict(contents.devices), "links": links, "models": models, "pins": pins}
    listed = {"failures": failed} if failures else {"records": records}
    options.print_json({"cache": str(store.path), **held, **listed})


@cache.command()
@options.models()
@options.input_shapes
@options.outputs
@options.device
@options.placement
@options.precision
@options.threads
@click.option("--all-devices", is_flag=True, help="Check every device that the cache was tuned on, attached or not.")
@click.option("--strict", is_flag=True, help="Also fail if a layer was never searched, or runs in another framework.")
@options.cache
@options.overlay
@options.as_json
def check(
    models: Sequence[str],
    input_shapes: dict[str | None, str],
    all_devices: bool,
    strict: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Exit with 1 unless every layer has a measured, current winner, and every checksum matches. For CI."""
    from autotune.bundles.checking import check_intact, check_model, tuned_machines
    from autotune.reports.cache import describe_checked, describe_shortfall
    from autotune.runtime.sources import Sources
    from autotune.selection.lookup import Knowledge
    from autotune.selection.plan_keys import machine_for

    sources = Sources.of(settings["cache"], settings["overlay"])
    if settings["cache"] and not sources.cache.exists():
        raise InputError(f"there is no cache at {sources.cache}; check the path, or make it with `autotune tune`")
    contents, side = sources.read(), settings["placement"]
    check_intact(sources)
    here = machine_for(settings["device"], settings["threads"], side, contents, sources.brings_code)
    here = here.in_precision(settings["precision"])
    knowledge = Knowledge(contents)
    results = [
        check_model(model, machine, placement, knowledge, sources)
        for sized in options.read_tuned(models, input_shapes, settings["outputs"], contents)
        for model in sized.models
        for machine, placement in (tuned_machines(contents, model) if all_devices else []) or [(here, side)]
    ]
    text = "\n\n".join(map(describe_checked, results))
    options.show(as_json, text, cache=str(sources.cache), results=list(map(asdict, results)))
    if count := sum(len(result.gaps) for result in results):
        elsewhere = not all_devices and contents.devices and here.cpu.key not in contents.devices
        remedy = "check its own devices with --all-devices" if elsewhere else "`autotune tune` fills them"
        raise CheckError(f"the cache has {counted(count, 'gap')}; {remedy}")
    if strict and (cause := describe_shortfall(results)):
        raise CheckError(cause)


@cache.command()
@click.argument("old")
@click.argument("new", required=False)
@options.cache
@options.as_json
def diff(old: str, new: str | None, cache: str | None, as_json: bool) -> None:
    """List the winners, pins and plans that differ between two files of any form. NEW defaults to --cache."""
    from autotune.cache.merging import read_any
    from autotune.reports.cache import describe_changes, differences

    changes = differences(read_any(absolute(old)), read_any(cache_path(new or cache)))
    options.show(as_json, describe_changes(changes), changes=list(map(asdict, changes)))
