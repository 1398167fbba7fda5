import numpy as np
import pytest
from networks import Net, random_network, small_network, start, worst_error

import autotune
from autotune.cli.app import run
from autotune.errors import AutotuneWarning, InputError
from autotune.families import default_pick
from autotune.ops.dtypes import FP16
from autotune.planning.model import Model
from autotune.planning.plan import Decisions, Planned
from autotune.planning.precision import needing_fp32
from autotune.runtime.sources import Sources
from autotune.tuning.stages.sensitivity import Sensitivity

pytestmark = pytest.mark.usefixtures("opencl_machine")
ON_DEVICE = {"device": "opencl", "placement": "opencl"}


def chain(*middle):
    """Convolutions, of which the third has its weights and then its bias changed."""
    net = Net()
    x = net.input("x", (1, 8, 6, 6))
    for index in range(6):
        scale, shift = middle if index == 2 else (1 / middle[0], 0) if index == 3 else (1, 0)
        weights = net.random(8, 8, 1, 1, scale=8**-0.5)
        weights -= weights.mean(axis=1, keepdims=True) * (index == 3)  # which cancels the shift
        x = net.add("add", net.add("conv2d", x, weights * scale, name=f"conv{index}"), net.random(1, 8, 1, 1) + shift)
    return net.done(net.add("reduce", x, axes=(3,)))


def sensitivity(graph, tolerance=1e-2, scale=1):
    inputs = {"x": scale * graph.random_inputs()["x"]}
    return Sensitivity(Model(graph).layer_by_layer, FP16, [(inputs, graph.reference(inputs))], tolerance, lambda: True)


def test_only_the_layers_that_overflow_or_lose_too_much_stay_in_fp32():
    assert sensitivity(chain(1, 0)).reasons == {}
    assert "largest value" in sensitivity(chain(1e3, 0), scale=100).reasons["conv2"]
    assert "weights overflow" in needing_fp32(Model(chain(1e6, 0)).layer_by_layer, FP16)["conv2"]
    assert sensitivity(chain(1, 2000)).reasons.keys() == {"conv2", "conv3"}
    assert sensitivity(chain(1, 0), tolerance=1e-6).reasons.keys() >= {f"conv{index}" for index in range(6)}


def test_tightening_ends_with_every_layer_in_fp32():
    found = sensitivity(chain(1, 0))
    while found.tighten():
        pass
    assert found.reasons.keys() == {layer.name for layer in Model(chain(1, 0)).layer_by_layer.layers}


def test_computed_indices_stay_exact(cache):
    net = Net()
    indices = net.add("add", net.add("reduce", net.input("x", (3, 2)), axes=(1,), kind="sum"), 4001.0)
    graph = net.done(net.add("gather", np.arange(5000.0), indices, axis=0))
    with pytest.warns(AutotuneWarning, match="not been checked in fp16"):
        session = autotune.load(graph, cache, precision="fp16", **ON_DEVICE)
    assert session.run({"x": [[0, 0], [1, 1], [3, 3]]})["y"].ravel().tolist() == [4001, 4003, 4007]


def test_a_tune_checks_the_users_samples_names_what_stays_and_is_off_unless_asked_for(cache, tmp_path, capsys):
    graph, model = chain(1e3, 0), tmp_path / "model.onnx"
    autotune.save_onnx(graph, model)
    small, large = ({"x": scale * graph.random_inputs()["x"]} for scale in (1, 100))
    np.save(tmp_path / "small.npy", small["x"])
    np.savez(tmp_path / "large.npz", **large)
    options = ["--device", "opencl", "--placement", "opencl", "--precision", "fp16", "--budget", "0.1"]
    samples = ["--input", f"x={tmp_path / 'small.npy'}", "--input", str(tmp_path / "large.npz")]
    assert run(["tune", "--model", str(model), "--cache", str(cache), *options, *samples]) == 0
    half, full = (autotune.load(model, cache, precision=precision, **ON_DEVICE) for precision in ("fp16", "fp32"))
    third = [layer.name for layer in half.layers if layer.op == "conv2d"][2]
    assert [layer.name for layer in half.layers if layer.precision == "fp32"] == [third]
    assert third in capsys.readouterr().out.partition("Stays in fp32")[2]
    assert 1e-5 < worst_error(half.run(large), graph.reference(large)) < 1e-2
    assert worst_error(full.run(large), graph.reference(large)) < 1e-5
    assert {layer.precision for layer in full.layers} == {"fp32"}

    assert (
        run(
            [
                "cache",
                "export",
                "--cache",
                str(cache),
                "--model",
                str(model),
                "--with-weights",
                "--output",
                str(tmp_path / "a.atc"),
            ]
        )
        == 0
    )
    bundled = autotune.load(tmp_path / "a.atc", precision="fp16", **ON_DEVICE)
    assert np.array_equal(bundled.run(large)["y"], half.run(large)["y"])


def test_a_device_that_loses_more_than_numpy_did_has_the_last_word(cache, monkeypatch):
    monkeypatch.setattr("autotune.tuning.stages.sensitivity.MARGIN", 1e6)
    report = autotune.tune(small_network(), cache=cache, budget=0.1, precision="fp16", tolerance=1e-5, **ON_DEVICE)
    assert report.max_error < 1e-5
    assert report.kept_in_fp32


@pytest.mark.filterwarnings("ignore:.*checked in fp16")
def test_halves_take_about_half_the_memory(cache):
    net = Net()
    x = net.input("x", (1, 3, 32, 32))
    for _ in range(3):
        x = net.add("relu", net.conv(x, 32, 3))
    graph = net.done(net.add("reduce", x, axes=(2, 3)))
    half, full = (autotune.load(graph, cache, precision=precision, **ON_DEVICE) for precision in ("fp16", "fp32"))
    assert 0.5 <= half.device_bytes / full.device_bytes < 0.55


@pytest.mark.parametrize("seed", range(4))
def test_any_mix_of_sides_and_precisions(seed, opencl_machine, cache):
    graph, machine, generator = random_network(seed), opencl_machine.in_precision("fp16"), np.random.default_rng(seed)
    network, inputs = Model(graph).network(), graph.random_inputs()
    sides = generator.choice(["cpu", "opencl"], len(network.layers), p=[0.2, 0.8])
    picks = tuple(default_pick(a.problem, machine.devices[b]) for a, b in zip(network.layers, sides, strict=True))
    kept = frozenset(layer.name for layer in network.layers if generator.random() < 0.2)
    session = start(Planned(network, machine, Decisions(picks, ("",) * len(picks), in_fp32=kept)), Sources(cache))
    assert worst_error(session.run(inputs), graph.reference(inputs)) < 1e-2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"precision": "half"}, "unknown precision"),
        ({"tolerance": 0.1}, "add --precision auto"),
        ({"precision": "fp16", "tolerance": -1}, "positive relative error"),
        ({"inputs": {"x": np.full((1, 3, 12, 12), np.nan)}}, "NaN"),
        ({"inputs": [{"x": np.ones((1, 3, 12, 12))}, {"x": np.ones(3)}]}, "has the shape 3; give 1x3x12x12"),
    ],
)
def test_bad_requests(settings, message, cache):
    with pytest.raises(InputError, match=message):
        autotune.tune(small_network(), cache=cache, **{"device": "opencl"} | settings)
    assert not cache.exists()
