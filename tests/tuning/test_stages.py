"""What the stages decide, on simulated times."""

import zlib
from dataclasses import replace

import optuna
import pytest
from networks import Net, small_network
from simulation import DESK, GPU, layers_of, scattered, served, simulated_tune

from autotune.backends.machine import Machine
from autotune.cache import Store
from autotune.families import Pick, default_pick, find_family
from autotune.graph.sites import FUSED, SEPARATE
from autotune.ops import make_problem
from autotune.ops.catalogue import parse_problem
from autotune.selection.lookup import Knowledge
from autotune.tuning.budget import OutOfTimeError
from autotune.tuning.report import Progress
from autotune.tuning.stages.threads import threads_of

SMALL_SPACE = "cpu/pointwise: {mr: [3, 5], nv: 2, prefetch: 0, order: pixels, block_kib: 64, threads: 1}"
MATMUL = make_problem("matmul", (64, 40, 96))  # too shallow for any family but pointwise


def trials_of(cache, device):
    return [trial for trials in Store(cache).trials(device.key, device.core_set).values() for trial in trials]


def picks_tried(cache, device, problem):
    trials = Store(cache).trials(device.key, device.core_set)[problem.text]
    return [Pick.of(find_family(f"{device.backend}/{trial.family}"), trial.config) for trial in trials]


def test_the_fastest_that_was_tried_is_served_and_reported(cache):
    report, cpu = simulated_tune(graph := small_network(), cache, 6), DESK.cpu
    times = []
    for problem, pick in layers_of(served(graph, cache)):
        times.append(scattered(problem, pick, DESK))
        assert times[-1] <= 1.011 * min(scattered(problem, p, DESK) for p in picks_tried(cache, cpu, problem))
    assert report.latency_ms == pytest.approx({"tuned": 1e3 * sum(times), "cpu": 1e3 * sum(times), "untuned": 4})
    assert report.latency_ms["tuned"] < 3.5 and report.seconds <= 6


def test_winners_that_lose_inside_the_model_are_not_kept(cache):
    def dislikes_all_but_defaults(planned, _):
        return 0.1 * any(pick != default_pick(problem, DESK.cpu) for problem, pick in layers_of(planned))

    report = simulated_tune(graph := small_network(), cache, 5, overhead=dislikes_all_but_defaults)
    assert min(trial.cost for trial in trials_of(cache, DESK.cpu)) < 0.9
    assert report.latency_ms["tuned"] == pytest.approx(4)
    assert dislikes_all_but_defaults(served(graph, cache), 0) == 0


def test_a_finished_tune_repeats_nothing_until_it_is_asked_to(cache):
    first = simulated_tune(small_network(), cache, 0.1)
    again = simulated_tune(small_network(seed=1), cache, 0.1)
    assert (again.trials, again.latency_ms) == (0, first.latency_ms)
    before = len(trials_of(cache, DESK.cpu))
    assert simulated_tune(small_network(), cache, 5).latency_ms["tuned"] < first.latency_ms["tuned"]
    assert len(trials_of(cache, DESK.cpu)) > before
    assert simulated_tune(small_network(), cache, 0.1, retune=True).trials >= 4


def test_an_interrupted_tune_resumes_without_repeating_trials(cache):
    class Interrupt(Progress):
        def update(self, stage, elapsed, allowed, trials):
            if stage == "searching":
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        simulated_tune(small_network(), cache, 7, progress=Interrupt())
    (job,), earlier = Store(cache).read().jobs.values(), trials_of(cache, DESK.cpu)
    assert (job.finished_budget, job.spent_seconds > 0, len(earlier) > 4) == (None, True, True)
    report = simulated_tune(small_network(), cache, 7)
    new = len(trials_of(cache, DESK.cpu)) - len(earlier)
    assert 0 < new <= report.trials <= new + 2 * report.problems  # only each winner and default are checked again
    assert job.spent_seconds + report.seconds <= 7
    assert simulated_tune(small_network(), cache, 7).trials == 0


def test_a_round_that_the_deadline_cuts_short_counts_only_the_trials_that_are_stored(cache):
    cut = []

    def until_the_search(problem, pick, machine):
        if pick != default_pick(problem, machine.cpu):
            cut.append(pick)
            raise OutOfTimeError
        return 1e-3

    report = simulated_tune(MATMUL, cache, 600, seconds=until_the_search)
    assert cut
    assert report.trials == len(trials_of(cache, DESK.cpu)) == 1


