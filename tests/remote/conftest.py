import json
import shutil

import pytest
from boards import SSHD, Relay, Sshd, wait_for
from networks import small_network

import autotune
from autotune.backends.cpu import compiler
from autotune.cli.app import run


@pytest.fixture
def attach(tmp_path_factory, monkeypatch):
    """Starts a device, which must be clean when the test is over."""
    devices = []
    monkeypatch.setattr(compiler, "_ndk_clang", lambda: None)

    def attach(kind=Sshd, *arguments, **settings):
        if kind is Sshd and not (SSHD and shutil.which("ssh")):
            pytest.skip("OpenSSH is not installed")
        devices.append(kind(tmp_path_factory.mktemp("device"), *arguments, **settings))
        for name, value in devices[-1].client.items():
            monkeypatch.setenv(name, value)
        return devices[-1]

    yield attach
    for device in devices:
        device.close()
    wait_for(lambda: all(device.is_clean() for device in devices))


@pytest.fixture
def relay(attach):
    board = attach()
    link = Relay(board.port)
    link.board, link.name = board, board.at(link.port)
    yield link
    link.close()


@pytest.fixture
def model(tmp_path):
    autotune.save_onnx(small_network(), tmp_path / "small.onnx")
    return tmp_path / "small.onnx"


@pytest.fixture
def call(capsys):
    """A command's JSON, or its one line of complaint."""

    def call(*arguments, status=0):
        found = run([*map(str, arguments), "--json"])
        out, err = capsys.readouterr()
        assert found == status, err
        if status:
            (line,) = err.splitlines()
        return line if status else json.loads(out) | {"said": err}

    return call
