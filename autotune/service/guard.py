"""What a request must pass before it is parsed: the token, and the limits on its body's size and time."""

import asyncio
import hmac
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from autotune.cache.client import TOKEN_VARIABLE
from autotune.service import limits

DRAIN_SECONDS = 5.0
_JSON = (b"content-type", b"application/json")

Route = tuple[str, str]
"""A method and a path."""


class Gate(NamedTuple):
    most_bytes: int
    writes: bool = True
    shortcut: Callable[[bytes], bytes] | None = None
    """Answers a good body at once, where FastAPI's routing would take longer than the answer."""


_ANY_OTHER = Gate(limits.QUERY_BYTES, writes=False)


class _RefusalError(Exception):
    """With a status and a message."""


class Guard:
    def __init__(self, app: ASGIApp, token: str, gates: Mapping[Route, Gate]) -> None:
        self._app, self._token, self._gates = app, token.encode(), gates

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        gate = self._gates.get((scope["method"], scope["path"]), _ANY_OTHER)
        headers = dict(scope["headers"])
        try:
            if gate.writes:
                self._check_token(headers.get(b"authorization", b""))
            message = await _whole_body(receive, int(headers.get(b"content-length", 0)), gate.most_bytes)
        except _RefusalError as refusal:
            return await _refuse(receive, send, *refusal.args)
        if message["type"] != "http.request":  # the client has gone
            return None
        if gate.shortcut:
            try:
                body = gate.shortcut(message["body"])
            except (ValueError, OverflowError):  # the route gives the reason
                pass
            else:
                await send(_start(200, body))
                return await send({"type": "http.response.body", "body": body})
        waiting = [message]

        async def replay() -> Message:
            return waiting.pop() if waiting else await receive()

        # Every body is JSON, whatever `curl -d` calls it. A web page cannot forge a write, since it has no token.
        scope["headers"] = [*(header for header in scope["headers"] if header[0] != _JSON[0]), _JSON]
        return await self._app(scope, replay, send)

    def _check_token(self, header: bytes) -> None:
        scheme, _, given = header.partition(b" ")
        if not self._token:
            raise _RefusalError(
                403, f"this server has no token, so it is read-only; start it with {TOKEN_VARIABLE} set"
            )
        if scheme.lower() != b"bearer" or not hmac.compare_digest(given.strip(), self._token):
            cause = "the token is wrong" if given else "writing needs a bearer token"
            raise _RefusalError(401, f"{cause}; set {TOKEN_VARIABLE} to the server's")


async def _whole_body(receive: Receive, declared: int, most: int) -> Message:
    parts, size = [], 0
    try:
        async with asyncio.timeout(limits.BODY_SECONDS):
            while max(declared, size) <= most:
                message = await receive()
                parts.append(message.get("body", b""))
                size += len(parts[-1])
                if size <= most and not message.get("more_body"):
                    return {**message, "body": b"".join(parts)}
    except TimeoutError:
        raise _RefusalError(408, f"the body did not arrive in {limits.BODY_SECONDS:g} s; send it again") from None
    raise _RefusalError(413, f"the body is past this route's limit of {limits.in_units(most)}; send less at once")


def _start(status: int, body: bytes, *headers: tuple[bytes, bytes]) -> Message:
    length = (b"content-length", b"%d" % len(body))
    return {"type": "http.response.start", "status": status, "headers": [_JSON, length, *headers]}


async def _refuse(receive: Receive, send: Send, status: int, detail: str) -> None:
    """The answer goes out at once. What the client is still sending is then dropped for a while, since closing the
    connection on it would give it a broken pipe in place of the answer."""
    body = json.dumps({"detail": detail}).encode()
    await send(_start(status, body, (b"connection", b"close"), *[(b"www-authenticate", b"Bearer")] * (status == 401)))
    await send({"type": "http.response.body", "body": body, "more_body": True})
    with suppress(TimeoutError):
        async with asyncio.timeout(DRAIN_SECONDS):
            while (await receive()).get("more_body"):
                pass
    await send({"type": "http.response.body"})