def test_a_search_ends_by_timing_what_the_picker_would_answer_for_problems_left_out(cache):
    def seconds(problem, pick, machine):
        """Each problem wants a tile of its own."""
        return 1e-3 * (1 + abs(pick.config["mr"] - {30: 3, 50: 5}[problem.operands[0][0]]))

    simulated_tune([make_problem("matmul", (rows, 500, 500)) for rows in (30, 50)], cache, 15, seconds=seconds)
    contents = Store(cache).read()
    assert sorted(key.origin for key in contents.losses) == ["default"] * 2 + ["near-shape"] * 2
    for key, loss in contents.losses.items():
        problem = parse_problem(key.problem)
        borrowed = Knowledge(contents, shipped=False).borrowed(problem, DESK.cpu, leave_out=True).pick
        answer = default_pick(problem, DESK.cpu) if key.origin == "default" else borrowed
        winner_ms = contents.records[key[:3]][0].time_ms
        assert loss == pytest.approx(1e3 * seconds(problem, answer, DESK) / winner_ms - 1, abs=1e-3)
    assert {key.origin for key, loss in contents.losses.items() if loss > 0.2} == {"default", "near-shape"}


def test_equal_layers_are_tuned_once_and_a_tiny_budget_says_so(cache):
    net = Net()
    x = net.conv(net.input("x", (1, 3, 8, 8)), 16)
    for _ in range(6):
        x = net.add("relu", net.conv(x, 16))
    report = simulated_tune(net.done(net.add("reduce", x, axes=(2, 3))), cache, 0.01)
    assert report.trials == report.problems == 3
    assert any("budget was too small" in note for note in report.notes)


def test_with_little_time_every_problem_tries_launches_and_keeps_its_threads(cache):
    """They need no compiler. Large layers are where fewer threads would win only by accident."""
    problems = [make_problem("matmul", (rows, 256, 256)) for rows in range(200, 206)]
    report = simulated_tune(problems, cache, 4, seconds=lambda *what: scattered(*what) / 10)
    tried = [picks_tried(cache, DESK.cpu, problem) for problem in problems]
    assert report.seconds <= 4 and min(map(len, tried)) > 5
    assert {threads_of(pick) for picks in tried for pick in picks} == {2}


def test_a_small_space_is_enumerated_and_the_tune_stops_early(cache, tmp_path):
    (tmp_path / "spaces.yaml").write_text(SMALL_SPACE)
    storage, default = f"sqlite:///{tmp_path}/trials.db", default_pick(MATMUL, DESK.cpu)
    report = simulated_tune(MATMUL, cache, 300, spaces=tmp_path / "spaces.yaml", storage=storage)
    tried = [pick.config for pick in picks_tried(cache, DESK.cpu, MATMUL) if pick != default]
    assert sorted((config["mr"], config["nv"]) for config in tried) == [(3, 2), (5, 2)]
    assert any("stopped before the budget" in note for note in report.notes)
    (name,) = optuna.get_all_study_names(storage)
    assert {trial.params["mr"] for trial in optuna.load_study(study_name=name, storage=storage).trials} == {3, 5}


def test_each_sampler_tries_its_own_candidates_and_the_same_ones_again(tmp_path):
    def tried(sampler, name):
        simulated_tune(MATMUL, tmp_path / name, 4, sampler=sampler)
        return frozenset(picks_tried(tmp_path / name, DESK.cpu, MATMUL))

    found = [tried(sampler, sampler) for sampler in ("model", "tpe", "random")]
    assert len(set(found)) == 3 and min(map(len, found)) > 10
    assert tried("tpe", "again") == found[1]


@pytest.mark.parametrize("faster", [FUSED, SEPARATE])
def test_the_faster_alternative_is_stored_at_each_site(faster, cache):
    net = Net()
    x = net.conv(net.add("relu", net.norm(net.input("x", (1, 8, 6, 6)))), 8)
    graph = net.done(net.add("concat", *(net.depthwise(net.conv(x, width)) for width in (3, 5))))

    def overhead(planned, _):
        return 0.1 * sum(choice != faster for choice in planned.network.fusions.values())

    simulated_tune(graph, cache, 40, seconds=lambda *_: 1e-6, overhead=overhead, only_retime=True)
    (stored,) = Store(cache).read().plans.values()
    assert list(stored.fusions.values()) == [faster] * 2
    planned = served(graph, cache)
    assert (list(planned.network.fusions.values()), set(planned.decisions.reasons)) == ([faster] * 2, {"exact"})


