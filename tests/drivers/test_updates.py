"""What is shipped for a phone's driver, and what happens once that driver is updated."""

import re
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest
from boards import Phone
from libraries import build, run_example
from mock_driver import MockDriver
from networks import Net, worst_error
from simulation import DESK, GPU

import autotune
from autotune.backends.backend import backend_of
from autotune.cache import Store
from autotune.cache.binaries import Binary, all_binaries, save_binaries
from autotune.cli.app import run
from autotune.remote.session import load_remote
from autotune.runtime.builder import Builder
from autotune.runtime.run_options import RunOptions

NEW = {"version": "OpenCL 3.0 v1.r44p0-01eac0"}
FAULTY = {"version": "OpenCL 3.0 v1.r46p0-01eac0", "miscompiles": "pointwise"}
LOAD = """
import sys, autotune
from networks import worst_error
from autotune.models import read_model
graph = read_model(sys.argv[1])
session = autotune.load(*sys.argv[2:], device="opencl", placement="opencl")
inputs = graph.random_inputs(1)
assert worst_error(session.run(inputs), graph.reference(inputs)) < 1e-5
print(*{layer.backend for layer in session.layers})
"""
CHOOSE = """
import sys, numpy as np, autotune
from autotune import functional
picker = autotune.Picker(sys.argv[1], "opencl", placement="opencl")
x, w = (np.random.default_rng(0).random(shape, np.float32) for shape in ((6, 16), (8, 16)))
choice = picker.choose("dense", "6x16x8")
np.testing.assert_allclose(choice(x, w), x @ w.T, 1e-5)
np.testing.assert_allclose(choice.bind(w)(x), x @ w.T, 1e-5)
np.testing.assert_allclose(functional.dist(x, x + 1, picker=picker), x.size**0.5, 1e-5)
"""
net = Net()
GRAPH = net.done(net.add("softmax", net.add("dense", net.input("x", (6, 16)), net.random(8, 16)), axis=1))


def kernels_in(content):
    return set(re.findall(rb"__kernel [^;{]*?void (\w+)\(", content))


@pytest.fixture(scope="module")
def shipped(installed_opencl, tmp_path_factory):
    """A model that is tuned on the mock, its bundle and its library, which were made with no GPU attached."""
    folder = tmp_path_factory.mktemp("shipped")
    files = {name: folder / name for name in ("model.onnx", "cache.atc", "bundle.atc", "library")}
    model, cache, bundle, library = files.values()
    autotune.save_onnx(GRAPH, model)
    mock, usual = MockDriver(folder), ("--model", model, "--cache", cache)
    mock.settings["name"] = "Mali-G710"  # so that no other test's driver takes the place of this one's kernels
    tune = f"""
import autotune, autotune.tuning.measure.thermostat, pytest, simulation
autotune.tuning.measure.thermostat.RISE_SECONDS = 0
simulation.use_work_time(pytest.MonkeyPatch())
print(autotune.tune({str(model)!r}, "opencl", 10, {str(cache)!r}, placement="opencl", shipped=False).trials)
"""
    trials = int(mock.python("-c", tune, launch_us=20).stdout)
    assert trials > 2, "some candidates must lose, and be left out"
    for command in (("export", "--output", library), ("cache", "export", "--with-weights", "--output", bundle)):
        assert run([*map(str, (*command, *usual))]) == 0
    return SimpleNamespace(mock=mock, model=model, cache=cache, bundle=bundle, example=build(library) / "example")


def builds(mock):
    """What was slow since the last call."""
    return [event.split()[0] for event in mock.events() if event != "binary"]


@pytest.mark.slow
def test_only_the_plans_kernels_are_shipped(shipped):
    (plan,) = Store(shipped.cache).read().plans.values()
    for file in (shipped.cache, shipped.bundle):
        held = [binary.content for binary in all_binaries(file) if binary.content.startswith(b"OpenCL")]
        assert len(kernels_in(b"".join(held))) == len(plan.layers) == 2
    assert len(kernels_in((shipped.example.parents[1] / "src/plans.h").read_bytes().replace(b'"\n"', b""))) == 2


