import os
import time
from dataclasses import replace

import optuna
import pytest
from networks import Net, small_network, worst_error
from planted import FAULTS, plant_faulty, slow_down

import autotune
from autotune.backends.machine import find_machine
from autotune.cache import Store
from autotune.errors import InputError
from autotune.families import default_pick
from autotune.ops import make_problem
from autotune.planning.planner import Model
from autotune.remote import board
from autotune.runtime.builder import Builder
from autotune.runtime.sources import Sources
from autotune.selection import plan_keys
from autotune.tuning.budget import OutOfTimeError, parse_budget
from autotune.tuning.measure import measurer
from autotune.tuning.measure.worker import Worker
from autotune.tuning.report import Progress
from autotune.tuning.scheduler import Scheduler

# Both tiles fit 16 registers, and no instruction set has either as its default.
SMALL_SPACE = "cpu/pointwise: {mr: [3, 5], nv: 2, prefetch: 0, order: pixels, block_kib: 64, threads: 1}"
MATMUL = make_problem("matmul", (64, 48, 96))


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


def test_tune_then_choose_load_repeat_and_go_on(cache, cpu_machine):
    graph, picker = small_network(size=24), autotune.Picker(cache, "cpu", shipped=False)
    problems = Model(graph).layer_by_layer.distinct
    assert {picker.choose(problem.op, problem.shape_text).origin for problem in problems} == {"default"}

    first = tune(graph, cache, budget=8)
    assert (first.problems, first.latency_ms.keys()) == (4, {"tuned", "untuned", "cpu"})
    assert first.trials > first.problems
    assert first.latency_ms["tuned"] == first.latency_ms["cpu"] <= first.latency_ms["untuned"]
    assert first.max_error < 1e-5
    assert {picker.choose(problem.op, problem.shape_text).origin for problem in problems} == {"exact"}
    assert_runs(graph, cache, device="cpu")

    again = tune(small_network(seed=1, size=24), cache, budget=8)
    assert (again.trials, again.latency_ms) == (0, first.latency_ms)
    before = len(trials_of(cache, cpu_machine.cpu))
    assert tune(graph, cache, budget=16).trials > 0
    assert len(trials_of(cache, cpu_machine.cpu)) > before
    assert tune(graph, cache, budget=0.1, retune=True).trials >= 4


def test_a_search_ends_by_timing_what_the_picker_would_answer_for_problems_left_out(cache, monkeypatch):
    monkeypatch.setattr(Scheduler, "run", lambda self, *_: self._round("cpu", 2, 1, 0) is None)
    tune([make_problem("matmul", (rows, 500, 500)) for rows in (30, 50)], cache, budget=300)
    losses = Store(cache).read().losses
    assert {key.origin for key in losses} == {"default", "near-shape"}
    assert min(losses.values()) >= 0


@pytest.mark.parametrize("layout", ["nhwc,nhwc", "nchw,nhwc"])
def test_a_lone_problem_is_checked_in_its_own_layout(layout, cache):
    problem = make_problem("conv2d", (1, 5, 6, 7), out_channels=3, kernel=3, layout=layout)
    assert tune(problem, cache, budget=0.1).max_error < 1e-5


def test_a_layer_that_reads_backwards_is_tuned(cache):
    net = Net()
    flipped = net.add("slice", net.conv(net.input("x", (2, 3, 9, 11)), 20), axis=2, start=8, size=9, step=-1)
    assert tune(net.done(flipped), cache, budget=0.1).max_error < 1e-5


def test_equal_layers_are_tuned_once_and_a_tiny_budget_says_so(cache):
    net = Net()
    x = net.conv(net.input("x", (1, 3, 8, 8)), 16)
    for _ in range(6):
        x = net.add("relu", net.conv(x, 16))
    report = tune(net.done(net.add("reduce", x, axes=(2, 3))), cache, budget=0.01)
    assert report.trials == report.problems == 3
    assert any("budget was too small" in note for note in report.notes)


def test_a_small_space_is_enumerated_and_the_tune_stops_early(cache, cpu_machine, tmp_path, monkeypatch):
    monkeypatch.setattr("autotune.tuning.scheduler.NEAR_ROOF", 100)
    (tmp_path / "spaces.yaml").write_text(SMALL_SPACE)
    storage = f"sqlite:///{tmp_path}/trials.db"
    report = tune(MATMUL, cache, budget=300, spaces=tmp_path / "spaces.yaml", storage=storage)
    tried = [
        t.config for t in trials_of(cache, cpu_machine.cpu) if t.config != default_pick(MATMUL, cpu_machine.cpu).config
    ]
    assert sorted((config["mr"], config["nv"]) for config in tried) == [(3, 2), (5, 2)]
    assert any("stopped before the budget" in note for note in report.notes)
    (name,) = optuna.get_all_study_names(storage)
    assert {trial.params["mr"] for trial in optuna.load_study(study_name=name, storage=storage).trials} == {3, 5}


