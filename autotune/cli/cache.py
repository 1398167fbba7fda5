"""`autotune cache`"""

from dataclasses import asdict

import click

from autotune.cli import options


@click.group()
def cache() -> None:
    """Look into a cache."""


@cache.command()
@options.cache
@click.option("--failures", is_flag=True, help="List the candidates that failed, instead of the winners.")
@options.as_json
def show(cache: str | None, failures: bool, as_json: bool) -> None:
    """List the tuned models, and each problem's winner on each device."""
    from autotune.cache import Store
    from autotune.errors import InputError
    from autotune.paths import cache_path
    from autotune.reports.cache import describe_cache, describe_failures

    store = Store(cache_path(cache))
    if cache and not store.path.exists():
        raise InputError(f"there is no cache at {store.path}; check the path, or make it with `autotune tune --cache`")
    contents = store.read()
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
    models = [{**key._asdict(), **asdict(job)} for key, job in contents.jobs.items()]
    links = {device: asdict(link) for device, link in contents.links.items()}
    document = {"cache": str(store.path), "devices": contents.devices, "links": links, "models": models}
    options.print_json(document | ({"failures": failed} if failures else {"records": records}))
