"""`autotune scheduler`, `autotune worker`, and `autotune tune --scheduler`"""

import functools
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

import click

from autotune.cli import options
from autotune.errors import InputError
from autotune.fleet import require_dask

if TYPE_CHECKING:
    from autotune.tuning.report import Report

Tls = tuple[str | None, str | None, str | None]


def tls_files(command: Callable[..., Any]) -> Any:
    """Adds Dask's three options, which reach the command as `tls`."""

    @click.option("--tls-ca-file", metavar="FILE", help="The authority that signed the fleet's certificates.")
    @click.option("--tls-cert", metavar="FILE", help="This machine's certificate, in PEM.")
    @click.option("--tls-key", metavar="FILE", help="Its key, unless that file holds it.")
    @functools.wraps(command)
    def with_tls(tls_ca_file: str | None, tls_cert: str | None, tls_key: str | None, **given: Any) -> Any:
        return command(tls=(tls_ca_file, tls_cert, tls_key), **given)

    return with_tls


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="Any other than loopback needs TLS.")
@click.option("--port", default=8786, show_default=True, type=click.IntRange(0, 65535), help="0 takes a free one.")
@tls_files
def scheduler(host: str, port: int, tls: Tls) -> None:
    """Start the Dask scheduler that joins a fleet's workers and tunes, and print its address."""
    require_dask()
    import asyncio

    from autotune.fleet.endpoint import Certificates
    from autotune.fleet.scheduler import run_scheduler

    asyncio.run(run_scheduler(host, port, Certificates(*tls), click.echo))


@click.command()
@click.option("--scheduler", "address", required=True, metavar="ADDRESS", help="tcp://host:port, or tls://host:port.")
@options.any_device
@options.threads
@click.option(
    "--machine", metavar="NAME", help="Workers with one name take turns. Default: this computer, or the board."
)
@tls_files
def worker(address: str, device: str, threads: int | None, machine: str | None, tls: Tls) -> None:
    """Offer this machine, or a board or phone attached to it, to a fleet."""
    require_dask()
    import asyncio

    from autotune.fleet.endpoint import Certificates, Endpoint
    from autotune.fleet.order_runner import OrderRunner
    from autotune.fleet.worker import run_worker

    endpoint = Endpoint.parse(address, Certificates(*tls), "worker")
    order_runner = OrderRunner(device, threads, machine, options.note)
    if endpoint.caution:
        options.note(endpoint.caution)
    asyncio.run(run_worker(endpoint, order_runner, options.note))


def tune_on_fleet(subjects: Sequence[Any], address: str, tls: Tls, as_json: bool, **settings: Any) -> "Report":
    """Prints what was finished, even where something else was not."""
    require_dask()
    from autotune.cli.progress import Display
    from autotune.fleet.cluster import Cluster
    from autotune.fleet.coordinator import Coordinator
    from autotune.fleet.endpoint import Certificates, Endpoint
    from autotune.fleet.request import checked_request
    from autotune.reports.tuning import fleet_summary

    if settings.pop("storage"):
        raise InputError("a fleet's trials go to its cache alone; leave out --storage")
    endpoint = Endpoint.parse(address, Certificates(*tls), "client")
    request = checked_request(subjects, **settings)
    with closing(Cluster(endpoint)) as cluster, closing(Display()) as display:
        if endpoint.caution:
            display.note(endpoint.caution)
        outcome = Coordinator(request, cluster, display).run()
    if outcome.results:
        options.show(as_json, fleet_summary(outcome), **outcome.document())
    outcome.check()
    return outcome.total
