"""`autotune worker`: a Dask worker with one device.

It needs no port that others can reach. Orders come, and answers go as events, over its own connection to the scheduler.
"""

import asyncio
import os
import pickle
import traceback
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace

import dask
from distributed import Worker, get_worker
from distributed.core import Status

from autotune.errors import InputError
from autotune.fleet import endpoint
from autotune.fleet.cluster import MEMBER_KEY, TOPIC
from autotune.fleet.endpoint import LOOPBACK, Endpoint, silence_dask
from autotune.fleet.order_runner import OrderRunner
from autotune.fleet.orders import Failed, Message
from autotune.fleet.scheduler import on_signals

REJOIN_SECONDS = 60.0
STOP_SECONDS = 3.0

# By default Dask samples its threads' stacks every 10 ms and its own loop every 20, on the cores that are being timed.
_QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.worker.http.routes": [],
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "5s",
}

_order_runner: OrderRunner


class _Unwanted(Exception):
    """The tune that gave the order has ended, or the worker is leaving."""


def take_order(parcel: SimpleNamespace) -> None:
    """The one task that Dask runs here."""
    worker, ticket = get_worker(), parcel.ticket

    def post(message: Message) -> None:
        task = worker.state.tasks.get(ticket)
        if worker.status != Status.running or not task or task.state == "cancelled":
            raise _Unwanted
        worker.log_event(TOPIC, [ticket, pickle.dumps(message)])

    with suppress(_Unwanted):
        try:
            post(_order_runner.fulfil(pickle.loads(parcel.order), post))
        except _Unwanted:
            raise
        except Exception as error:  # one order's bug should not take a device out of the fleet
            traceback.print_exc()
            post(Failed(f"{error!r}; the worker's log has the traceback"))


async def _join(scheduler: Endpoint, member_json: str, seconds: float) -> Worker:
    """A worker is known by its address, and one on another machine may have the same: the next try has a new port."""
    for _ in range(3):
        await scheduler.greet(seconds)
        worker = Worker(
            str(scheduler),
            host=LOOPBACK,
            protocol=scheduler.protocol,
            security=scheduler.security,
            dashboard_address=f"{LOOPBACK}:0",
            nthreads=1,
            memory_limit=0,
            death_timeout=endpoint.WAIT_SECONDS,
            startup_information={MEMBER_KEY: lambda _: member_json},
        )
        with suppress(OSError, RuntimeError):
            await worker
            worker.http_server.stop()  # Dask has no setting that leaves it out
            return worker
    raise InputError(f"the scheduler at {scheduler} does not accept this worker; give both the same version of Dask")


async def _serve(scheduler: Endpoint, order_runner: OrderRunner, note: Callable[[str], None]) -> None:
    seconds = endpoint.WAIT_SECONDS
    while True:
        worker = await _join(scheduler, order_runner.member.to_json(), seconds)
        devices = " and ".join(device.name for device in order_runner.member.machine.devices.values())
        note(f"{order_runner.member.name} offers {devices} to {scheduler}")
        try:
            while worker.status not in (Status.closed, Status.failed):
                await asyncio.sleep(1)
                await asyncio.to_thread(order_runner.rest)
        finally:
            await worker.close(timeout=STOP_SECONDS, executor_wait=False)
        note(f"the scheduler has gone; waiting {REJOIN_SECONDS:.0f} s for it")
        seconds = REJOIN_SECONDS


async def run_worker(scheduler: Endpoint, order_runner: OrderRunner, note: Callable[[str], None]) -> None:
    """Until a signal, or until the scheduler stays away."""
    global _order_runner
    _order_runner = order_runner
    silence_dask()
    dask.config.set(_QUIET)
    serving = asyncio.ensure_future(_serve(scheduler, order_runner, note))
    on_signals(serving.cancel)
    try:
        with suppress(asyncio.CancelledError):
            await serving
    finally:
        if not order_runner.rest(0, STOP_SECONDS):  # Python would wait for the order; its processes end with this one
            os._exit(0 if serving.cancelled() else 2)
