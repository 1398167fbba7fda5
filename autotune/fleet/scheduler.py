"""`autotune scheduler`: Dask's own, on loopback or behind TLS, with no web pages."""

import asyncio
import signal
from collections.abc import Callable

import dask
from distributed import Scheduler

from autotune.cache.client import is_loopback
from autotune.errors import InputError
from autotune.fleet.endpoint import LOOPBACK, TLS_OPTIONS, Certificates, silence_dask


def on_signals(handler: Callable[[], object]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, handler)


def check_exposure(host: str, encrypted: bool) -> None:
    if not encrypted and not is_loopback(host):
        risk = f"whoever reaches a scheduler on {host!r} can run code on every worker"
        raise InputError(f"{risk}; give {TLS_OPTIONS}, or keep it on loopback and reach it through ssh")


async def run_scheduler(host: str, port: int, certificates: Certificates, started: Callable[[str], None]) -> None:
    """Until a signal."""
    host, security = host.strip("[]"), certificates.security("scheduler")
    check_exposure(host, bool(security))
    silence_dask()
    dask.config.set({"distributed.scheduler.http.routes": [], "distributed.worker.profile.enabled": False})
    try:
        scheduler = Scheduler(
            host=f"[{host}]" if ":" in host else host,
            port=port,
            protocol="tls" if security else "tcp",
            security=security,
            dashboard=False,
            dashboard_address=f"{LOOPBACK}:0",
        )
        scheduler.http_server.stop()  # Dask has no setting that leaves it out
        await scheduler
    except (OSError, RuntimeError, ValueError) as error:
        cause = getattr(error.__cause__ or error, "strerror", None) or error.__cause__ or error
        raise InputError(f"cannot listen on {host}, port {port} ({cause}); choose another --host or --port") from None
    on_signals(lambda: asyncio.ensure_future(scheduler.close()))
    started(scheduler.address)
    await scheduler.finished()
