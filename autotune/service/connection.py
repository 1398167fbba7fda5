"""One HTTP connection, with limits on its headers' size and on the wait for them.

uvicorn has a setting for neither: its fast parser takes headers of any size, and its keep-alive timer starts only after
an answer and stops at the next byte. Hypercorn has both, at a quarter of the requests a second. Granian has both, but
never ends a silent TLS handshake, and takes no socket of ours.
"""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from autotune.service import limits

_TOO_LARGE = b"HTTP/1.1 431 Request Header Fields Too Large\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"


class LimitedConnection(HttpToolsProtocol):
    _room = limits.HEADER_BYTES
    """Bytes that may still come before the headers end or the body goes on, so it bounds trailers too."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._expect_headers()

    def connection_lost(self, exc: Exception | None) -> None:
        self._silence.cancel()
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

    def on_body(self, body: bytes) -> None:
        self._room = limits.HEADER_BYTES
        super().on_body(body)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self._is_idle() and not self.transport.is_closing():
            self._expect_headers()

    def _is_idle(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def _expect_headers(self) -> None:
        self._silence = self.loop.call_later(limits.SILENT_SECONDS, self.transport.close)