@pytest.mark.parametrize("sampler", ["tpe", "random"])
def test_other_samplers(sampler, cache):
    assert tune(MATMUL, cache, budget=8, sampler=sampler).trials > 1


def test_a_model_that_overflows_fp32_on_random_input_is_still_tuned(cache):
    net = Net()
    logits = net.add("matmul", net.input("x", (4, 64)), net.random(64, 50, scale=10))
    report = tune(net.done(net.add("log", net.add("softmax", logits))), cache, budget=0.1)
    assert report.max_error < 1e-4
    assert any("overflow fp32" in note for note in report.notes)


def failures_by_family(cache, device):
    return {trial.family: trial.failure for trial in trials_of(cache, device) if trial.failure}


def test_faulty_cpu_candidates_are_recorded_and_the_run_goes_on(cache, cpu_machine, tmp_path, monkeypatch):
    monkeypatch.setattr(measurer, "RUN_SECONDS", 1.5)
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


def test_faulty_opencl_candidates_are_recorded_and_the_run_goes_on(cache, opencl_machine, tmp_path, monkeypatch):
    plant_faulty(monkeypatch, tmp_path, "opencl", ["wrong", "overrun", "typo"])
    (tmp_path / "spaces.yaml").write_text("opencl/elementwise: {lanes: 4, block: 1, group_columns: 1, group_rows: 2}")
    tune(
        make_problem("relu", (8, 64)), cache, "opencl", placement="opencl", budget=120, spaces=tmp_path / "spaces.yaml"
    )
    assert failures_by_family(cache, opencl_machine.beside).keys() == {"wrong", "overrun", "typo"}


def test_a_mix_wins_where_each_side_is_slow_at_something(cache, opencl_machine, tmp_path, monkeypatch):
    slow_down(monkeypatch, tmp_path, "cpu/depthwise")
    slow_down(monkeypatch, tmp_path, "opencl/pointwise")
    graph = small_network()
    report = tune(graph, cache, "opencl", budget=0.1)
    assert report.latency_ms.keys() == {"tuned", "untuned", "cpu", "opencl"}
    backends = {layer.family: layer.backend for layer in assert_runs(graph, cache, device="opencl").layers}
    assert (backends["depthwise"], backends["pointwise"]) == ("opencl", "cpu")
    for side in ("cpu", "opencl"):
        assert {layer.backend for layer in assert_runs(graph, cache, device="opencl", placement=side).layers} == {side}
    assert {layer.backend for layer in assert_runs(graph, cache, device="cpu").layers} == {"cpu"}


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

    monkeypatch.setattr("autotune.tuning.stages.baseline.race_plans", prefer_all_cores)
    graph, before = small_network(size=32), os.sched_getaffinity(0)
    tune(graph, cache, budget=12)
    assert fields == [[(cores[1],), tuple(cores)]]
    assert {key.cores for key in Store(cache).read().records} == {f"2@{cores[0]},{cores[1]}"}
    assert {layer.origin for layer in assert_runs(graph, cache, device="cpu").layers} == {"exact"}
    assert os.sched_getaffinity(0) == before


def test_a_round_that_the_deadline_cuts_short_counts_only_the_trials_that_are_stored(cache, cpu_machine, monkeypatch):
    race, cut = measurer.Measurer._race, []

    def until_the_search(self, task, picks):
        if task.winner:
            cut.extend(picks)
            raise OutOfTimeError
        race(self, task, picks)

    monkeypatch.setattr(measurer.Measurer, "_race", until_the_search)
    report = tune(make_problem("relu", (64, 64)), cache, budget=600)
    assert cut
    assert report.trials == len(trials_of(cache, cpu_machine.cpu)) == 1


def test_an_interrupted_tune_resumes_without_repeating_trials(cache, cpu_machine):
    class Interrupt(Progress):
        def update(self, stage, elapsed, allowed, trials):
            if stage == "searching" and not hasattr(self, "trials"):
                self.trials = trials
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tune(small_network(), cache, budget=12, progress=Interrupt())
    (job,), earlier = Store(cache).read().jobs.values(), trials_of(cache, cpu_machine.cpu)
    assert (job.finished_budget, job.spent_seconds > 0, len(earlier) > 4) == (None, True, True)
    report = tune(small_network(), cache, budget=12)
    new = len(trials_of(cache, cpu_machine.cpu)) - len(earlier)
    assert new <= report.trials <= new + 2 * report.problems  # only each winner and default are checked again
    assert tune(small_network(), cache, budget=12).trials == 0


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
