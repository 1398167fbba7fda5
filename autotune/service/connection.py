"""One HTTP connection, with limits on its headers' size, on the wait for them, and on what its client leaves unread.

uvicorn has a setting for none: its fast parser takes headers of any size, its keep-alive timer starts only after an
answer and stops at the next byte, and it queues any number of requests. Hypercorn has the first two, at a quarter of
the requests a second. So has Granian, but it never ends a silent TLS handshake, and takes no socket of ours.
"""

import asyncio
from collections import deque

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from autotune.service import limits

_TOO_LARGE = b"HTTP/1.1 431 Request Header Fields Too Large\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"


class LimitedConnection(HttpToolsProtocol):
    _room = limits.HEADER_BYTES
    """Bytes that may still come before the headers end or the body goes on, so it bounds trailers too."""
    _has_drained = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._expect_headers()
        self._watch_unsent(0)
        self._unanswered = deque[RequestResponseCycle]()

    def connection_lost(self, exc: Exception | None) -> None:
        self._silence.cancel()
        self._stall.cancel()
        for cycle in self._unanswered:  # uvicorn tells only the latest, and the one under way would fail to write
            cycle.disconnected = True
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        while data and not self.transport.is_closing():
            part, data = data[: self._room], data[self._room :]
            self._room -= len(part)
            super().data_received(part)
            if not self._room and not self.transport.is_closing():
                if self._is_idle():
                    self.transport.write(_TOO_LARGE)
                self.transport.close()

    def on_headers_complete(self) -> None:
        self._room = limits.HEADER_BYTES
        self._silence.cancel()
        super().on_headers_complete()
        self._unanswered.append(self.cycle)
        if len(self._unanswered) > 1 + limits.WAITING_REQUESTS:
            self.transport.abort()

    def on_body(self, body: bytes) -> None:
        self._room = limits.HEADER_BYTES
        super().on_body(body)

    def on_response_complete(self) -> None:
        self._unanswered.popleft()
        super().on_response_complete()
        if self._is_idle() and not self.transport.is_closing():
            self._expect_headers()

    def _watch_unsent(self, earlier: int) -> None:
        """`close` would wait for these bytes to be taken."""
        if 0 < (unsent := self.transport.get_write_buffer_size()) == earlier and not self._has_drained:
            self.transport.abort()
        else:
            self._stall, self._has_drained = (
                self.loop.call_later(limits.SILENT_SECONDS, self._watch_unsent, unsent),
                False,
            )

    def resume_writing(self) -> None:
        self._has_drained = True
        super().resume_writing()

    def _is_idle(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def _expect_headers(self) -> None:
        self._silence = self.loop.call_later(limits.SILENT_SECONDS, self.transport.close)
