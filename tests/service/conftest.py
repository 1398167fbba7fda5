import json
import socket

import pytest
from served import TOKEN, fleet, in_thread, save

from autotune.cli.app import run


@pytest.fixture(scope="session")
def contents(cpu_machine):
    """Not to be changed."""
    return fleet(cpu_machine.cpu)


@pytest.fixture
def served_cache(tmp_path, contents):
    return save(tmp_path / "served.atc", contents)


@pytest.fixture
def server(served_cache, monkeypatch):
    monkeypatch.setenv("AUTOTUNE_TOKEN", TOKEN)
    with in_thread(served_cache) as client:
        yield client


@pytest.fixture(scope="module")
def unchanging(tmp_path_factory, contents):
    cache = save(tmp_path_factory.mktemp("unchanging") / "served.atc", contents)
    with in_thread(cache) as client:
        client.cache, client.held = cache, cache.read_bytes()
        yield client


@pytest.fixture
def down():
    """The URL of a port of our own that refuses connections."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}"


@pytest.fixture
def silent():
    """A listener that never answers, with its URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener, f"http://127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture
def call(capsys):
    """Runs a command. Returns its JSON, or else its one line of error, or else all its output."""

    def call(*arguments, status=0):
        capsys.readouterr()
        returned, (out, err) = run(list(map(str, arguments))), capsys.readouterr()
        assert returned == status, err
        if status:
            assert (out, err.count("\n")) == ("", 1)
        return json.loads(out) if "--json" in arguments else out + err

    return call
