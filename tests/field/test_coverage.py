"""Every report tells searched layers from timed defaults and from those of another framework."""

import shutil
from pathlib import Path

import onnx
import pytest
from networks import Net, small_network
from simulation import DESK, scattered, served, simulated_tune

import autotune
from autotune.cache import Store
from autotune.families import Pick, default_pick
from autotune.ops import make_problem
from autotune.planning.coverage import coverage_of, in_words
from autotune.planning.model import Model
from autotune.planning.planner import decide
from autotune.reports.tuning import summary
from autotune.selection.lookup import Knowledge
from autotune.tuning.report import Report


def layers(coverage):
    return {state: row["layers"] for state, row in coverage.items() if row["layers"]}


def test_a_tune_with_no_time_to_search_says_so_and_how_long_would_do(cache):
    short = simulated_tune(small_network(), cache, 0.1)
    assert short.coverage["timed_default"] == {"layers": 4, "share": 1}
    again = simulated_tune(small_network(), cache, 0.1)
    assert (again.trials, again.coverage, again.useful_budget) == (0, short.coverage, short.useful_budget)
    assert f"--budget {short.useful_budget:.0f}s" in summary(again) and "needed" not in summary(again)
    assert "\nas served " in summary(again) and "\ntuned " not in summary(again)
    useful = simulated_tune(small_network(), cache, short.useful_budget)
    assert (layers(useful.coverage), useful.useful_budget) == ({"searched": 4}, None)
    assert short.useful_budget <= 30


def test_shares_are_of_the_time_and_not_of_the_layers(cache):
    net = Net()
    graph = net.done(net.conv(net.conv(net.input("x", (1, 16, 1, 1)), 32), 48))
    first = Model(graph).network().layers[0].problem

    def seconds(problem, pick, machine):
        return 3e-3 if problem == first else 1e-3

    simulated_tune(first, cache, 3, seconds=seconds)
    knowledge = Knowledge(Store(cache).read(), shipped=False)
    coverage = coverage_of(model := Model(graph), decide(model, DESK, "auto", knowledge), knowledge)
    assert layers(coverage) == {"searched": 1, "unmeasured": 1}
    coverage = simulated_tune(graph, cache, 0.1, seconds=seconds).coverage
    assert in_words(coverage) == "1 layer searched (75% of the time), 1 with only a timed default (25%)"


def test_a_search_that_ends_early_has_given_every_problem_a_turn(cache):
    problems = [make_problem("matmul", (size, size, size)) for size in (8, 64)]

    def seconds(problem, pick, machine):
        return 1e-9 if problem == problems[0] else 1e-3

    report = simulated_tune(problems, cache, 120, seconds=seconds)
    assert any("stopped before the budget" in note for note in report.notes)
    assert layers(report.coverage) == {"searched": 2}


def test_a_space_with_nothing_but_the_default_counts_as_searched(cache, tmp_path):
    problem = make_problem("relu", (64,))
    default = default_pick(problem, DESK.cpu)
    (tmp_path / "spaces.yaml").write_text(f"{default.family.key}: {default.config}")
    report = simulated_tune(problem, cache, 5, seconds=scattered, spaces=tmp_path / "spaces.yaml")
    assert (report.trials, layers(report.coverage)) == (1, {"searched": 1})


def test_only_a_strict_check_fails_on_timed_defaults(tuned, cache, call, tmp_path):
    autotune.tune(tuned.model, "cpu", budget=0.1, cache=cache, shipped=False)
    check = ("cache", "check", "--model", tuned.model, "--device", "cpu", "--cache")
    (result,) = call(*check, cache, "--json")["results"]
    assert (result["covered"], layers(result["coverage"])) == (4, {"timed_default": 4})
    assert "4 layers never searched; a useful tune takes" in call(*check, cache, "--strict", status=1)
    for searched in (tuned.cache, tuned.bundle):
        assert "4 of 4 layers covered, 4 searched" in call(*check, searched, "--strict")
    library = call("export", "--model", tuned.model, "--cache", cache, "--output", tmp_path / "c", "--json")
    assert layers(library["plans"][0]["coverage"]) == {"timed_default": 4}
    assert any("4 layers with only a timed default" in note for note in library["notes"])
    bundle = call("cache", "export", "--cache", cache, "--no-binaries", "--output", tmp_path / "app.atc", "--json")
    assert [layers(row["coverage"]) for row in bundle["coverage"]] == [{"timed_default": 4}]
    assert "4 layers with only a timed default (100% of the time); a useful tune" in bundle["notes"][0]
    call("cache", "pin", "--model", tuned.model, "--device", "cpu", "--cache", cache)
    assert layers(call(*check, cache, "--strict", "--json")["results"][0]["coverage"]) == {"pinned": 4}


