"""The paths that a GPU takes through torch's backend, on `torch:separate` and stand-ins for CUDA."""

import shutil
import threading
from dataclasses import replace

import pytest

torch = pytest.importorskip("torch", reason="the torch extra is not installed")

from contract import PROBLEMS, draw_cases, failures
from networks import random_network, small_network, start, worst_error
from pytorch.cuda_stand_in import capture_graphs, fused_tails, round_to_tf32

import autotune
from autotune.backends.machine import find_machine
from autotune.backends.torch.device import TorchDevice
from autotune.backends.torch.fusions import IN_CUDA
from autotune.families import all_families, default_pick
from autotune.graph.layers import lone_layer
from autotune.ops.catalogue import parse_problem
from autotune.ops.dtypes import DTYPES
from autotune.planning.model import Model
from autotune.planning.plan import Decisions, Planned
from autotune.runtime.sources import Sources
from autotune.tuning.measure.harness import isolated

LIBRARY = all_families()["torch/library"]
CONVOLUTION = "conv2d 2x8x5x7 out_channels=12 kernel=3 padding=1,0,1,1"


def on_torch(graph, machine, cache):
    network = Model(graph).network()
    picks = tuple(default_pick(layer.problem, machine.beside) for layer in network.layers)
    return start(Planned(network, machine, Decisions(picks, ("default",) * len(picks))), Sources(cache))


def cases(machine, texts, config):
    for layer in (isolated(lone_layer(parse_problem(text))) for text in texts):
        pick = LIBRARY.pick(layer.problem, machine.beside, config)
        yield layer, pick, pick.launch(layer, machine.beside)


@pytest.mark.parametrize("seed", range(3))
def test_a_graph_that_is_replayed_sees_new_inputs(seed, cache, monkeypatch):
    graphs, graph = capture_graphs(monkeypatch), random_network(seed)
    session = on_torch(graph, find_machine("torch:separate"), cache)
    for inputs in map(graph.random_inputs, range(2)):
        assert worst_error(session.run(inputs), graph.reference(inputs)) < 1e-5
    assert len(graphs) == 1


def test_each_capture_has_a_thread_and_so_plans_of_cudnn_of_its_own(cache, monkeypatch):
    graphs = capture_graphs(monkeypatch)
    for _ in range(2):
        on_torch(small_network(), find_machine("torch:separate"), cache).run(small_network().random_inputs())
    assert len({threading.current_thread(), *(graph.thread for graph in graphs)}) == 3


def test_layers_in_a_row_copy_nothing(cache, monkeypatch):
    """Not where the plan pads its pixels, as it does at 256 channels, nor where only the input tells the format."""
    nn = torch.nn
    layers = nn.Conv2d(8, 256, 3), nn.PReLU(256), nn.MaxPool2d(2), nn.Conv2d(256, 8, 1), nn.AdaptiveAvgPool2d(1)
    module, x = nn.Sequential(*layers).eval(), torch.randn(1, 8, 18, 18)
    graphs = capture_graphs(monkeypatch)
    session = autotune.load(module, cache, "torch:separate", example_inputs=(x,), placement="torch")
    torch.testing.assert_close(session.run({"input": x})["output"], module(x).detach())
    names = graphs[0].names
    assert not {"copy_", "clone"} & set(names[names.index("convolution") : names.index("mean")])


def test_fused_tails(cache, monkeypatch, tmp_path):
    if not shutil.which("clang"):
        pytest.skip("clang is not installed")
    tails = "add:c,sub:t,rsub:s,mul:c,div:t,relu", "add:c,prelu:c,leaky_relu:0.1,clip:-inf:0.7,hardswish,silu"
    tails += ("hardsigmoid:0.2:0.5,sigmoid,tanh,gelu",)
    assert {link.partition(":")[0] for tail in tails for link in tail.split(",")} == IN_CUDA.keys()
    compiled = [*(f"{CONVOLUTION} post={tail}" for tail in tails), "add 2x5x3x3 1x5x1x1 post=prelu:c"]
    in_cudnn = [f"{CONVOLUTION} post={tail}" for tail in ("add:c,relu", "add:c,add:t,relu")]
    machine = find_machine("torch:separate")
    with fused_tails(monkeypatch, tmp_path):
        drawn = [*cases(machine, compiled, {"tail": "kernel"}), *cases(machine, in_cudnn, {"tail": "cudnn"})]
        assert failures(machine, drawn, cache) == []
        for text, tail in ((f"{CONVOLUTION} post=add:c,mul:t,relu", "cudnn"), ("exp 4x4 post=relu", "kernel")):
            assert LIBRARY.pick(parse_problem(text), machine.beside, {"tail": tail}) is None


@pytest.mark.parametrize("precision", ["fp16", pytest.param("bf16", marks=pytest.mark.slow)])
@pytest.mark.parametrize("device", ["torch:separate", *["cuda"] * torch.cuda.is_available()])
def test_contract_in_halves(device, precision, cache):
    machine, drawn = find_machine(device).in_precision(precision), []
    for layer, pick, _ in draw_cases(LIBRARY, machine.beside.in_precision("fp32"), PROBLEMS[::2], 1):
        if not layer.problem.structure:
            pick = LIBRARY.pick(layer.problem, machine.beside, pick.config | {"math": "half"}) or pick
            stored = [view.buffer for at, view in enumerate(layer.operands) if at not in layer.problem.weights]
            layer = layer.stored_as(DTYPES[precision], {*stored[len(drawn) % 2 :], layer.result.buffer}, weights=True)
            drawn.append((layer, pick, pick.launch(layer, machine.beside)))
    assert sum(pick.config["math"] == "half" for _, pick, _ in drawn) > 15
    assert failures(machine, drawn, cache) == []


def test_tf32_is_on_for_its_layers_alone_and_passes_their_check(cache, monkeypatch):
    round_to_tf32(monkeypatch)
    exact, graph = find_machine("torch:separate"), small_network()
    machine, inputs = exact.in_precision("tf32"), graph.random_inputs()
    texts = [f"{CONVOLUTION} post=add:c,relu", "conv2d 1x2x30x30 out_channels=64 kernel=1"]
    assert failures(machine, list(cases(machine, texts, {"math": "tf32"})), cache) == []
    narrow, wide = (
        worst_error(on_torch(graph, m, cache).run(inputs), graph.reference(inputs)) for m in (machine, exact)
    )
    assert wide < 1e-5 < narrow < 1e-2


@pytest.mark.slow
@pytest.mark.parametrize(("tolerance", "is_narrow"), [(0.1, True), (1e-5, False)])
def test_a_tune_keeps_the_tolerance(tolerance, is_narrow, cache):
    graph, options = small_network(), {"precision": "bf16", "placement": "torch"}
    report = autotune.tune(graph, device="torch:separate", budget=2, cache=cache, tolerance=tolerance, **options)
    session, inputs = autotune.load(graph, cache, "torch:separate", **options), graph.random_inputs(7)
    assert any(layer.precision == "bf16" for layer in session.layers if layer.op == "conv2d") == is_narrow
    assert max(report.max_error, worst_error(session.run(inputs), graph.reference(inputs))) <= tolerance


@pytest.mark.parametrize("kind", ["CPU", "GPU"])
def test_times_in_each_format_have_a_key_of_their_own(kind):
    plain = TorchDevice("any", kind, "cuda:0", True, 1, "")
    devices = [plain.in_precision(name) for name in ("fp32", "tf32", "bf16", "fp16")]
    assert [replace(plain, allowed="fp16").on_cores(device.core_set) for device in devices] == devices
    assert plain.core_set == {"CPU": "1", "GPU": ""}[kind]
