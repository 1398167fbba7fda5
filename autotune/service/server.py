"""Starts the service: the checks before anything listens, the socket, and uvicorn."""

import math
import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from autotune.cache.client import TOKEN_VARIABLE, is_loopback, read_token
from autotune.custom.loading import load_file
from autotune.errors import InputError
from autotune.families import all_families
from autotune.families.space_files import read_overrides
from autotune.service import limits

if TYPE_CHECKING:
    from starlette.types import ASGIApp
    from uvicorn import Config

BACKLOG = 2048
SHUTDOWN_SECONDS = 10
SWITCH_SECONDS = 0.0005  # a query that wakes while a thread checks an upload waits this long, not Python's 5 ms


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Connections inherit this, and the kernel then drops a client that has stopped taking its answer.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(1e3 * limits.SILENT_SECONDS))
    except (OSError, TypeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise InputError(f"cannot listen on {host} port {port} ({cause}); choose another --port or --host") from None
    return listener


def server_config(app: "ASGIApp", certificate: str | None = None, key: str | None = None) -> "Config":
    from uvicorn import Config

    from autotune.service.connection import LimitedConnection

    config = Config(
        app,
        http=LimitedConnection,
        ws="none",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=BACKLOG,
        timeout_keep_alive=math.ceil(limits.SILENT_SECONDS),
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        ssl_certfile=certificate,
        ssl_keyfile=key,
    )
    try:
        config.load()
    except OSError as error:
        raise InputError(f"cannot use {certificate} and its key ({error.strerror}); give them as PEM files") from None
    return config


def serve(
    cache: Path,
    host: str,
    port: int,
    *,
    shipped: bool,
    kernels: Sequence[str],
    spaces: str | None,
    certificate: str | None,
    key: str | None,
    on_ready: Callable[[str, bool], None],
) -> None:
    """Until it is interrupted. `on_ready` hears the URL, and whether it writes."""
    token = read_token()
    if not token and not is_loopback(host):
        raise InputError(f"--host {host!r} is beyond loopback, which needs a token; set {TOKEN_VARIABLE} to a secret")
    if key and not certificate:
        raise InputError("--tls-key needs its certificate; give --tls-cert too")
    try:
        import httptools  # noqa: F401  (uvicorn can be installed without it)
        import uvicorn

        from autotune.service.app import make_app
    except ModuleNotFoundError:
        raise InputError("serving needs the serve extra; run pip install '.[serve]' in a checkout") from None
    from autotune.service.holdings import Holdings

    for file in kernels:
        load_file(file)
    overrides = (
        read_overrides(spaces, {name: family.space for name, family in all_families().items()}) if spaces else {}
    )
    config = server_config(make_app(Holdings(cache, shipped), token, overrides), certificate, key)
    with listen(host, port) as listener, suppress(KeyboardInterrupt):
        shown = f"[{host}]" if ":" in host else host or "0.0.0.0"
        on_ready(f"http{'s' * bool(certificate)}://{shown}:{listener.getsockname()[1]}", bool(token))
        sys.setswitchinterval(SWITCH_SECONDS)
        uvicorn.Server(config).run([listener])
