import http.server
import shutil
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest
from served import ADRENO, ARM, BEARER, TOKEN, decisions, in_thread, save, upload_of

import autotune
from autotune.cache import Store, client, database, exchange
from autotune.cache.binaries import Binary, all_binaries
from autotune.cache.bundle import writing_bundle
from autotune.cache.exchange import for_devices
from autotune.errors import AutotuneError, AutotuneWarning
from autotune.runtime import syncing
from autotune.tuning import backlog

CODE = Binary("target/compiler", ("kernel",), b"machine code")


@pytest.fixture
def by_hand(monkeypatch):
    """Pickers have no thread, so only `sync` talks to the server."""
    monkeypatch.setattr(syncing.Follower, "start", lambda *_: None)


def queue(server):
    return [(miss["problem"], miss["calls"]) for miss in server.get("/v1/misses").json()["misses"]]


def test_push_then_pull_gives_the_same_decisions_and_no_code(call, contents, served_cache, tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOTUNE_TOKEN", TOKEN)
    monkeypatch.setattr(exchange, "BATCH_BYTES", 1000)
    Store(served_cache).save_binaries([CODE])
    with in_thread(tmp_path / "new.atc") as server:
        push = ("cache", "push", server.url, "--cache", served_cache, "--json")
        assert [call(*push)["changed"] for _ in range(2)] == [sum(map(len, contents.rows.values())), 0]
        call("cache", "pull", server.url, "--all-devices", "--cache", tmp_path / "copy.atc")
    for name in ("new.atc", "copy.atc"):
        assert (Store(tmp_path / name).read_whole(), all_binaries(tmp_path / name)) == (contents, [])


def test_a_push_in_parts_is_refused_whole(call, server, served_cache, cache, monkeypatch):
    monkeypatch.setattr(exchange, "BATCH_BYTES", 1)
    contents, held = decisions(ARM, {f"matmul 9x9x{size}": 1.0 for size in (7, 8, 9)}), served_cache.read_bytes()
    key = (ARM.key, "4", "matmul 9x9x9")
    contents.records.rows[key] = contents.records.rows[key].replace("block_kib=", "block_kib=1")
    assert "not in the space" in call("cache", "push", server.url, "--cache", save(cache, contents), status=2)
    monkeypatch.setenv("AUTOTUNE_TOKEN", "wrong")
    assert "the token is wrong" in call("cache", "push", server.url, "--cache", cache, status=2)
    assert "the token is wrong" in call("tune", "--from-misses", server.url, "--cache", cache, status=2)
    assert served_cache.read_bytes() == held


def test_pull_keeps_local_tuning_and_fetches_only_changes(call, server, contents, cache, cpu_machine, tmp_path):
    cpu, bundle = cpu_machine.cpu, tmp_path / "app.atc"
    own = decisions(cpu, {"relu 4": 1.0})
    assert call("cache", "pull", server.url, "--cache", save(cache, own), "--json")["devices"] == [cpu.key]
    assert Store(cache).read_whole() == own.merged(for_devices(contents, [cpu.key]))
    pull = ("cache", "pull", server.url, "--device", ARM.name, "--device", ADRENO.key, "--output", bundle, "--json")
    assert call(*pull)["changed"] and database.is_bundle(bundle)
    first = bundle.stat().st_ino
    assert (call(*pull)["changed"], bundle.stat().st_ino) == (0, first)
    server.post("/v1/results", json=upload_of(decisions(ARM, {"relu 4": 1.0})), headers=BEARER)
    assert call(*pull)["changed"] == 1


def test_pull_replaces_nothing_that_would_be_lost(call, unchanging, contents, cache, tmp_path):
    with writing_bundle(bundle := tmp_path / "app.atc", contents) as writer:
        writer.add_binaries([CODE])
    held = save(cache, contents).read_bytes(), bundle.read_bytes()
    assert "would be lost" in call("cache", "pull", unchanging.url, "--output", cache, status=2)
    assert "overlay" in call("cache", "pull", unchanging.url, "--cache", bundle, status=2)
    assert "unknown device" in call("cache", "pull", unchanging.url, "--cache", cache, "--device", "phone", status=2)
    with pytest.raises(AutotuneError, match="overlay"):
        autotune.Picker(bundle, "cpu", server=unchanging.url)
    assert (cache.read_bytes(), bundle.read_bytes()) == held


@pytest.mark.parametrize("command", [("cache", "pull"), ("cache", "push"), ("tune", "--from-misses")])
def test_a_server_that_is_down_silent_or_misspelt(call, served_cache, down, silent, monkeypatch, command):
    monkeypatch.setattr(client, "SILENT_SECONDS", 0.1)
    held = served_cache.read_bytes()
    for url, words in {
        down: "cannot reach",
        silent[1]: "no answer in 0.1 s",
        served_cache.as_uri(): "not a server's URL",
        "http://127.0.0.1:port": "not a server's URL",
    }.items():
        assert words in call(*command, url, "--cache", served_cache, status=2)
    assert served_cache.read_bytes() == held


@contextmanager
def answering(answer):
    """Another kind of server. `answer` gives the raw response for a path."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 " + answer(self.path))

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("listing", "bundle", "words"),
    [
        (b"200 OK\r\n\r\n<html>", None, "does not answer as"),
        (b"200 OK\r\n\r\n[]", None, "does not answer as"),
        (b"502 Bad Gateway\r\n\r\n<html>", None, "answered 502"),
        (b"302 Found\r\nLocation: /elsewhere\r\n\r\n", None, "points to /elsewhere"),
        (None, b"200 OK\r\n\r\n", "damaged"),
        (None, b"200 OK\r\nContent-Length: 9000\r\n\r\nSQLite format 3\0", "cut off"),
    ],
)
def test_answers_that_are_not_ours(call, cache, listing, bundle, words):
    listing = listing or b'200 OK\r\n\r\n{"devices": [{"key": "cpu-1", "name": "one"}]}'
    with answering(lambda path: bundle if "bundle" in path else listing) as url:
        assert words in call("cache", "pull", url, "--all-devices", "--cache", cache, status=2)
    assert not cache.exists()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_choose_does_not_wait_for_a_silent_server(served_cache, silent, monkeypatch):
    monkeypatch.setattr(client, "SILENT_SECONDS", 3600)
    listener, url = silent
    picker = autotune.Picker(served_cache, "cpu", server=url)
    listener.settimeout(60)
    with listener.accept()[0]:  # the picker's thread is now waiting
        assert [picker.choose("matmul", (m, 48, 96)).origin for m in (64, 65)] == ["exact", "near-shape"]
    with pytest.raises(AutotuneError, match="cannot reach"):
        listener.close()
        picker.sync()


def test_a_picker_follows_the_server_and_outlives_it(served_cache, cache, cpu_machine, down, monkeypatch):
    monkeypatch.setenv("AUTOTUNE_TOKEN", TOKEN)
    monkeypatch.setattr(syncing, "PERIOD_SECONDS", 0.05)

    def eventually(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    def threads_have_ended():
        return not any(thread.name == "autotune-sync" and thread not in earlier for thread in threading.enumerate())

    earlier = set(threading.enumerate())
    with in_thread(served_cache) as server:
        pickers = [autotune.Picker(cache, "cpu", server=server.url)]
        pickers[0].choose("relu", (4,))
        eventually(lambda: queue(server) == [("relu 4", 1)])
        server.post("/v1/results", json=upload_of(decisions(cpu_machine.cpu, {"relu 4": 1.0})), headers=BEARER)
        eventually(lambda: pickers[0].choose("relu", (4,)).origin == "exact")
        pickers.clear()
        eventually(threads_have_ended)
    with pytest.warns(AutotuneWarning, match="goes on with what it has") as warned:
        pickers.append(autotune.Picker(cache, "cpu", server=down))
        eventually(lambda: len(warned))
    assert pickers.pop().choose("relu", (4,)).origin == "exact"


def test_an_application_needs_no_extra(unchanging, cache):
    program = """
import sys, autotune
picker = autotune.Picker(sys.argv[1], "cpu", server=sys.argv[2])
picker.sync()
print(picker.choose("matmul", (64, 48, 96)).origin, *{name.partition(".")[0] for name in sys.modules})
"""
    origin, *loaded = subprocess.check_output([sys.executable, "-c", program, cache, unchanging.url], text=True).split()
    assert origin == "exact"
    assert not {"fastapi", "pydantic", "uvicorn", "httpx", "optuna", "click", "jinja2"} & set(loaded)


def test_misses_are_tuned_most_frequent_first_and_come_back(call, server, cache, tmp_path, by_hand, monkeypatch):
    picker = autotune.Picker(tmp_path / "app.atc", "cpu", threads=1, server=server.url)
    for size in (8, 16, 16):
        picker.choose("relu", (4, size))
        picker.sync()
    (log := tmp_path / "misses.log").write_text("relu 4x8\nrelu 4x8\nnothing\n")
    call("cache", "push", server.url, "--misses", log, "--device", "cpu", "--threads", "1")
    server.post("/v1/misses", json={"misses": [{"problem": "relu 7", "device": "cpu", "cores": "99"}]}, headers=BEARER)
    assert queue(server) == [("relu 4x8", 3), ("relu 4x16", 2), ("relu 7", 1)]
    asked, tune = [], backlog.tune
    monkeypatch.setattr(backlog, "tune", lambda problems, **given: asked.extend(problems) or tune(problems, **given))
    command = ("tune", "--from-misses", server.url, "--device", "cpu", "--threads", "1", "--budget", "2s")
    shutil.copy(tmp_path / "served.atc", tmp_path / "other.atc")
    assert "need a tune with --threads 99" in call(*command, "--cache", cache)
    assert ([problem.text for problem in asked], queue(server)) == (["relu 4x8", "relu 4x16"], [("relu 7", 1)])
    picker.sync()
    assert picker.choose("relu", (4, 16)).origin == "exact"
    assert "nothing to do" in call(*command, "--cache", cache)

    with in_thread(tmp_path / "other.atc") as other:  # what the cache has already is pushed with no tune
        call("cache", "push", other.url, "--misses", log, "--device", "cpu", "--threads", "1")
        assert queue(other) == [("relu 4x8", 2)]
        assert call(*command[:2], other.url, *command[3:], "--cache", cache, "--json")["trials"] == 0
        assert queue(other) == []
        call("cache", "push", other.url, "--cache", cache)  # all that a real tune leaves passes validation
