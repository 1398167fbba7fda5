"""The commands on a quantised file, whose steps magnify the last bits in which right engines differ."""

import json
from dataclasses import replace

import numpy as np
import pytest
from models.onnx_models import model_of, saved
from models.test_quantised import qdq, weights

import autotune
from autotune.cli.app import run
from autotune.comparison import rounds
from autotune.explanation import roofs, sides
from autotune.graph.rewrites import simplify
from autotune.models import read_model
from autotune.tuning.measure.expected import relative_error
from autotune.tuning.samples import rounding_error, with_references


@pytest.fixture
def model(tmp_path):
    lines = [qdq("a0", "x"), "f = DequantizeLinear<axis=0>(w, ws, wz)"]
    lines += [f"c{n} = Conv<pads=[1,1,1,1]>(a{n}, f) {qdq(f'a{n + 1}', f'c{n}')}" for n in range(5)]
    text = f"(float[1,16,12,12] x) => (float[] y) {{ {' '.join(lines)} y = Identity(a5) }}"
    return saved(model_of(text, s=0.0517, z=np.uint8(125), **weights(16, 16, 3, 3)), tmp_path)


@pytest.fixture
def call(capsys, model, cache):
    def call(command, *arguments, status=0):
        given = [command, "--model", model, "--device", "cpu", "--threads", 1, "--cache", cache, "--json", *arguments]
        found, (out, err) = run(list(map(str, given))), capsys.readouterr()
        assert found == status, err
        return json.loads(out)

    return call


def test_one_step_early_on_grows_to_less_than_the_rounding_error(model):
    graph = read_model(model)
    ((inputs, expected),) = samples = with_references(graph, [], None)
    nudged = graph.reference({"x": inputs["x"] * np.float32(1.0001)})
    assert 3e-3 < relative_error(nudged, expected) < rounding_error(graph, samples) < 0.1


def test_tune_allows_for_the_rounding_and_remembers_it(call):
    first, again = (call("tune", "--budget", "0.5") for _ in range(2))
    assert (first["failed"], again["trials"]) == (0, 0)
    assert first["max_error"] < first["rounding_error"] == again["rounding_error"]


def test_tune_still_notices_a_wrong_plan(call, monkeypatch):
    def with_a_channel_lost(graph):
        graph = simplify(graph)
        lost = {name: np.concatenate([0 * w[:1], w[1:]]) for name, w in graph.constants.items() if w.size > 1000}
        return replace(graph, constants=graph.constants | lost)

    monkeypatch.setattr("autotune.planning.model.simplify", with_a_channel_lost)
    report = call("tune", "--budget", "0.1", status=1)
    assert report["max_error"] > report["rounding_error"]


def test_bench_keeps_a_peer_whose_sums_saturate(call, monkeypatch):
    pytest.importorskip("onnxruntime")
    error = rounds._error  # the peer's own depends on whether this processor has VNNI
    monkeypatch.setattr(rounds, "_error", lambda path, y: error(path, y) if path.stem.startswith("autotune") else 0.15)
    report = call("bench", "--against", "onnxruntime", "--rounds", 1)
    assert [one["status"] for one in report["results"]] == ["ok", "ok"]
    assert report["speed_ups"] and report["results"][0]["tolerance"] < 0.1


def test_explain_measures_products_of_bytes_against_their_own_roof(call, monkeypatch, tmp_path):
    monkeypatch.setattr(sides, "SECONDS", 0.05)
    monkeypatch.setattr(roofs, "SIZES", roofs.SIZES[3:5])
    monkeypatch.setattr("autotune.explanation.explanation.find_all", lambda *_: [])
    monkeypatch.setattr("autotune.families.common.dots.OnBytes.peak_factor", lambda *_: 1.25)
    report = call("explain", "--html", tmp_path / "page.html")
    roof, layer = report["roofs"]["cpu"], [layer for layer in report["layers"] if layer["flops"]][1]
    assert roof["integer_gops"] == pytest.approx(1.25 * roof["gflops"])
    assert layer["precision"] == "int8" and layer["bytes"] < 3 * 16 * 144 + 200
    assert layer["roofline"] * layer["time_ms"] == pytest.approx(layer["flops"] / roof["integer_gops"] / 1e6)
    assert "upper roof" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(("device", "precision"), [("opencl", "fp32"), ("opencl", "fp16"), ("torch", "fp32")])
@pytest.mark.filterwarnings("ignore:.*not been checked in fp16")
def test_another_backend_runs_it_on_bytes(device, precision, model, cache, request):
    request.getfixturevalue("opencl_machine") if device == "opencl" else pytest.importorskip("torch")
    graph = read_model(model)
    ((inputs, expected),) = samples = with_references(graph, [], None)
    session = autotune.load(model, cache, device=device, placement=device, precision=precision)
    assert relative_error(session.run(inputs), expected) < rounding_error(graph, samples)
    assert {(layer.backend, layer.precision) for layer in session.layers if layer.op == "conv2d"} == {(device, "int8")}
