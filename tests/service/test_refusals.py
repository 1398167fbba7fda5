import socket
import sqlite3
import sys
import time
import urllib.error
import urllib.request
from contextlib import closing, suppress

import pytest
from served import ADRENO, ARM, BEARER, TOKEN, decisions, in_thread, upload_of

from autotune.service import limits

WRITES = [("POST", "/v1/results"), ("POST", "/v1/misses"), ("DELETE", "/v1/misses")]


@pytest.fixture
def refused(unchanging):
    """Sends a request, and checks its status, its one line, and that nothing has changed."""

    def refused(status, words, path, method="POST", headers=BEARER, **body):
        response = unchanging.request(method, path, headers=headers, **body)
        assert (response.status_code, words in response.json()["detail"]) == (status, True), response.text
        assert response.json()["detail"].isprintable() and len(response.content) < 4000
        assert list(unchanging.cache.parent.iterdir()) == [unchanging.cache]
        assert unchanging.cache.read_bytes() == unchanging.held

    return refused


@pytest.mark.parametrize(("method", "path"), WRITES)
def test_writing_needs_the_token(refused, method, path):
    body = upload_of(decisions(ARM, {"relu 4": 1.0})) if "results" in path else {"misses": [{"problem": "relu 4"}]}
    refused(401, "needs a bearer token", path, method, {}, json=body)
    for header in ("Bearer wrong", f"Basic {TOKEN}", f"Bearer {TOKEN}x", "Bearer é".encode()):
        refused(401, "the token is wrong", path, method, {"Authorization": header}, json=body)


def test_a_server_with_no_token_is_read_only(served_cache):
    with in_thread(served_cache, token="") as server:
        for method, path in WRITES:
            for headers in ({}, {"Authorization": "Bearer"}, BEARER):
                assert server.request(method, path, headers=headers, json={}).status_code == 403
        assert server.post("/v1/choose", content='{"op": "relu", "shape": [4]}').status_code == 200


@pytest.mark.parametrize("path", ["/v1/choose", "/v1/results", "/v1/misses"])
def test_malformed_and_oversized_bodies(refused, path):
    for content in (b'{"op": "matmul", ', b"\xff\xfe\xfd", b"[" * 8000, b"SQLite format 3\0", b"1" * 5000):
        refused(400, "not valid JSON", path, content=content)
    for content in (b"", b"null", b"[]", b'"text"', b"NaN"):
        refused(422, "the body", path, content=content)
    refused(413, "limit of", path, content=b" " * (limits.UPLOAD_BYTES + 1))
    refused(413, "limit of", path, content=(b" " * (1 << 20) for _ in range(9)))


def test_a_client_that_is_still_sending_gets_the_refusal(unchanging):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError, match="413"):
        opener.open(f"{unchanging.url}/v1/choose", b" " * (16 << 20), timeout=60)


@pytest.mark.parametrize(("length", "status"), [(10**12, b"413"), (100, b"408")])
def test_a_body_that_never_comes(unchanging, monkeypatch, length, status):
    monkeypatch.setattr(limits, "BODY_SECONDS", 0.05)
    with socket.create_connection(("127.0.0.1", unchanging.base_url.port), 60) as connection:
        connection.sendall(b"POST /v1/choose HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n{" % length)
        assert connection.recv(100).split()[1] == status


def until_closed(client, request):
    """What the server answers before it closes the connection."""
    received = b""
    with socket.create_connection(("127.0.0.1", client.base_url.port), 60) as connection, suppress(ConnectionError):
        connection.sendall(request)
        while part := connection.recv(1 << 16):
            received += part
    return received


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"", b""),
        (b"GET /healthz HTTP/1.1\r\nHo", b""),
        (b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n", b"200"),
        (b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n" * 2 + b"GET /he", b"200"),
        (b"GET /healthz HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n{", b"408"),
    ],
)
def test_a_connection_that_falls_silent_is_closed(cache, monkeypatch, sent, status):
    for limit in ("limits.SILENT_SECONDS", "limits.BODY_SECONDS", "guard.DRAIN_SECONDS"):
        monkeypatch.setattr(f"autotune.service.{limit}", 0.5)
    with in_thread(cache) as client:
        assert until_closed(client, sent)[9:12] == status


@pytest.mark.parametrize("line", [b"X-Long: " + b"a" * 1014 + b"\r\n", b"a" * 1024])
def test_headers_are_limited(unchanging, line):
    start, end = b"GET /healthz HTTP/1.1\r\nHost: x\r\nConnection: close\r\nX-First: ", b"X-Last: a\r\n\r\n"
    assert until_closed(unchanging, start + line * 60 + end)[9:12] == b"200"
    assert until_closed(unchanging, start + line * 200 + end)[9:12] in (b"431", b"")  # a reset may overtake the answer


