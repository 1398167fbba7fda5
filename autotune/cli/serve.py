"""`autotune serve`"""

import json
from typing import Any

import click

from autotune.cli import options
from autotune.paths import cache_path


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
