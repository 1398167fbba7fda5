"""Cutting a model with `outputs`."""

import json

import numpy as np
import pytest
from models.onnx_models import model_of, saved
from networks import small_network, worst_error
from text_models import write_param

import autotune
from autotune.cli.app import run
from autotune.errors import InputError
from autotune.models import read_model
from autotune.planning.model import Model

DETECTOR = """(float[1,3,8,8] x, float[1] unused) => (float[1,4,8,8] sums, int64[4,?] boxes) {
    [stem] raw = Conv <pads=[1,1,1,1]> (x, w)
    [act] features = Relu(raw)
    [scan] angles = Acos(features)
    sums = Add(angles, unused)
    boxes = NonZero(features)
}"""


@pytest.fixture
def detector(tmp_path):
    pytest.importorskip("onnxruntime")
    return saved(model_of(DETECTOR, w=(4, 3, 3, 3)), tmp_path)


def test_a_tensor_is_what_the_file_says_and_a_layer_includes_what_is_fused_into_it(detector):
    by_tensor, by_layer = read_model(detector, outputs=["raw", "features"]), read_model(detector, outputs="stem")
    assert (by_layer.inputs, by_layer.head, by_layer.notes) == (["x"], None, [])
    inputs = by_tensor.random_inputs()
    tensors = by_tensor.reference(inputs)
    assert tensors["raw"].min() < 0
    assert np.array_equal(tensors["features"], tensors["raw"].clip(0))
    assert np.array_equal(by_layer.reference(inputs)["stem"], tensors["features"])
    assert list(read_model(detector, outputs=["stem", "raw"]).outputs) == ["stem", "raw"]


def test_export_refuses_another_framework_by_name_until_it_is_cut_off(detector, tmp_path, capsys):
    export = ["export", "--model", str(detector), "--output", str(tmp_path / "out")]
    for options, named in (([], "'boxes'"), (["--outputs", "sums"], "Acos")):
        assert run([*export, *options]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert named in line
        assert "--outputs" in line
    assert run([*export, "--outputs", "features"]) == 0
    assert '{"features", "float32", 4' in (tmp_path / "out/src/plans.h").read_text()


def test_what_follows_the_cut_need_not_be_understood(tmp_path):
    path = write_param(tmp_path, "Input in 0 1 x 0=4 1=4 2=3\nReLU first 1 1 x a\nMystery second 1 1 a b")
    with pytest.raises(InputError, match="Mystery"):
        read_model(path)
    assert read_model(path, outputs=["a"]).output_shapes == {"a": (1, 3, 4, 4)}


@pytest.mark.parametrize("name", ["espnetv2", "shufflenet_v2", "densenet121"])
def test_every_listed_layer_can_be_an_output(name):
    graph = read_model(name, {None: "1x3x64x64"})
    layers = [layer for layer in Model(graph).layer_by_layer.layers if layer.problem.op != "copy"]
    part = read_model(graph, outputs=[layer.name for layer in layers])
    moved = [layer.name for layer in layers if part.output_shapes[layer.name] != layer.problem.result]
    assert all(name.startswith("transition") and name.endswith(".pool") for name in moved)  # ahead of their 1×1
    for layer in layers[:8]:
        kept = Model(read_model(graph, outputs=[layer.name])).layer_by_layer.layers
        last = [other.problem for other in kept if other.problem.op != "copy"][-1]
        assert (last.result, last.post) == (layer.problem.result, layer.problem.post)


def test_a_cut_model_gets_the_picks_of_the_whole(tmp_path, cache, capsys):
    path = tmp_path / "small.onnx"
    autotune.save_onnx(small_network(), path)
    autotune.tune(path, device="cpu", budget=1, cache=cache)
    name = Model(read_model(path)).layer_by_layer.layers[1].name
    part, session = read_model(path, outputs=[name]), autotune.load(path, cache, device="cpu", outputs=[name])
    inputs = part.random_inputs()
    assert worst_error(session.run(inputs), part.reference(inputs)) < 1e-5
    assert {layer.origin for layer in session.layers if layer.op != "copy"} == {"exact"}

    common = ["--model", str(path), "--outputs", name]
    assert run(["tune", *common, "--device", "cpu", "--budget", "1", "--cache", str(cache)]) == 0
    assert run(["cache", "check", *common, "--device", "cpu", "--cache", str(cache)]) == 0
    bundle = tmp_path / "app.atc"
    assert (
        run(
            [
                "cache",
                "export",
                *common,
                "--cache",
                str(cache),
                "--with-weights",
                "--no-binaries",
                "--output",
                str(bundle),
            ]
        )
        == 0
    )
    assert list(autotune.load(bundle).outputs) == [name]
    capsys.readouterr()
    for command in ("inspect", "run"):
        assert run([command, *common, "--json"]) == 0
        assert list(json.loads(capsys.readouterr().out)["outputs"]) == [name]