def test_headers_that_trickle_in_after_an_answer_gain_no_time(cache, monkeypatch):
    monkeypatch.setattr("autotune.service.limits.SILENT_SECONDS", 0.5)
    with in_thread(cache) as client, socket.create_connection(("127.0.0.1", client.base_url.port), 60) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\nGET /")
        assert connection.recv(100).split()[1] == b"200"
        with pytest.raises(ConnectionError):
            for _ in range(1000):
                connection.sendall(b"a")
                time.sleep(0.05)


def test_requests_that_wait_for_their_answers_are_limited(unchanging):
    request, last = (b"GET /healthz HTTP/1.1\r\nHost: x\r\n%s\r\n" % end for end in (b"", b"Connection: close\r\n"))
    most = limits.WAITING_REQUESTS
    assert until_closed(unchanging, request * most + last).count(b" 200 OK") == most + 1
    assert until_closed(unchanging, request * 4 * most + last).count(b" 200 OK") < 4 * most


def test_a_client_that_never_reads_is_dropped(cache, monkeypatch, capfd):
    with in_thread(cache) as client, socket.socket() as connection:
        # Only now, so that the kernel's own timer, which not every system has, stays long.
        monkeypatch.setattr(limits, "SILENT_SECONDS", 0.3)
        monkeypatch.setattr(limits, "WAITING_REQUESTS", 1 << 20)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.connect(("127.0.0.1", client.base_url.port))
        connection.sendall(b"GET /openapi.json HTTP/1.1\r\nHost: x\r\n\r\n" * 1000)  # more than buffers hold
        with pytest.raises(ConnectionError):
            for _ in range(600):
                connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n")
                time.sleep(0.05)
        assert client.get("/healthz").is_success
    assert "Traceback" not in capfd.readouterr().err


def test_the_limit_on_headers_is_each_requests_own(unchanging):
    start = b"GET /healthz HTTP/1.1\r\nHost: x\r\nX-Long: ".ljust(40 << 10, b"a")
    assert (
        until_closed(unchanging, (start + b"\r\n\r\n") * 3 + start + b"\r\nConnection: close\r\n\r\n").count(b" 200 OK")
        == 4
    )
    assert until_closed(unchanging, start.ljust(64 << 10, b"a"))[9:12] == b"431"


def test_trailers_are_limited(unchanging):
    start = b"GET /healthz HTTP/1.1\r\nHost: x\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nX-Long: "
    assert until_closed(unchanging, start + b"a\r\n\r\n")[9:12] == b"200"
    assert until_closed(unchanging, start + b"a" * (200 << 10) + b"\r\n\r\n") == b""


def test_a_route_without_a_body_takes_no_large_one(unchanging):
    assert unchanging.request("GET", "/healthz", content=b" " * (4 << 20)).status_code == 413


@pytest.mark.parametrize(
    ("changes", "status", "words"),
    [
        ({"op": "matmull"}, 422, "did you mean 'matmul'"),
        ({"op": 3}, 422, "op: "),
        ({"device": "cpu-0000000000000000"}, 404, "unknown device"),
        ({"device": "cuda"}, 404, "unknown device"),
        ({"device": "ssh://"}, 404, "unknown device"),
        ({"device": ARM.key, "placement": "opencl"}, 422, "no opencl side"),
        ({"shape": [8, 0, 8]}, 422, "at least 1"),
        ({"shape": [8, 1.5, 8]}, 422, "malformed shape"),
        ({"shape": [8, True, 8]}, 422, "malformed shape"),
        ({"shape": "8x\n" + "y" * 4000}, 422, "malformed shape"),
        ({"shape": [8, 8]}, 422, "for example"),
        ({"shape": [10**30, 8, 8]}, 422, "past the limit"),
        ({"op": "batch_norm", "shape": [1, 1 << 29]}, 422, "channels"),
        ({"op": "clip", "min": 10**400}, 422, "too large"),
        ({"kernel": 3}, 422, "unknown matmul attribute 'kernel'"),
        ({"attributes": {"op": "relu"}}, 422, "not an attribute"),
        ({"threads": 0}, 422, "threads: "),
    ],
)
def test_a_bad_query(refused, changes, status, words):
    refused(status, words, "/v1/choose", json={"op": "matmul", "shape": [8, 8, 8]} | changes)


