"""Tunes that build, check and time real kernels."""

import os
import time
from dataclasses import replace

import numpy as np
import pytest
from networks import Net, small_network, worst_error
from planted import FAULTS, plant_faulty
from simulation import simulated_tune

import autotune
from autotune.backends.machine import find_machine
from autotune.cache import Store
from autotune.errors import InputError
from autotune.families import default_pick
from autotune.ops import make_problem
from autotune.planning.model import Model
from autotune.remote import board
from autotune.runtime.builder import Builder
from autotune.runtime.sources import Sources
from autotune.selection import plan_keys
from autotune.tuning.budget import parse_budget
from autotune.tuning.measure import measurer
from autotune.tuning.measure.worker import Worker


@pytest.fixture(autouse=True)
def defaults_of_the_planted_families():
    default_pick.cache_clear()
    yield
    default_pick.cache_clear()


def tune(model, cache, device="cpu", **settings):
    return autotune.tune(model, device, cache=cache, shipped=False, **settings)


def trials_of(cache, device):
    return [trial for trials in Store(cache).trials(device.key, device.core_set).values() for trial in trials]


def assert_runs(graph, cache, **settings):
    session, inputs = autotune.load(graph, cache, **settings), graph.random_inputs(5)
    assert worst_error(session.run(inputs), graph.reference(inputs)) < 1e-4
    return session


def test_tune_then_choose_and_load(cache):
    graph, picker = small_network(size=24), autotune.Picker(cache, "cpu", shipped=False)
    problems = Model(graph).layer_by_layer.distinct
    assert {picker.choose(problem.op, problem.shape_text).origin for problem in problems} == {"default"}

    report = tune(graph, cache, budget=7)
    assert (report.problems, report.latency_ms.keys()) == (4, {"tuned", "untuned", "cpu"})
    assert report.trials > report.problems
    assert (report.failed, 0 < report.max_error < 1e-5) == (0, True)
    assert {picker.choose(problem.op, problem.shape_text).origin for problem in problems} == {"exact"}
    assert {layer.origin for layer in assert_runs(graph, cache, device="cpu").layers} == {"exact"}


@pytest.mark.parametrize("layout", ["nhwc,nhwc", "nchw,nhwc"])
def test_a_lone_problem_is_checked_in_its_own_layout(layout, cache):
    problem = make_problem("conv2d", (1, 5, 6, 7), out_channels=3, kernel=3, layout=layout)
    assert tune(problem, cache, budget=0.1).max_error < 1e-5


def test_a_layer_that_reads_backwards_is_tuned(cache):
    net = Net()
    flipped = net.add("slice", net.conv(net.input("x", (2, 3, 9, 11)), 20), axis=2, start=8, size=9, step=-1)
    assert tune(net.done(flipped), cache, budget=0.1).max_error < 1e-5


def test_an_output_that_random_input_leaves_undefined_does_not_pass_for_checked(cache):
    net = Net()
    graph = net.done(net.conv(net.add("sqrt", net.input("x", (1, 64, 2, 2))), 16))
    assert any("is finite" in note for note in simulated_tune(graph, cache, 0.1).notes)
    positive = {"x": np.ones((1, 64, 2, 2))}
    assert not any("is finite" in note for note in autotune.tune(graph, "cpu", 0.2, cache, inputs=positive).notes)


def test_a_model_that_overflows_fp32_on_random_input_is_still_tuned(cache):
    net = Net()
    logits = net.add("matmul", net.input("x", (4, 64)), net.random(64, 50, scale=10))
    report = tune(net.done(net.add("log", net.add("softmax", logits))), cache, budget=0.1)
    assert report.max_error < 1e-4
    assert any("overflow fp32" in note for note in report.notes)


def failures_by_family(cache, device):
    return {trial.family: trial.failure for trial in trials_of(cache, device) if trial.failure}