@pytest.mark.slow
def test_the_library_checks_and_keeps_what_a_new_driver_builds(shipped, tmp_path):
    mock, weights = shipped.mock, shutil.copy(shipped.example.with_name("model.weights"), tmp_path)

    def start(*options, **settings):
        mock.events()
        printed = run_example(
            [shipped.example, "--weights", weights, *options], GRAPH, tmp_path, **mock.environment(**settings)
        )
        return printed, builds(mock)

    printed, slow = start()
    assert ("from binaries" in printed, slow, list(tmp_path.glob("*.opencl"))) == (True, [], [])
    for expected in (["source", "compile", "compile"], []):
        printed, slow = start(**NEW)
        assert (f"from {'source' if expected else 'binaries'}" in printed, slow) == (True, expected)
    (kept,) = tmp_path.glob("*.opencl")
    whole = kept.read_bytes()
    for damaged in (b"", whole[:-1], whole[:60] + b"?" + whole[61:]):
        kept.write_bytes(damaged)
        assert "from source" in start(**NEW)[0]
    for expected in (["source", "compile", "compile"], []):
        printed, slow = start(**FAULTY)
        assert ("is not used: its driver gives wrong values" in printed, slow) == (True, expected)

    (tmp_path / "own").mkdir()
    for folder, second in ((tmp_path / "own", "binaries"), ("", "source"), (tmp_path / "absent", "source")):
        assert "from source" in start("--keep-in", folder, **NEW)[0]
        assert f"from {second}" in start("--keep-in", folder, **NEW)[0]


@pytest.mark.slow
def test_a_session_checks_what_a_new_driver_builds(shipped, tmp_path):
    def start(*files, **settings):
        shipped.mock.events()
        finished = shipped.mock.python("-c", LOAD, shipped.model, *files, **settings)
        return finished.stdout.strip(), "wrong values" in finished.stderr, len(builds(shipped.mock))

    assert start(shipped.bundle) == ("opencl", False, 0)
    assert [start(shipped.bundle, **NEW) for _ in range(2)] == [("opencl", False, 3), ("opencl", False, 0)]
    assert [start(shipped.bundle, **FAULTY) for _ in range(2)] == [("cpu", True, 3), ("cpu", True, 0)]
    assert start(shipped.model, shipped.cache, **FAULTY | {"version": "OpenCL 3.0 v1.r47p0"}) == ("cpu", True, 3)


@pytest.mark.slow
@pytest.mark.parametrize(("kernel", "warned"), [("pointwise", ["dense"]), ("dist", ["dist"]), ("nothing", [])])
def test_a_choice_checks_what_a_new_driver_builds(shipped, kernel, warned):
    said = shipped.mock.python("-c", CHOOSE, shipped.cache, version=f"OpenCL 3.0 {kernel}", miscompiles=kernel).stderr
    assert re.findall(r"Warning: (\w+) .* runs on the CPU .* wrong values", said) == warned


@pytest.mark.slow
@pytest.mark.parametrize(("kernel", "backend"), [("pointwise", "cpu"), ("nothing", "opencl")])
def test_a_remote_session_checks_what_a_new_driver_builds(shipped, tmp_path, monkeypatch, recwarn, kernel, backend):
    driver = shipped.mock.environment(version=f"OpenCL 3.0 remote {kernel}", miscompiles=kernel)
    board = Phone(tmp_path, {"getprop": "true"}, driver)
    monkeypatch.setenv("AUTOTUNE_ADB", board.client["AUTOTUNE_ADB"])
    session = load_remote(RunOptions(shipped.model, shipped.cache, device=board.name, placement="opencl"))
    inputs = GRAPH.random_inputs(1)
    assert worst_error(session.run(inputs), GRAPH.reference(inputs)) < 1e-5
    assert {layer.backend for layer in session.layers} == {backend}
    assert any("wrong values" in str(warning.message) for warning in recwarn) == (backend == "cpu")


def test_the_first_releases_binaries_serve_only_the_driver_that_its_cache_describes(cache):
    Store(cache).open_for_tuning({GPU.key: GPU.description})
    save_binaries(cache, [Binary(f"{backend_of(GPU).target(GPU)}/{GPU.driver}", ("kernel",), b"code")])
    updated, builder = replace(GPU, version="OpenCL 3.0 v1.r44p0"), Builder(DESK, cache)
    assert updated.key == GPU.key
    assert [len(builder.stored(device, ["kernel"])) for device in (GPU, updated)] == [1, 0]
