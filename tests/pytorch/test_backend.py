"""Torch as a backend. `torch:separate` is its CPU device behind copies, which takes the path of a GPU."""

import random
from dataclasses import replace

import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="the torch extra is not installed")

from contract import PROBLEMS, draw_cases, failures
from networks import random_network, small_network, start, worst_error
from torch_modules import Calls, assert_close

import autotune
from autotune.backends.machine import find_machine
from autotune.backends.torch import discovery as devices
from autotune.backends.torch.settings import exact_on
from autotune.cache import Store, TransferCosts
from autotune.cli.app import run
from autotune.errors import InputError
from autotune.families import all_families, default_pick
from autotune.ops import make_problem
from autotune.planning.model import Model
from autotune.planning.plan import Decisions, Planned, Transfer
from autotune.runtime.sources import Sources
from autotune.selection.lookup import key_of

PRESENT = [torch.accelerator.current_accelerator().type] if torch.accelerator.is_available() else []
LIBRARY = all_families()["torch/library"]


@pytest.fixture(params=list(dict.fromkeys(["torch", "torch:separate", "cuda", "mps", "xpu", *PRESENT])))
def device(request):
    if not request.param.startswith("torch") and not getattr(torch, request.param).is_available():
        pytest.skip(f"this torch has no {request.param} device")
    return request.param


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    cache = tmp_path_factory.mktemp("torch") / "tuned.atc"
    return cache, autotune.tune(small_network(), device="torch:separate", budget=6, cache=cache)


def settings():
    backends = torch.backends
    precisions = [part.fp32_precision for part in (backends.mkldnn.matmul, backends.mkldnn.conv, backends.cuda.matmul)]
    flags = backends.mkldnn.enabled, backends.cudnn.enabled, backends.cudnn.benchmark, torch.is_grad_enabled()
    return torch.get_num_threads(), torch.is_autocast_enabled("cpu"), *precisions, *flags


def test_contract(device, cache):
    machine = find_machine(device)
    assert failures(machine, draw_cases(LIBRARY, machine.beside, PROBLEMS, 2), cache) == []


def test_it_runs_every_problem_that_the_cpu_does():
    ours = {op for family in all_families().values() if family.backend == "cpu" for op in family.operators}
    assert ours <= set(LIBRARY.operators)


@pytest.mark.parametrize("seed", range(3))
def test_any_placement_gives_the_same_outputs(device, seed, cache):
    graph, machine, generator = random_network(seed), find_machine(device), random.Random(seed)
    network = Model(graph).network()
    sides = [generator.choices([machine.cpu, machine.beside], [seed, 2])[0] for _ in network.layers]
    picks = tuple(default_pick(layer.problem, side) for layer, side in zip(network.layers, sides, strict=True))
    session = start(Planned(network, machine, Decisions(picks, ("default",) * len(picks))), Sources(cache))
    for inputs in map(graph.random_inputs, range(2)):
        assert worst_error(session.run(inputs), graph.reference(inputs)) < 1e-5


def test_tensors_stay_on_the_device_and_its_layers_are_captured_together(cache, monkeypatch):
    captured, machine, network = [], find_machine("torch:separate"), Model(small_network()).network()
    monkeypatch.setattr(devices, "replayable", lambda _, work: (work(), captured.append(work), work)[2])
    picks = tuple(default_pick(layer.problem, machine.beside) for layer in network.layers)
    planned = Planned(network, machine, Decisions(picks, ("default",) * len(picks)))
    transfers = [step.to_device for step in planned.plan().steps if isinstance(step, Transfer)]
    assert transfers == [True] + [False] * len(network.output_layers)
    inputs = small_network().random_inputs()
    assert worst_error(start(planned, Sources(cache)).run(inputs), small_network().reference(inputs)) < 1e-5
    assert len(captured) == 1 < len(network.layers)


def test_backward_views_and_layers_with_no_kernel_work_beside_it(device):
    module, x = Calls(lambda x: (x.relu().flip(1, 2).cumsum(1) * 2, x.flip(0))).eval(), torch.randn(2, 3, 4)
    assert_close(autotune.load(module, example_inputs=x, device=device, placement="torch").run({"x": x}), module(x))