@pytest.mark.slow
def test_faulty_cpu_candidates_are_recorded_and_the_run_goes_on(cache, cpu_machine, tmp_path, monkeypatch):
    monkeypatch.setattr(measurer, "RUN_SECONDS", 0.5)
    plant_faulty(monkeypatch, tmp_path, "cpu", FAULTS)
    report = tune(make_problem("relu", (8, 64)), cache, budget=120)
    found = failures_by_family(cache, cpu_machine.cpu)
    expected = {"wrong": "wrong values", "lazy": "not written", "overrun": "out of bounds", "underrun": "out of bounds"}
    expected |= {
        "crash": "crashed (SIGSEGV)",
        "exit": "exited with status 7",
        "hang": "hung",
        "typo": "compiler failed",
    }
    assert found.keys() == expected.keys()
    assert [fault for fault in expected if expected[fault] not in found[fault]] == []
    assert (report.failed, report.max_error) == (len(FAULTS), 0)
    assert autotune.Picker(cache, "cpu").choose("relu", (8, 64)).family == "elementwise"


@pytest.mark.slow
def test_faulty_opencl_candidates_are_recorded_and_the_run_goes_on(cache, opencl_machine, tmp_path, monkeypatch):
    plant_faulty(monkeypatch, tmp_path, "opencl", ["wrong", "overrun", "typo"])
    (tmp_path / "spaces.yaml").write_text("opencl/elementwise: {lanes: 4, block: 1, group_columns: 1, group_rows: 2}")
    tune(
        make_problem("relu", (8, 64)), cache, "opencl", placement="opencl", budget=120, spaces=tmp_path / "spaces.yaml"
    )
    assert failures_by_family(cache, opencl_machine.beside).keys() == {"wrong", "overrun", "typo"}


def test_the_set_of_cores_is_searched_stored_and_applied(cache, monkeypatch):
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        pytest.skip("one core cannot pose as two kinds")
    machine = find_machine("cpu", 2)
    machine = replace(machine, cpu=replace(machine.cpu, clusters=((cores[1],), (cores[0],))))
    for module in (board, plan_keys):
        monkeypatch.setattr(module, "find_machine", lambda *_: machine)
    fields = []

    def prefer_all_cores(whole, field, *_):
        fields.append([contender.planned.machine.cpu.cores for contender in field])
        return field[-1]

    monkeypatch.setattr("autotune.tuning.stages.forms.race_plans", prefer_all_cores)
    graph, before = small_network(size=32), os.sched_getaffinity(0)
    tune(graph, cache, budget=5)
    assert fields == [[(cores[1],), tuple(cores)]]
    assert {key.cores for key in Store(cache).read().records} == {f"2@{cores[0]},{cores[1]}"}
    assert {layer.origin for layer in assert_runs(graph, cache, device="cpu").layers} == {"exact"}
    assert os.sched_getaffinity(0) == before


def test_a_memory_limit_trades_transformed_weights_for_plain_ones(cache):
    net = Net()
    graph = net.done(net.conv(net.input("x", (1, 128, 28, 28)), 128, 3))
    assert "winograd" in {layer.family for layer in autotune.load(graph, cache, "cpu", shipped=False).layers}
    assert "winograd" not in {
        layer.family for layer in assert_runs(graph, cache, device="cpu", max_memory="2.5MB").layers
    }
    tune(graph, cache, budget=0.1, max_memory="2.5MB")
    assert "winograd" not in {layer.family for layer in assert_runs(graph, cache, device="cpu").layers}
    with pytest.raises(InputError, match=r"needs at least 1\.\d MB"):
        autotune.load(graph, cache, "cpu", max_memory="1MB")


@pytest.mark.parametrize(("text", "seconds"), [("90", 90), ("120s", 120), ("1m30s", 90), (" 2 min", 120), (0.5, 0.5)])
def test_budgets(text, seconds):
    assert parse_budget(text) == seconds


@pytest.mark.parametrize("text", ["", "soon", "-5s", "0", "5 days", "1 2", "nan", float("inf"), None])
def test_malformed_budgets(text):
    with pytest.raises(InputError, match="malformed budget"):
        parse_budget(text)


def test_a_worker_that_grows_keeps_its_executor(cpu_machine):
    pytest.importorskip("psutil")  # with which loky watches its workers' memory, once a second
    worker = Worker(cpu_machine, Builder(cpu_machine, Sources.of()).runtime().content, 0)

    def grow(executor):
        executor.ballast = b"x" * 400_000_000
        time.sleep(1.1)
        return os.getpid()

    try:
        assert worker.call(60, grow) == worker.call(60, lambda executor: executor.ballast and os.getpid())
    finally:
        worker.stop()
