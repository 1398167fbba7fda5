import socket
import sys

import pytest
from tuning.test_formats import network

from autotune.errors import InputError
from autotune.fleet import endpoint
from autotune.fleet.request import checked_request
from autotune.fleet.scheduler import check_exposure

MATMUL = ("--op", "matmul", "--shape", "24x16x32")


@pytest.fixture
def port(monkeypatch):
    """A socket on loopback, on which nothing listens yet."""
    monkeypatch.setattr(endpoint, "WAIT_SECONDS", 0.3)
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held


def address_of(port):
    return f"tcp://127.0.0.1:{port.getsockname()[1]}"


def test_an_absent_or_silent_scheduler_is_named(call, port, cache):
    tune = ("tune", "--scheduler", address_of(port), *MATMUL, "--cache", cache)
    assert "connection refused" in call(*tune, status=2)
    assert "connection refused" in call("worker", "--scheduler", address_of(port), "--device", "cpu", status=2)
    port.listen()
    assert "does not answer as a Dask scheduler" in call(*tune, status=2)
    assert "choose another --host or --port" in call("scheduler", "--port", port.getsockname()[1], status=2)
    assert not cache.exists()


@pytest.mark.parametrize("address", ["", "http://127.0.0.1:1", "tcp://127.0.0.1:99999", "tcp://", "two words"])
def test_a_malformed_address(address):
    with pytest.raises(InputError, match="malformed scheduler address"):
        endpoint.Endpoint.parse(address, endpoint.Certificates(), "client")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--model", "espnet"), "did you mean"),
        ((*MATMUL, "--budget", "soon"), "malformed budget"),
        ((*MATMUL, "--device", "opencl:1"), "to `autotune worker`"),
        ((*MATMUL, "--device", "cpu", "--precision", "fp16"), "arithmetic=int16"),
        ((*MATMUL, "--threads", 0), "at least 1"),
        ((*MATMUL, "--storage", "sqlite://"), "leave out --storage"),
        ((*MATMUL, "--tls-cert", "missing.pem"), "there is no file"),
        (("--stale",), "on each device"),
    ],
)
def test_a_bad_request_is_refused_before_the_scheduler_is_tried(call, port, options, words):
    assert words in call("tune", "--scheduler", address_of(port), *options, status=2)


def test_two_sets_of_weights_cannot_share_a_narrow_plan():
    with pytest.raises(InputError, match="differ only in their weights"):
        checked_request([network(0), network(1)], budget=1, precision="auto")


def test_bad_certificates(call, port, certificates):
    worker = ("worker", "--device", "cpu", "--scheduler")
    secure = address_of(port).replace("tcp:", "tls:")
    assert "cannot be used" in call(*worker, secure, *certificates(key="stranger"), status=2)
    assert "needs an authority" in call(*worker, secure, *certificates()[2:], status=2)
    assert "is not encrypted" in call(*worker, address_of(port), *certificates(), status=2)


def test_several_models_need_a_fleet(call):
    assert "add --scheduler" in call("tune", "--model", "resnet18", "--model", "crnn", status=2)


def test_a_scheduler_beyond_loopback_needs_tls():
    for host in ("0.0.0.0", "::", "", "lab.example"):
        check_exposure(host, encrypted=True)
        with pytest.raises(InputError, match="can run code on every worker"):
            check_exposure(host, encrypted=False)
    for host in ("127.0.0.1", "::1", "localhost"):
        check_exposure(host, encrypted=False)


def test_without_dask_the_commands_say_how_to_get_it(call, port, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    for command in (("scheduler",), ("worker", "--scheduler", address_of(port))):
        assert "pip install" in call(*command, status=2)
    assert "pip install" in call("tune", "--scheduler", address_of(port), *MATMUL, status=2)