def test_it_computes_in_fp32_and_puts_every_setting_back(monkeypatch):
    seen, conv2d, graph = set(), torch.nn.functional.conv2d, small_network()
    monkeypatch.setattr(torch.nn.functional, "conv2d", lambda *a, **k: seen.add(settings()[1:4]) or conv2d(*a, **k))
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    session, before = autotune.load(graph, device="torch", placement="torch", threads=1), settings()
    with torch.backends.flags(fp32_precision="tf32"), torch.autocast("cpu"):
        unusual = settings()
        outputs = session.run(graph.random_inputs())
        assert settings() == unusual != before
    assert settings() == before and seen == {(False, "ieee", "ieee")}
    assert worst_error(outputs, graph.reference(graph.random_inputs())) < 1e-5


def test_tf32_is_off_on_cuda_and_then_as_it_was():
    def precisions():
        return torch.backends.cudnn.conv.fp32_precision, torch.backends.cuda.matmul.fp32_precision

    torch.set_float32_matmul_precision("high")
    try:
        with exact_on("cuda"):
            assert precisions() == ("ieee", "ieee")
        assert precisions() == ("tf32", "tf32") and torch.backends.cudnn.allow_tf32
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")
        torch.backends.cuda.matmul.fp32_precision = torch.backends.mkldnn.matmul.fp32_precision = "none"


def test_a_tune_measures_both_sides_and_the_copies(tuned):
    cache, report = tuned
    contents, device = Store(cache).read(), find_machine("torch:separate").beside
    assert report.latency_ms.keys() == {"tuned", "untuned", "cpu", "torch"} and report.max_error < 1e-5
    assert report.failed == 0 and all(row["ms"]["torch"] > 0 for row in report.operators)
    assert contents.links[device.key].upload(1 << 20) > 0
    session = autotune.load(small_network(), cache, "torch:separate", placement="torch")
    assert {(layer.backend, layer.origin) for layer in session.layers} == {("torch", "exact")}


def test_it_wins_by_its_records_and_only_when_asked_for(tuned, cache):
    cache.write_bytes(tuned[0].read_bytes())
    device, graph = find_machine("torch:separate").beside, small_network()
    layer = max(autotune.load(graph, cache, "torch:separate", placement="torch").layers, key=lambda x: x.op == "conv2d")
    key = key_of(make_problem(layer.op, layer.shape), device)

    def backends(asked, copy_ms):
        with Store(cache).editing() as (contents, _):
            contents.rows["plans"].clear()
            contents.links[device.key] = TransferCosts(copy_ms, copy_ms, 0.0, 0.0, 0.0, 0.0)
            for own in [own for own in contents.records if own.device == device.key]:
                contents.records[own] = [replace(contents.records[own][0], time_ms=1e-6 if own == key else 1e3)]
        choice = autotune.Picker(cache, asked).choose(layer.op, layer.shape)
        return choice.backend, {planned.backend for planned in autotune.load(graph, cache, asked).layers}

    assert backends("torch:separate", 0.0) == ("torch", {"cpu", "torch"})
    assert backends("torch:separate", 50.0) == backends("auto", 0.0) == ("cpu", {"cpu"})


def test_what_ships_never_needs_torch(tuned, tmp_path, capsys):
    autotune.save_onnx(small_network(), model := tmp_path / "small.onnx")
    given, bundle = ["--model", str(model), "--cache", str(tuned[0])], str(tmp_path / "app.atc")
    assert run(["export", *given, "--output", str(tmp_path / "library"), "--placement", "torch"]) == 2
    assert "cannot run layers in torch" in capsys.readouterr().err
    assert run(["cache", "export", *given, "--with-weights", "--no-binaries", "--output", bundle]) == 0
    assert "in torch" in capsys.readouterr().err
    assert all(
        layer.family.startswith("cpu")
        for _, plan in Store(tmp_path / "app.atc").read().plans.items()
        for layer in plan.layers
    )
    assert np.isfinite(next(iter(autotune.load(bundle).run(small_network().random_inputs()).values()))).all()
    for command in (["show"], ["prune", "--dry-run"], ["check", *given[:2]]):
        assert run(["cache", *command, *given[2:]]) == 0


@pytest.mark.parametrize("name", ["cuda", "cuda:99", "mps", "xpu", "npu", "mlu:0"])
def test_a_device_that_this_torch_lacks_is_named(name):
    kind = name.partition(":")[0]
    if hasattr(torch, kind) and getattr(torch, kind).is_available() and "99" not in name:
        pytest.skip(f"this torch has a {kind} device")
    with pytest.raises(InputError, match=rf"no ({kind} )?device"):
        autotune.load(small_network(), device=name)
