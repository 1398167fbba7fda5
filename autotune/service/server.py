"""Starts the service: the checks before anything listens, the socket, and uvicorn."""

import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from autotune.cache.client import TOKEN_VARIABLE, is_loopback, read_token
from autotune.custom.loading import load_file
from autotune.errors import InputError
from autotune.families import all_families
from autotune.families.space_files import read_overrides

KEEP_ALIVE_SECONDS = 75  # longer than the usual proxy keeps an idle connection
SHUTDOWN_SECONDS = 10
SWITCH_SECONDS = 0.0005  # a query that wakes while a thread checks an upload waits this long, not Python's 5 ms


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    except (OSError, TypeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise InputError(f"cannot listen on {host} port {port} ({cause}); choose another --port or --host") from None
    return listener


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
    config = uvicorn.Config(
        make_app(Holdings(cache, shipped), token, overrides),
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        ws="none",
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        ssl_certfile=certificate,
        ssl_keyfile=key,
    )
    try:
        config.load()
    except OSError as error:
        raise InputError(f"cannot use {certificate} and its key ({error.strerror}); give them as PEM files") from None
    with _listen(host, port) as listener, suppress(KeyboardInterrupt):
        shown = f"[{host}]" if ":" in host else host or "0.0.0.0"
        on_ready(f"http{'s' * bool(certificate)}://{shown}:{listener.getsockname()[1]}", bool(token))
        sys.setswitchinterval(SWITCH_SECONDS)
        uvicorn.Server(config).run([listener])
