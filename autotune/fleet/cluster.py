"""A tune's end of Dask: who is there, an order to one of them, and what comes back.

Each order is a task that only its worker may run, so Dask neither steals it nor runs it again.
"""

import asyncio
import operator
import pickle
import pkgutil
import queue
import time
import uuid
import warnings
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

from distributed import Client, Future, KilledWorker

from autotune.errors import InputError
from autotune.fleet import endpoint
from autotune.fleet.endpoint import Endpoint, silence_dask
from autotune.fleet.members import Member
from autotune.fleet.orders import Answer, Failed, Message, Order

TOPIC = "autotune"  # one for all tunes, since a scheduler keeps each topic's last events for ever
MEMBER_KEY = "autotune"
POLL_SECONDS = 1.0
SILENT_SECONDS = 30.0  # with no heartbeat, after which a worker or the scheduler counts as lost

# By name, so that the scheduler, which unpickles every task, does not need this package.
_TAKE_ORDER = (pkgutil.resolve_name, "autotune.fleet.worker:take_order")


class Cluster:
    """Workers go by their Dask addresses."""

    now = staticmethod(time.monotonic)

    def __init__(self, scheduler: Endpoint) -> None:
        self._scheduler = scheduler
        self._events: queue.SimpleQueue[tuple[str, bytes]] = queue.SimpleQueue()
        self._out: dict[str, tuple[str, Future]] = {}
        self._members: dict[str, Member] = {}
        self._heard: dict[str, tuple[float, float]] = {}
        """Each worker's last heartbeat by the scheduler's clock, and when that was news here."""
        self._next_poll = 0.0
        self.strangers = 0
        """Workers that are not `autotune worker`."""
        silence_dask()
        asyncio.run(scheduler.greet(endpoint.WAIT_SECONDS))
        try:
            self._client = Client(
                str(scheduler), security=scheduler.security, timeout=endpoint.WAIT_SECONDS, set_as_default=False
            )
        except OSError:
            raise self._gone() from None
        self._client.subscribe_topic(TOPIC, lambda event: self._events.put(tuple(event[1])))

    def __str__(self) -> str:
        return str(self._scheduler)

    def close(self) -> None:
        with suppress(OSError):
            self._client.close(timeout=2)

    def _gone(self) -> InputError:
        return InputError(f"lost the scheduler at {self}; once it is back, the same command resumes")

    def members(self) -> dict[str, Member]:
        if self.now() >= self._next_poll:
            workers = self._workers()
            self._next_poll = self.now() + POLL_SECONDS * (1 if self._members else 0.2)
            described = {address: worker for address, worker in workers.items() if MEMBER_KEY in worker}
            for address, worker in described.items():
                if self._heard.get(address, (None,))[0] != worker["last_seen"]:
                    self._heard[address] = worker["last_seen"], self.now()
            self.strangers = len(workers) - len(described)
            self._members = {
                address: self._members.get(address) or Member.from_json(worker[MEMBER_KEY])
                for address, worker in described.items()
                if self.now() - self._heard[address][1] < SILENT_SECONDS
            }
        return self._members

    def _workers(self) -> dict[str, dict[str, Any]]:
        client = self._client
        # Dask would connect again by itself, but to a scheduler that has forgotten the orders.
        if client.status != "running" or any(future.cancelled() for _, future in self._out.values()):
            raise self._gone()
        try:
            return client.sync(client.scheduler.identity, n_workers=-1, callback_timeout=SILENT_SECONDS)["workers"]
        except (OSError, RuntimeError, AttributeError):  # the last two from a client that has closed itself
            raise self._gone() from None

    def send(self, address: str, order: Order) -> None:
        ticket = f"autotune-{uuid.uuid4().hex}"
        # With no token of its own, Dask would hash the repr of a model's weights, which takes a minute for a gigabyte.
        parcel = SimpleNamespace(ticket=ticket, order=pickle.dumps(order), __dask_tokenize__=partial(str, ticket))
        graph = {ticket: (operator.call, _TAKE_ORDER, parcel)}
        if self._client.status != "running":
            raise self._gone()
        with warnings.catch_warnings(action="ignore"):  # of a large graph: Dask's remedy needs to reach the worker
            future = self._client.get(graph, ticket, workers=[address], allow_other_workers=False, sync=False)
        self._out[ticket] = address, future

    def recall(self, address: str) -> None:
        """Nothing more is heard of its order."""
        for ticket in [ticket for ticket, (where, _) in self._out.items() if where == address]:
            self._out.pop(ticket)[1].release()

    def receive(self, *, waits: bool = True) -> list[tuple[str, Message]]:
        """All that has come, after a short wait if nothing has."""
        found: list[tuple[str, Message]] = []
        with suppress(queue.Empty):
            event = self._events.get(waits, timeout=0.25)
            while True:
                if event[0] in self._out:
                    found.append((self._out[event[0]][0], pickle.loads(event[1])))
                    if isinstance(found[-1][1], Answer):
                        self.recall(found[-1][0])
                event = self._events.get_nowait()
        for address, future in list(self._out.values()):
            if future.status == "error" and not isinstance(error := future.exception(), KilledWorker):
                found.append((address, Failed(f"Dask could not run its order ({error!r})", device_down=True)))
                self.recall(address)
        return found
