"""`autotune serve`, and the commands of `autotune cache` that talk to a server."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import click

from autotune.cli import options
from autotune.errors import InputError, counted
from autotune.paths import absolute, cache_path


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="Beyond loopback it needs AUTOTUNE_TOKEN.")
@click.option("--port", default=8000, show_default=True, type=click.IntRange(0, 65535), help="0 takes a free one.")
@options.cache
@options.shipped
@click.option("--kernel", "kernels", multiple=True, metavar="FILE", help="Also accept results of this kernel of yours.")
@click.option("--spaces", metavar="FILE", help="Also accept uploads that were tuned with these search spaces.")
@click.option("--tls-cert", "certificate", metavar="FILE", help="Serve HTTPS with this certificate.")
@click.option("--tls-key", "key", metavar="FILE", help="Its key, if that is not in the same file.")
@options.as_json
def serve(host: str, port: int, cache: str | None, as_json: bool, **settings: Any) -> None:
    """Serve a cache's picks and bundles over HTTP, and collect results and misses.

    Writing needs the bearer token that is in AUTOTUNE_TOKEN.
    """
    from autotune.service import server

    path = cache_path(cache)

    def on_ready(url: str, writable: bool) -> None:
        if as_json:
            click.echo(json.dumps({"url": url, "cache": str(path), "writable": writable}))
        click.echo(f"Serving {path} at {url} (Ctrl-C stops it)", err=True)
        if not path.exists():
            options.note("the cache does not exist yet; the first upload makes it")
        if not writable:
            options.note("AUTOTUNE_TOKEN is not set, so uploads and reports of misses are refused")

    server.serve(path, host, port, on_ready=on_ready, **settings)


def _wanted(names: Sequence[str], held: Mapping[str, str]) -> list[str]:
    """The keys of those that the server holds. With no names, of any device that is attached."""
    from autotune.backends.machine import attached_devices, claimant, find_machine

    keys = []
    for name in names:
        named = [key for key, own in held.items() if name in (key, own)]
        if not named and name.lower() != "auto" and not claimant(name):
            known = ", ".join(f"{key} ({own})" for key, own in list(held.items())[:10]) or "none yet"
            raise InputError(f"unknown device {name!r}; give cpu, opencl, or one of the server's: {known}")
        keys += named or [device.key for device in find_machine(name, name_compiler=False).devices.values()]
    if not names:
        beside = attached_devices(held).values()
        keys = [find_machine("cpu", name_compiler=False).cpu.key, *(device.key for device in beside)]
    return sorted(held.keys() & keys)


@click.command()
@click.argument("url")
@click.option(
    "--device",
    "devices",
    multiple=True,
    metavar="DEVICE",
    help="One of this machine's, or a key or name on the server. Default: this machine's CPU and OpenCL devices.",
)
@click.option("--all-devices", is_flag=True, help="Every device that the server holds.")
@click.option("--output", metavar="FILE", help="Write a bundle, instead of merging into the cache.")
@options.cache
@options.as_json
def pull(
    url: str, devices: Sequence[str], all_devices: bool, output: str | None, cache: str | None, as_json: bool
) -> None:
    """Bring a server's decisions into the cache. Nothing is fetched if they are unchanged, and code never is."""
    from autotune.cache import pulling
    from autotune.cache.client import Client

    client, path = Client(url), absolute(output) if output else cache_path(cache)
    held = client.devices()
    keys = sorted(held) if all_devices else _wanted(devices, held)
    changed = pulling.pull(client, path, keys, as_bundle=bool(output)).changed if keys else 0
    names = " and ".join(held[key] for key in keys) if len(keys) < 3 else counted(len(keys), "device")
    message = f"{path} has the server's decisions for {names}; {changed:,} of its entries are new or changed."
    if not keys:
        message = f"{client.url} has nothing for this machine{'; --all-devices pulls the others' * bool(held)}."
    options.show(as_json, message, cache=str(path), devices=keys, changed=changed)


@click.command()
@click.argument("url")
@click.option("--misses", metavar="FILE", help="Report this log of misses, instead of uploading the cache.")
@click.option("--device", default="auto", metavar="DEVICE", help="The device of this machine that logged them.")
@options.threads
@options.cache
@options.as_json
def push(url: str, misses: str | None, device: str, threads: int | None, cache: str | None, as_json: bool) -> None:
    """Upload the cache's decisions, never its code, to a server. It needs the server's AUTOTUNE_TOKEN."""
    from autotune.cache.client import Client
    from autotune.cache.merging import read_any
    from autotune.custom.registry import without_added
    from autotune.runtime.sources import Sources

    client = Client(url)
    if misses is not None:
        queued = _report(url, misses, device, threads)
        options.show(as_json, f"{client.url} has queued {queued:,} of the misses.", queued=queued)
        return
    if (device, threads) != ("auto", None):
        raise InputError("--device and --threads belong to --misses; a push uploads every device of the cache")
    contents = read_any(cache_path(cache))
    Sources.of(cache).recall_kernels()
    contents, own = without_added(contents)
    if own:
        options.note(f"a server knows only the built-in kernels, so the results of {', '.join(sorted(own))} stay here")
    changed = client.push(contents)
    message = f"Pushed {contents.summary} to {client.url}; {changed:,} of its entries are new or changed."
    options.show(as_json, message, problems=len(contents.records), changed=changed)


def _report(url: str, log: str, device: str, threads: int | None) -> int:
    from autotune.backends.machine import find_machine
    from autotune.cache.client import Client
    from autotune.cache.misses import count_misses
    from autotune.runtime.syncing import report
    from autotune.selection.similarity import parsed

    counts, machine, client = count_misses(absolute(log)), find_machine(device, threads).core_sets()[0], Client(url)
    missed = [{"problem": text, "calls": calls} for text, calls in counts.most_common() if parsed(text)]
    if counts and not missed:
        raise InputError(f"{log} lists no problem, such as `matmul 67x512x8691`; name the file that a picker logged to")
    client.check_access()
    return report(client, list(machine.devices.values()), missed)