def test_a_mix_wins_where_each_side_is_slow_at_something(cache):
    def seconds(problem, pick, machine):
        return 0.1 if pick.family.key in ("cpu/depthwise", "opencl/pointwise") else 1e-3

    machine = replace(DESK, beside=GPU)
    report = simulated_tune(graph := small_network(), cache, 0.1, machine, seconds=seconds)
    assert report.latency_ms == pytest.approx({"tuned": 4, "untuned": 103, "cpu": 103, "opencl": 103})
    families = {pick.family.key for pick in served(graph, cache, machine).decisions.picks}
    assert {"opencl/depthwise", "cpu/pointwise"} <= families
    for side in ("cpu", "opencl"):
        assert {pick.backend for pick in served(graph, cache, machine, side).decisions.picks} == {side}


@pytest.mark.parametrize("faster", [1, 2])
def test_the_faster_set_of_cores_is_stored_and_served(faster, cache):
    machine = Machine(replace(DESK.cpu, clusters=((1,), (0,))))
    simulated_tune(small_network(), cache, 6, machine, overhead=lambda plan, _: plan.machine.cpu.threads != faster)
    expected = {1: "1@1", 2: "2@0,1"}[faster]
    assert {key.cores for key in Store(cache).read().records} == {expected}
    assert served(small_network(), cache, machine).machine.cpu.core_set == expected


def test_the_plan_that_wins_after_idle_gaps_is_stored(cache):
    """On a machine whose threads share the work perfectly, and take 10 ms to wake."""

    def most_threads(planned):
        return max(map(threads_of, planned.decisions.picks))

    def tune(**settings):
        timing = {
            "seconds": lambda problem, pick, machine: 1e-3 / threads_of(pick),
            "overhead": lambda planned, interval: 0.01 * (interval > 0 and most_threads(planned) > 1),
        }
        report = simulated_tune(graph := small_network(size=96), cache, 2, **timing, **settings)
        return report, most_threads(served(graph, cache))

    report, threads = tune(interval="2ms")
    assert (threads, report.latency_ms["tuned"]) == (1, pytest.approx(4))
    assert [job.interval_ms for job in Store(cache).read().jobs.values()] == [report.interval_ms] == [2]
    assert tune(interval="2ms")[0].trials == 0
    assert tune()[1] > 1


def test_sites_of_one_kind_are_decided_each_by_itself(cache):
    net = Net()
    x = net.input("x", (1, 8, 6, 6))
    x = net.add("concat", *(net.conv(net.add("relu", net.norm(x)), width) for width in (16, 24, 8)))

    def seconds(problem, *_):
        return 1e-6 * (1 + (problem.op == "preact_conv2d") * (5 if problem.result[1] == 24 else -0.9))

    simulated_tune(graph := net.done(x), cache, 40, seconds=seconds, only_retime=True)
    assert list(served(graph, cache).network.fusions.values()) == [FUSED, SEPARATE, FUSED]


def test_layers_of_one_problem_may_have_different_kernels(cache, monkeypatch):
    net = Net()
    graph = net.done(net.conv(net.conv(net.conv(net.conv(net.input("x", (1, 32, 8, 8)), 32), 32), 32), 32))

    def seconds(problem, pick, _, layer=None):
        if pick == default_pick(problem, DESK.cpu):
            return 2e-3
        return 1e-3 * (1 if layer is None else 1 + zlib.crc32(repr((layer, pick)).encode()) / 2**32)

    def layers(_, planned):
        return [seconds(*pair, DESK, layer) for layer, pair in enumerate(layers_of(planned))]

    monkeypatch.setattr("simulation.SimulatedModel._layers", layers)
    simulated_tune(graph, cache, 20, seconds=seconds)
    planned = served(graph, cache)
    (problem, equal), picks = (
        max(planned.network.distinct.items(), key=lambda item: len(item[1])),
        planned.decisions.picks,
    )
    own = sum(seconds(problem, picks[layer], DESK, layer) for layer in equal)
    assert all(own < sum(seconds(problem, picks[one], DESK, layer) for layer in equal) for one in equal)
    assert set(planned.decisions.reasons) == {"exact"}
