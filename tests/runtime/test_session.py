import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from marks import slow
from networks import Net, random_network, small_network, start, worst_error

import autotune
from autotune.backends.opencl.discovery import find_opencl
from autotune.errors import InputError
from autotune.families import default_pick
from autotune.models import read_model
from autotune.planning.model import Model
from autotune.planning.plan import Decisions, Planned, Transfer, make_plan
from autotune.runtime.builder import Builder
from autotune.runtime.sources import Sources

GRAPHS = int(os.environ.get("AUTOTUNE_RANDOM_GRAPHS", "40"))


def forced(graph, machine, sides, cache):
    network = Model(graph).network()
    picks = tuple(default_pick(layer.problem, machine.devices[next(sides)]) for layer in network.layers)
    return start(Planned(network, machine, Decisions(picks, ("default",) * len(picks))), Sources(cache))


def assert_matches_onnxruntime(model, path, placement, cache, shapes=None):
    graph = read_model(model, shapes)
    inputs = graph.random_inputs()
    expected = onnxruntime.InferenceSession(path).run(list(graph.outputs), inputs)
    session = autotune.load(model, cache, device=placement, placement=placement, input_shapes=shapes)
    assert {layer.backend for layer in session.layers} == {placement}
    assert worst_error(session.run(inputs), dict(zip(graph.outputs, expected, strict=True))) < 1e-4


@pytest.mark.parametrize(
    ("name", "placement"),
    [
        *((name, "cpu") for name in ("espnetv2", "shufflenet_v2", "resnet18")),
        slow("espnetv2_seg", "cpu"),
        *(slow(name, "opencl") for name in ("espnetv2_seg", "shufflenet_v2")),
        ("resnet18", "opencl"),
    ],
)
def test_zoo_models_match_onnxruntime(name, placement, request, tmp_path, cache):
    request.getfixturevalue(f"{placement}_machine")
    autotune.save_onnx(read_model(name), tmp_path / "model.onnx")
    assert_matches_onnxruntime(name, tmp_path / "model.onnx", placement, cache)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("mobilenet_v2", "2x3x64x64"),
        ("squeezenet", "3x3x67x67"),
        ("crnn", "2x3x32x40"),
        slow("inception_v3", "1x3x107x107"),
    ],
)
def test_other_sizes_and_batches_match_onnxruntime(name, shape, tmp_path, cache):
    autotune.save_onnx(read_model(name, {None: shape}), tmp_path / "model.onnx")
    assert_matches_onnxruntime(name, tmp_path / "model.onnx", "cpu", cache, {None: shape})


@pytest.mark.parametrize("placement", ["cpu", slow("opencl")])
def test_a_trained_detector_matches_onnxruntime(placement, request, shared_data, cache):
    request.getfixturevalue(f"{placement}_machine")
    path = shared_data / "onnx" / "version-RFB-320.onnx"
    assert_matches_onnxruntime(path, path, placement, cache)


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_random_graphs_on_the_cpu(seed, cache):
    graph = random_network(seed)
    session = autotune.load(graph, cache, device="cpu")
    for inputs in (graph.random_inputs(0), graph.random_inputs(1)):
        assert worst_error(session.run(inputs), graph.reference(inputs)) < 1e-5


