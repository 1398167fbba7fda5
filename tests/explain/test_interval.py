"""`tune --interval`"""

from types import SimpleNamespace

import pytest
from networks import small_network

import autotune
from autotune.errors import InputError
from autotune.tuning.measure import pacing
from autotune.tuning.measure.whole_model import WholeModel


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
    assert pacing.time_paced([Plan(1), Plan(7)], range(2), interval=5).tolist() == [[1, 7], [1, 7]]
    assert log == [1, "idle 4", 1, 7, 7, 7, 7, 1, "idle 4", 1]


def test_with_no_interval_a_plan_warms_up_before_each_timed_run():
    runs = []
    plan = SimpleNamespace(time=lambda: runs.append(0) or pacing.WARM_SECONDS / 2.5)
    assert pacing.time_paced([plan], range(2), interval=0).shape == (2, 1)
    assert len(runs) == 2 * (3 + 1)


def test_a_tune_paces_real_plans(cache, monkeypatch):
    time, intervals = WholeModel.time, set()
    monkeypatch.setattr(WholeModel, "time", lambda whole, *more: intervals.add(whole.interval) or time(whole, *more))
    report = autotune.tune(small_network(), "cpu", 0.1, cache, interval="2ms")
    assert (intervals, report.interval_ms, report.latency_ms["tuned"] > 0) == ({0.002}, 2, True)