@pytest.mark.parametrize(("body", "own"), [("y = Det(x)", 0), ("r = Relu(x) y = Det(r)", 1)])
def test_a_layer_of_another_framework_is_not_covered(body, own, cache, call, tmp_path):
    pytest.importorskip("onnxruntime")
    text = f'<ir_version: 10, opset_import: ["": 17]> g (float[2,3,3] x) => (float[2] y) {{ {body} }}'
    onnx.save(onnx.parser.parse_model(text), model := tmp_path / "m.onnx")
    check = ("cache", "check", "--model", model, "--device", "cpu", "--cache", cache)
    report = autotune.tune(model, "cpu", budget=2, cache=cache)
    assert report.coverage["fallback"] == {"layers": 1, "share": pytest.approx(report.fallback[0]["share"])}
    assert ("No layer has a kernel" in summary(report)) == (not own)
    assert "are their own reference" in summary(report)
    (result,) = call(*check, "--json")["results"]
    assert (result["layers"], result["covered"], result["coverage"]) == (1 + own, own, report.coverage)
    assert "found 1 layer in another framework" in call(*check, "--strict", status=1)


def test_the_first_release_says_which_problems_it_searched(cache):
    """Its trials are the witness, which bundles and text forms lack."""
    shutil.copy(Path(__file__).parents[1] / "release/files/cache.atc", cache)
    knowledge, found = Knowledge(Store(cache).read()), set()
    for key in knowledge.contents.records:
        if len(trials := Store(cache).trials(*key[:2]).get(key.problem, ())):
            found.add(len(trials) > 1)
            assert knowledge.was_searched(key) == (len(trials) > 1)
    assert found == {False, True}


def test_a_stale_winner_serves_on_before_the_runner_up_that_it_beat(cache, monkeypatch):
    simulated_tune(graph := small_network(), cache, 6)
    winners = served(graph, cache).decisions.picks

    def staleness(source, family, config, subject, device):
        return "changed" * (Pick.of(family, config) in winners)

    for module in ("planning.planner", "selection.lookup"):
        monkeypatch.setattr(f"autotune.{module}.staleness", staleness)
    decisions = served(graph, cache).decisions
    assert (decisions.picks, set(decisions.reasons)) == (winners, {"stale"})


def test_sizes_share_one_budget_and_every_report_advises_one_for_them_all(cache, call, tmp_path):
    text = '<ir_version: 10, opset_import: ["": 17]> g (float[n,64] x) => (float[n,64] y) { y = Tanh(x) }'
    onnx.save(onnx.parser.parse_model(text), model := tmp_path / "m.onnx")
    options = ("--model", model, "--cache", cache, "--axis", "n=1,8", "--json")
    useful = call("tune", *options, "--device", "cpu", "--budget", "0.1", "--no-shipped")["useful_budget"]
    assert max(row["useful_budget"] for row in call("cache", "check", *options)["results"]) == useful
    notes = call("export", *options, "--output", tmp_path / "c")["notes"]
    assert all(any(f"({size}x64)" in note and "timed default" in note for note in notes) for size in (1, 8))


def test_later_sizes_make_up_for_one_that_overran(cache, monkeypatch):
    allowed = []

    def overrunning(request, progress, clock):
        allowed.append(clock.allowed)
        clock.sleep(18 if len(allowed) == 1 else clock.allowed)
        return Report("", "", {}, 1, {"tuned": 1}, 0, [])

    monkeypatch.setattr("autotune.tuning.api.tune_request", overrunning)
    autotune.tune("squeezenet", "cpu", 30, cache, input_shapes={None: "1..4x3x32x32"})
    assert allowed == pytest.approx([10, 6, 6])
