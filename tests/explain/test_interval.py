"""`tune --interval`"""

import numpy as np
import pytest
from networks import small_network, worst_error

import autotune
from autotune.cache import Store
from autotune.errors import InputError
from autotune.tuning.measure import pacing
from autotune.tuning.measure.executor import Executor
from autotune.tuning.measure.whole_model import WholeModel
from autotune.tuning.stages.threads import threads_of


@pytest.mark.parametrize(("text", "seconds"), [("33ms", 0.033), (0.5, 0.5), ("0", 0), (None, 0)])
def test_intervals(text, seconds):
    assert pacing.parse_interval(text) == pytest.approx(seconds)


@pytest.mark.parametrize("text", ["fast", "-3ms", "33", "", -1])
def test_bad_intervals(text):
    with pytest.raises(InputError, match="such as 33ms"):
        pacing.parse_interval(text)


def test_each_timed_run_comes_an_interval_after_a_run_of_its_own_plan(monkeypatch):
    log = []

    class Plan:
        def __init__(self, seconds):
            self.seconds = seconds

        def time(self):
            log.append(self.seconds)
            return self.seconds

    monkeypatch.setattr(pacing.time, "sleep", lambda seconds: log.append(f"idle {seconds}"))
    assert pacing.time_paced([Plan(1), Plan(7)], 2, interval=5).tolist() == [[1, 7], [1, 7]]
    assert log == [1, "idle 4", 1, 7, 7, 7, 7, 1, "idle 4", 1]


def test_the_plan_that_wins_after_idle_gaps_is_stored_and_served(cache, cpu_machine, monkeypatch):
    """On a machine whose threads take 10 ms to wake."""
    if cpu_machine.cpu.threads < 2:
        pytest.skip("there is only one core")
    measure, intervals = WholeModel._measure, set()

    def slow_to_wake(self, method, contenders, rounds, *more):
        seconds = measure(self, method, contenders, rounds, *more)
        if method is not Executor.pace_plans:
            return seconds
        intervals.update(more)
        return seconds + 0.01 * np.array([max(map(threads_of, e.planned.decisions.picks)) > 1 for e in contenders])

    monkeypatch.setattr(WholeModel, "_measure", slow_to_wake)
    graph, settings = small_network(size=96), {"device": "cpu", "cache": cache, "shipped": False}
    assert max(layer.config["threads"] for layer in autotune.load(graph, **settings).layers) > 1

    report = autotune.tune(graph, budget=2, interval="2ms", **settings)
    session, inputs = autotune.load(graph, **settings), graph.random_inputs()
    assert intervals == {0.002}
    assert {layer.config["threads"] for layer in session.layers} == {1}
    assert worst_error(session.run(inputs), graph.reference(inputs)) < 1e-4
    assert [job.interval_ms for job in Store(cache).read().jobs.values()] == [report.interval_ms] == [2]
    assert autotune.tune(graph, budget=2, interval="2ms", **settings).trials == 0
    assert autotune.tune(graph, budget=0.1, **settings).trials > 0
