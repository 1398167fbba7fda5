"""Each gets one line, and none waits for long."""

import shlex
import subprocess

import pytest
from boards import SERIAL, Phone, Sshd, listener
from models.onnx_models import model_of, saved

from autotune.backends.cpu import compiler
from autotune.remote import address, shell
from autotune.remote.address import Address


@pytest.fixture
def complaint(call, model, cache):
    return lambda device, *more: call("tune", "--model", model, "--cache", cache, "--device", device, *more, status=2)


def test_a_closed_port_and_a_silent_one(attach, complaint, monkeypatch, cache):
    board = attach()
    monkeypatch.setattr(address, "CONNECT_SECONDS", 1)
    with listener() as silent:
        name = board.at(silent.getsockname()[1])
        assert f"{name} cannot be reached" in complaint(name)
    assert "Connection refused" in complaint(name)
    assert not cache.exists()


def test_a_refused_key_and_an_unknown_host(attach, complaint):
    board = attach()
    (board.folder / "user.pub").write_text("")
    assert "refused the key" in complaint(board.name)
    (board.folder / "known").write_text("")
    assert "check its host key" in complaint(board.name)
    assert (board.folder / "known").read_text() == ""


@pytest.mark.parametrize(
    ("programs", "folder", "expected"),
    [
        ({"uname": "echo riscv64"}, "", "the architecture 'riscv64'"),
        ({"uname": "echo armv7l"}, "", "only 64-bit"),
        ({"chmod": "true"}, "", "does not let programs execute"),
        ({}, "/no such;folder $(touch a)", "/no such;folder $(touch a) on ssh://"),
    ],
)
def test_a_board_that_cannot_be_used(programs, folder, expected, attach, complaint):
    assert expected in complaint(attach(Sshd, programs).name + folder)


@pytest.mark.slow
def test_a_board_that_does_not_run_what_it_claims(attach, complaint, monkeypatch):
    monkeypatch.setattr(compiler, "_zig", lambda: None)
    assert "cannot execute a program for" in complaint(attach(Sshd, AUTOTUNE_LAUNCHER="false").name)


def test_without_the_cross_extra(attach, complaint, monkeypatch):
    monkeypatch.setattr(compiler, "_zig", lambda: None)
    assert "pip install '.[cross]'" in complaint(attach(Sshd, {"getconf": "echo glibc 2.17"}).name)


@pytest.mark.parametrize(
    ("settings", "name", "expected"),
    [
        ({"devices": {SERIAL: "unauthorized"}}, SERIAL, "has not authorised this computer"),
        ({"devices": {SERIAL: "offline"}}, SERIAL, "is offline"),
        ({"devices": {SERIAL: "no permissions"}}, SERIAL, "udev rule"),
        ({}, "another", "is not attached"),
        ({"devices": {}}, "", "is not attached"),
        ({"devices": {"a": "device", "b": "device"}}, "", "take a serial"),
        ({"android": 6}, SERIAL, "needs Android 7"),
        ({"largest_file": 1 << 16}, SERIAL, "is full"),
    ],
)
def test_a_phone_that_cannot_be_used(settings, name, expected, attach, complaint):
    attach(Phone, **settings)
    assert expected in complaint(f"adb://{name}")


def test_a_client_that_is_missing_or_never_answers(complaint, monkeypatch):
    monkeypatch.setenv("AUTOTUNE_ADB", "no-such-adb")
    assert "apt install adb" in complaint("adb://a")
    monkeypatch.setenv("AUTOTUNE_ADB", "sh -c 'sleep 100' adb")
    monkeypatch.setattr(shell, "SILENT_SECONDS", 0.3)
    assert "no answer" in complaint("adb://a")


@pytest.mark.parametrize(
    "name",
    [
        *("ssh://", "ssh:board", "ssh://-oProxyCommand=x", "ssh://a@-b", "ssh://a;b", "ssh://$(a)@b", "ssh://a b"),
        *("ssh://a:0", "ssh://a:70000", "ssh://a:x", "ssh://a:secret@b", "ssh://a#gpu", "ssh://a/%0A", "adb://-d"),
        "ftp://a",
    ],
)
def test_malformed_names_never_reach_a_client(name, complaint, monkeypatch, tmp_path):
    for variable in ("AUTOTUNE_SSH", "AUTOTUNE_ADB"):
        monkeypatch.setenv(variable, shlex.join(["sh", "-c", 'touch "$0"', str(tmp_path / "called")]))
    assert ";" in complaint(name)
    assert not (tmp_path / "called").exists()


def test_every_argument_reaches_the_device_as_it_is(monkeypatch):
    monkeypatch.setenv("AUTOTUNE_SSH", "true")
    words = ["a b", "$(x)", "`x`", "it's", '"', "*", ";", "", "\\"]
    command = Address.parse("ssh://me@[::1]:2222").command(["printf", "%s\n", *words])
    assert command[-7:-1] == ["-l", "me", "-p", "2222", "--", "::1"]
    assert subprocess.check_output(["sh", "-c", command[-1]], text=True).splitlines() == words
    parsed = Address.parse("adb://10.0.0.2:5555/~/a%23b/?opencl-library=/v/l.so#opencl:1")
    assert parsed == Address("adb", "10.0.0.2:5555", "./a#b", "/v/l.so", "opencl:1")


def test_requests_that_a_board_cannot_serve(attach, complaint, call, model, tmp_path):
    name = attach(Sshd, OCL_ICD_VENDORS=str(tmp_path / "none")).name
    assert "--opencl-library" in complaint(name, "--placement", "opencl")
    assert "is for ssh://" in complaint("cpu", "--opencl-library", "libmali.so")
    assert "leave out --against" in call("bench", "--model", model, "--device", name, "--against", "ncnn", status=2)
    pytest.importorskip("onnxruntime")
    other = saved(model_of("(float[4] x) => (float[4] y) { y = Acos(x) }"), tmp_path)
    assert "(Acos)" in call("tune", "--model", other, "--device", name, status=2)