@pytest.mark.parametrize("seed", [seed if seed < 103 else slow(seed) for seed in range(100, 100 + GRAPHS // 5)])
@pytest.mark.slow
def test_any_mix_of_backends_gives_the_right_output(seed, opencl_machine, cache):
    graph, rng = random_network(seed, 12), random.Random(seed)
    for mix in range(6):
        session = forced(graph, opencl_machine, iter(lambda: rng.choice(["cpu", "opencl"]), None), cache)
        inputs = graph.random_inputs(mix)
        assert worst_error(session.run(inputs), graph.reference(inputs)) < 1e-5


def test_tensors_stay_on_the_device_between_its_layers(opencl_machine):
    network = Model(small_network()).network()
    plan = make_plan(
        network, opencl_machine, [default_pick(la.problem, opencl_machine.beside) for la in network.layers]
    )
    assert [step.to_device for step in plan.steps if isinstance(step, Transfer)] == [True, False]


def test_a_gpu_program_is_stored_as_a_binary_and_runs_from_it(opencl_machine, cache):
    machine = replace(opencl_machine, beside=replace(opencl_machine.beside, kind="GPU"))
    graph, builder = small_network(size=7), Builder(machine, cache)
    forced(graph, machine, iter(lambda: "opencl", None), cache)
    queue = machine.context(builder.engine(), with_device=True).queue
    (binary,) = builder.stored(machine.beside, queue.programs)
    queue.programs.clear()
    session, inputs = forced(graph, machine, iter(lambda: "opencl", None), cache), graph.random_inputs()
    assert set(queue.programs) == set(binary.symbols)
    assert worst_error(session.run(inputs), graph.reference(inputs)) < 1e-5


@pytest.mark.slow
def test_the_pocl_that_comes_with_pyopencl_runs_a_model(cache):
    embedded = [index for index, device in enumerate(find_opencl()) if device.driver.startswith("3.0-rc")]
    if not embedded:
        pytest.skip("pyopencl has no PoCL of its own on this platform")
    graph, inputs = small_network(), small_network().random_inputs()
    session = autotune.load(graph, cache, device=f"opencl:{embedded[0]}", placement="opencl")
    assert worst_error(session.run(inputs), graph.reference(inputs)) < 1e-5


def test_outputs_that_are_inputs_constants_or_each_other(cache):
    net = Net()
    x = net.input("x", (2, 3))
    y = net.add("relu", x)
    graph, inputs = net.done(x, net.constant(net.random(4)), y, y), net.random_inputs()
    outputs = autotune.load(graph, cache, device="cpu").run(inputs)
    assert worst_error(outputs, graph.reference(inputs)) == 0
    assert not np.shares_memory(outputs["y"], inputs["x"])


def test_inputs_of_any_layout_and_type_are_accepted(cache):
    graph = small_network()
    session, x = autotune.load(graph, cache, device="cpu"), graph.random_inputs()["x"]
    expected = session.run({"x": x})["y"]
    for given in (np.asfortranarray(x), x.astype(np.float64), x.tolist(), np.repeat(x, 2, axis=3)[..., ::2]):
        assert np.array_equal(session.run({"x": given})["y"], expected)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "'x' is missing"),
        ({"X": 0}, "did you mean 'x'"),
        ({"x": np.zeros((1, 3, 12, 11))}, "give 1x3x12x12"),
        ({"x": np.zeros((1, 3, 12, 12), complex)}, "real numbers"),
        (np.zeros((1, 3, 12, 12)), "by name"),
    ],
)
def test_bad_inputs_are_named(inputs, message, cache):
    with pytest.raises(InputError, match=message):
        autotune.load(small_network(), cache, device="cpu").run(inputs)


def test_threads_share_sessions_and_the_pool(cache):
    graph = small_network(size=64)
    sessions = [autotune.load(graph, cache, device="cpu") for _ in range(2)]
    cases = [(inputs := graph.random_inputs(seed), sessions[0].run(inputs)["y"]) for seed in range(4)]

    def check(turn):
        inputs, expected = cases[turn % 4]
        return np.array_equal(sessions[turn % 3 % 2].run(inputs)["y"], expected)

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(check, range(600)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_run(cache):
    graph = small_network(size=64)
    session, inputs = autotune.load(graph, cache, device="cpu"), graph.random_inputs()
    expected = session.run(inputs)["y"]
    if (child := os.fork()) == 0:
        signal.alarm(20)
        os._exit(0 if np.array_equal(session.run(inputs)["y"], expected) else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_workers_sleep_between_runs_and_denormals_come_back(cache):
    graph = small_network(size=64)
    autotune.load(graph, cache, device="cpu").run(graph.random_inputs())
    assert np.float32(1e-38) / np.float32(100) > 0
    time.sleep(0.3)  # BLAS threads of earlier tests spin too
    used = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - used < 0.1


def test_loading_creates_no_cache(cache):
    autotune.load(small_network(), cache, device="cpu")
    assert not cache.exists()