def test_other_bad_requests(refused):
    refused(404, "unknown device", "/v1/devices/nothing/bundle", "GET")
    refused(404, "no route", "/v2/choose")
    refused(405, "no route GET", "/v1/choose", "GET")
    refused(422, "op: ", "/v1/choose", content=rb'{"op": "\ud800", "shape": "\ud800"}')
    refused(422, "unknown operator", "/v1/misses", json={"misses": [{"problem": "relu 4"}, {"problem": "rely 4"}]})
    refused(404, "unknown device", "/v1/misses", json={"misses": [{"problem": "relu 4", "device": "nothing"}]})
    refused(422, "at most 1000", "/v1/misses", json={"misses": [{"problem": "relu 4"}] * 1001})
    refused(422, "decisions only", "/v1/results", json={"binaries": [{"content": "f0VMRg=="}]})


@pytest.mark.parametrize(
    ("where", "value", "words"),
    [
        (("records", 0, "config", "mr"), 11, "mr=11 is not in the space"),
        (("records", 0, "config", "mr"), "1; abort()", "not in the space"),
        (("records", 0, "config", "mr"), "1\nmore", "not in the space"),
        (("records", 0, "config", "mr"), "--1", "not in the space"),
        (("records", 0, "config", "order"), "rows", "not in the space"),
        (("records", 0, "config", "code"), 1, "parameter 'code'"),
        (("records", 0, "config", "threads"), 64, "breaks a constraint"),
        (("records", 0, "family"), "../runtime/pool", "no family"),
        (("records", 0, "problem"), "relu 4", "does not run"),
        (("records", 0, "problem"), "matmul 8,8,8", "write 'matmul 8x8x8'"),
        (("records", 0, "problem"), "rely 4", "unknown operator"),
        (("records", 0, "device"), "cpu-0000000000000000", "unknown device"),
        (("records", 0, "cores"), "", "cores do not suit"),
        (("records", 0, "time_ms"), -1, "time_ms"),
        (("records", 0, "source"), "a\tb", "source"),
        (("records", 0, "binary"), "f0VMRg==", "decisions only"),
        (("devices", 0, "description", "name"), "another", "correct the key"),
        (("devices", 0, "description", "target"), "-fplugin=x.so", "target"),
        (("plans", 0, "layers", 0, "config", "grain"), 7, "not in the space"),
        (("plans", 0, "layers", 0, "config", "threads"), 4096, "not valid for its model"),
        (("plans", 0, "layers"), [], "not valid for its model"),
        (("graphs", 0, "lines"), ["{}"], "graph"),
        (("jobs", 0, "report", "latency_ms", "tuned"), "1.5", "report"),
    ],
)
def test_one_bad_entry_keeps_a_whole_upload_out(refused, contents, where, value, words):
    part = upload = upload_of(
        decisions(ARM, {"matmul 9x9x9": 1.0}).merged(contents).merged(decisions(ADRENO, {"relu 4": 1}))
    )
    for step in where[:-1]:
        part = part[step]
    part[where[-1]] = value
    refused(422, words, "/v1/results", json=upload)


def test_a_locked_cache_refuses_uploads_and_goes_on_answering(server, served_cache, monkeypatch):
    monkeypatch.setattr(limits, "LOCK_SECONDS", 0.05)
    upload, query = upload_of(decisions(ARM, {"relu 4": 1.0})), {"op": "relu", "shape": [4], "device": ARM.key}
    with closing(sqlite3.connect(served_cache)) as db:
        db.execute("BEGIN EXCLUSIVE")
        assert server.post("/v1/results", json=upload, headers=BEARER).status_code == 503
        assert server.post("/v1/choose", json=query).json()["origin"] == "default"
    assert server.post("/v1/results", json=upload, headers=BEARER).json() == {"changed": 1}


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "localhost.invalid"])
def test_beyond_loopback_needs_a_token(call, cache, monkeypatch, host):
    asked = []

    def create_server(address, **_):  # nothing is ever bound or looked up
        asked.append(address)
        raise OSError(0, "a stand-in")

    monkeypatch.setattr(socket, "create_server", create_server)
    monkeypatch.setenv("AUTOTUNE_TOKEN", " ")
    assert ("set AUTOTUNE_TOKEN" in call("serve", "--host", host, "--cache", cache, status=2), asked) == (True, [])
    monkeypatch.setenv("AUTOTUNE_TOKEN", TOKEN)
    assert "a stand-in" in call("serve", "--host", host, "--cache", cache, status=2)
    call("serve", "--cache", cache, status=2)
    assert asked == [(host, 8000), ("127.0.0.1", 8000)]


def test_what_keeps_a_server_from_starting(call, cache, silent, monkeypatch):
    serve = ("serve", "--port", silent[0].getsockname()[1], "--cache", cache)
    assert "choose another --port" in call(*serve, status=2)
    assert "as PEM files" in call(*serve, "--tls-cert", cache, status=2)
    cache.write_text("not a cache, but long enough to be taken for one")
    assert "not an autotune cache" in call(*serve, status=2)
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "pip install '.[serve]'" in call(*serve, status=2)
