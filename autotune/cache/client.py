"""A client of `autotune serve`, on the standard library. Every failure is one line, and every wait has an end."""

import ipaddress
import json
import os
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from autotune.cache import database
from autotune.cache.codecs import json_line
from autotune.cache.contents import Contents
from autotune.cache.exchange import to_documents
from autotune.cache.migration import VERSION
from autotune.cache.store import Store
from autotune.errors import InputError

TOKEN_VARIABLE = "AUTOTUNE_TOKEN"
SILENT_SECONDS = 15.0
TRANSFER_SECONDS = 300.0
LARGEST_JSON, LARGEST_BUNDLE = 128 << 20, 1 << 30


class ServerError(InputError):
    """A server cannot be reached, or has refused."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


def is_loopback(host: str) -> bool:
    """By its text alone: what another name resolves to can change."""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


def read_token() -> str:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not all("!" <= character <= "~" for character in token):
        raise InputError(f"{TOKEN_VARIABLE} cannot go in an HTTP header; use printable ASCII with no spaces")
    return token


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """The token goes only where the user has sent it."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


class Client:
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url := str(url).strip().rstrip("/"))
            plain = all("!" <= character <= "~" for character in url) and not set(url) & set("?#@")
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or not plain:
                raise ValueError(url)
        except ValueError:
            shown = url.rpartition("@")[2]
            raise InputError(f"{shown!r} is not a server's URL; write one such as http://127.0.0.1:8000") from None
        self.url = url
        proxies = urllib.request.ProxyHandler({} if is_loopback(parts.hostname) else None)
        self._opener = urllib.request.build_opener(proxies, _NoRedirects)

    def devices(self) -> dict[str, str]:
        """Their names, by key."""
        with self._understanding():
            return {str(device["key"]): str(device["name"]) for device in self._json("/v1/devices")["devices"]}

    def bundle(self, devices: Sequence[str], tag: str) -> tuple[Contents, str] | None:
        """The decisions and their tag, or None if `tag` is current. Code that came with them is never read."""
        path = f"/v1/devices/{quote('+'.join(devices), safe='+')}/bundle?format={VERSION}"
        with tempfile.TemporaryDirectory() as folder, self._open(path, headers={"If-None-Match": tag}) as response:
            if response.status == 304:
                return None
            with (file := Path(folder, "bundle.atc")).open("wb") as output:
                output.writelines(self._chunks(response, LARGEST_BUNDLE))
            with suppress(InputError):
                if database.is_bundle(file):
                    return Store(file).read_whole(), response.headers.get("ETag", "")
        raise ServerError(f"{self.url} sent a bundle that is damaged or from a newer autotune; try again, or upgrade")

    def check_access(self) -> None:
        """Raises unless the server would take an upload."""
        self._upload({}, dry_run=True)

    def push(self, contents: Contents) -> int:
        """Returns how many entries are new or changed. If the server refuses any, it gets none."""
        self.check_access()
        for number, document in enumerate(to_documents(contents)):
            if number:  # the first is checked when it is sent, before the others
                self._upload(document, dry_run=True)
        return sum(map(self._upload, to_documents(contents)))

    def report(self, devices: Mapping[str, Mapping[str, Any]], misses: Sequence[Mapping[str, Any]]) -> int:
        """Returns how many of the misses the server cannot answer either."""
        described = [{"device": key, "description": description} for key, description in devices.items()]
        with self._understanding():
            return int(self._json("/v1/misses", {"devices": described, "misses": misses})["queued"])

    def misses(self, devices: Sequence[str]) -> list[tuple[str, str, str]]:
        """Device, cores and problem, the most frequent first."""
        with self._understanding():
            queue = self._json(f"/v1/misses?{urlencode({'device': devices}, doseq=True)}")["misses"]
            return [(str(miss["device"]), str(miss["cores"]), str(miss["problem"])) for miss in queue]

    def _upload(self, document: Any, dry_run: bool = False) -> int:
        with self._understanding():
            return int(self._json("/v1/results" + "?dry_run=true" * dry_run, document)["changed"])

    @contextmanager
    def _understanding(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (ValueError, TypeError, KeyError, RecursionError, OverflowError):
            raise ServerError(f"{self.url} does not answer as `autotune serve` does; check the URL") from None

    def _json(self, path: str, document: Any = None) -> Any:
        body, headers = None, {}
        if document is not None:
            body, headers = json_line(document).encode(), {"Content-Type": "application/json"}
            headers |= {"Authorization": f"Bearer {token}"} if (token := read_token()) else {}
        with self._open(path, body, headers) as response:
            return json.loads(b"".join(self._chunks(response, LARGEST_JSON)))

    @contextmanager
    def _open(self, path: str, body: bytes | None = None, headers: Mapping[str, str] = {}) -> Iterator[Any]:
        request = urllib.request.Request(self.url + path, body, dict(headers))
        try:
            response = self._opener.open(request, timeout=SILENT_SECONDS)
        except urllib.error.HTTPError as error:
            response = error
        except (OSError, HTTPException, UnicodeError) as error:
            raise self._unreachable(error) from None
        with response:
            if response.status not in (200, 304):
                raise self._refusal(response)
            yield response

    def _chunks(self, response: Any, most: int) -> Iterator[bytes]:
        deadline = time.monotonic() + TRANSFER_SECONDS
        try:
            while chunk := response.read1(1 << 20):
                if (most := most - len(chunk)) < 0 or time.monotonic() > deadline:
                    raise ServerError(f"the answer of {self.url} is too large or too slow; check the URL and the link")
                yield chunk
            if response.length:
                raise ConnectionError(0, "its answer was cut off")
        except (OSError, HTTPException) as error:
            raise self._unreachable(error) from None

    def _unreachable(self, error: Exception) -> ServerError:
        cause = error.reason if isinstance(error, urllib.error.URLError) else error
        if isinstance(cause, TimeoutError):
            cause = f"no answer in {SILENT_SECONDS:g} s"
        cause = str(getattr(cause, "strerror", None) or cause)[:200]
        return ServerError(f"cannot reach {self.url} ({cause}); check the URL, and that `autotune serve` is running")

    def _refusal(self, response: Any) -> ServerError:
        detail = None
        with suppress(ValueError, TypeError, KeyError, RecursionError):
            detail = json.loads(b"".join(self._chunks(response, 1 << 16)))["detail"]
        if not isinstance(detail, str):
            moved = response.headers.get("Location")
            detail = f"it points to {moved}; use that address" if moved else "check the URL, and the server's log"
        return ServerError(f"{self.url} answered {response.status}: {detail[:1000]}", response.status)
