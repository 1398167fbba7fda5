"""A budget holds where not even the baseline fits, on simulated times."""

import json
import math

import pytest
import simulation
from networks import Net
from simulation import served, simulated_tune

from autotune.cache import Store
from autotune.explanation.price import price_of
from autotune.reports.tuning import summary
from autotune.service.validation import _check_job
from autotune.tuning.series import combined


def with_problems(count):
    net = Net()
    x = net.input("x", (1, 16, 1, 1))
    for channels in range(17, 17 + count):
        x = net.conv(x, channels)
    return net.done(x)


def until_finished(graph, cache):
    reports = [simulated_tune(graph, cache, 10)]
    while reports[-1].unfinished and len(reports) < 10:
        reports.append(simulated_tune(graph, cache, 10))
    return reports


@pytest.fixture
def kernels_stay_on_disk(monkeypatch):
    built, build = set(), simulation.WorkTime.build

    def build_once(time, measurer, kernels):
        build(time, measurer, set(kernels) - built)
        built.update(kernels)

    monkeypatch.setattr(simulation.WorkTime, "build", build_once)


@pytest.mark.usefixtures("kernels_stay_on_disk")
@pytest.mark.parametrize(("problems", "build", "call", "field"), [(32, 1.2, 0.005, "built"), (80, 0.01, 0.3, "timed")])
def test_each_run_holds_its_budget_and_goes_on_from_the_last(problems, build, call, field, cache, monkeypatch):
    monkeypatch.setattr(simulation, "BUILD_SECONDS", build)
    monkeypatch.setattr(simulation, "CALL_SECONDS", call)
    *stopped, last = until_finished(graph := with_problems(problems), cache)
    counts = [report.unfinished[field] for report in stopped]
    assert len(counts) >= 1 and counts == sorted(set(counts)) and 0 < counts[0] < problems
    assert all(8 < report.seconds <= 11 for report in stopped) and last.seconds <= 11
    assert last.latency_ms["tuned"] > 0 and not last.coverage["unmeasured"]["layers"]
    assert set(served(graph, cache).decisions.reasons) == {"exact"}
    assert simulated_tune(graph, cache, 10).trials == 0


def test_a_run_that_is_stopped_claims_nothing(cache, monkeypatch, call):
    monkeypatch.setattr(simulation, "CALL_SECONDS", 0.8)
    report = simulated_tune(with_problems(32), cache, 10)
    timed, contents = report.unfinished["timed"], Store(cache).read()
    assert [report.coverage[state]["layers"] for state in ("timed_default", "unmeasured")] == [timed, 32 - timed]
    assert math.isnan(report.max_error) and math.isnan(report.latency_ms["tuned"]) and not contents.plans
    assert f"{timed} of 32 problems timed" in report.notes[-1] and "nan" not in summary(report)
    ((key, job),) = contents.jobs.items()
    _check_job(key, job, contents)
    assert f"--budget {report.useful_budget:.0f}s" in price_of(job, "cpu").sentence
    assert "out of time" in call("cache", "show", "--cache", cache)
    finished = simulated_tune(with_problems(1), cache, 1)
    both = combined([finished, report], "sizes", mean=True)
    assert both.unfinished == report.unfinished and math.isnan(both.max_error) and "nan" not in summary(both)
    monkeypatch.setattr("autotune.tuning.api.tune", lambda *_, **__: both)
    assert "NaN" not in json.dumps(call("tune", "--model", "squeezenet", "--json"))


def test_runs_finish_even_where_nothing_fits(cache, monkeypatch):
    monkeypatch.setattr(simulation, "BUILD_SECONDS", 30)
    first, *_, last = until_finished(with_problems(4), cache)
    assert first.unfinished and not last.unfinished and "too small to verify" in last.notes[-1]


def test_a_smaller_budget_is_overrun_for_the_sake_of_a_plan(cache, monkeypatch):
    monkeypatch.setattr(simulation, "BUILD_SECONDS", 3)
    report = simulated_tune(with_problems(8), cache, 5)
    assert report.seconds > 11 and report.coverage["timed_default"]["layers"] == 8
