"""`autotune explain` on torch's devices. tests/remote has it on boards and phones."""

import pytest

pytest.importorskip("torch", reason="the torch extra is not installed")

from explain.test_command import briefly, call  # noqa: F401
from networks import Net

import autotune
from autotune.explanation import roofs


@pytest.fixture
def command(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(roofs, "_SIDES", (64, 64))
    net = Net()
    x = net.add("conv2d", net.input("x", (1, 64, 32, 32)), net.random(64, 64, 5, 5), name="heavy")
    autotune.save_onnx(net.done(net.add("reduce", x, kind="mean", axes=(2, 3), name="light")), tmp_path / "m.onnx")
    return "explain", "--model", tmp_path / "m.onnx", "--cache", cache, "--threads", 1, "--placement", "torch", "--json"


@pytest.mark.parametrize("device", ["torch:separate", pytest.param("torch", marks=pytest.mark.slow)])
def test_each_layer_and_copy_has_its_own_time(device, command):
    report = call(*command, "--device", device)
    split, times = report["sides"]["torch"]["split_ms"], {row["name"]: row["time_ms"] for row in report["layers"]}
    assert (split["transfer"] > 0) == (split["waiting"] > 0) == (device == "torch:separate")
    assert times["heavy"] > 3 * times["light"] > 0
    assert all(row["backend"] == "torch" and row["roofline"] > 0 for row in report["layers"])
    assert not [note for note in report["notes"] if "could not" in note or "not measured" in note]


@pytest.mark.slow
def test_a_layers_candidates_in_torch(command):
    (layer,) = call(*command, "--device", "torch:separate", "--layer", "heavy", "--source")["layers"]
    assert {row["backend"] for row in layer["candidates"] if row["time_ms"]} == {"cpu", "torch"}
    assert layer["source"] is None
