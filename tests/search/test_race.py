import math
from collections import Counter

import numpy as np
import pytest

from autotune.tuning.race import PROBE_ROUNDS, paired_ratio, playoff, race
from autotune.tuning.study import Study


class Clock:
    """Times keys at their true cost or, given a seed, with 35% drift, 3% jitter and 10× outliers both ways."""

    def __init__(self, costs, seed=None):
        self.costs = costs
        self.samples = Counter()
        self.rng = None if seed is None else np.random.default_rng(seed)

    def __call__(self, keys, rounds):
        seconds = np.tile([self.costs[key] for key in keys], (rounds, 1))
        ticks = self.samples.total() + np.arange(seconds.size).reshape(seconds.shape)
        self.samples.update(list(keys) * rounds)
        if self.rng is None:
            return seconds
        outliers = self.rng.choice([0.1, 1, 10], seconds.shape, p=[0.01, 0.98, 0.01])
        return seconds * (1 + 0.35 * np.sin(ticks / 40)) * self.rng.lognormal(0, 0.03, seconds.shape) * outliers


def test_paired_ratio_ignores_drift_and_outliers():
    base = np.linspace(1, 3, 11)
    assert paired_ratio(base * ([0.05, 5] + [0.5] * 9), base) == pytest.approx((0.5, 0.5, 0.5))
    assert paired_ratio([3.0], [2.0]) == (1.5, 1.5, 1.5)


def test_the_interval_holds_the_truth_nine_times_in_ten():
    samples = np.random.default_rng(0).lognormal(0, 0.1, (500, 2, 21))
    ratios = [paired_ratio(a, b) for a, b in samples]
    assert 0.88 < np.mean([ratio.low < 1 < ratio.high for ratio in ratios]) < 0.96


def test_a_race_finds_the_fastest_and_drops_the_slow():
    clock = Clock({"old": 2.0, "fast": 1.0, "better": 1.5, "slow": 6.0, "broken": math.nan})
    result = race(clock, "old", ["slow", "better", "old", "fast", "broken"])
    assert (result.winner, result.seconds) == ("fast", 1.0)
    assert result.ratios == {"old": 1, "fast": 0.5, "better": 0.75, "slow": 3, "broken": math.inf}
    assert clock.samples["slow"] == clock.samples["better"] == PROBE_ROUNDS


@pytest.mark.parametrize("contest", [race, playoff])
class TestBothContests:
    def test_a_tie_keeps_the_incumbent(self, contest):
        assert contest(Clock({0: 1.0, 1: 0.995}), 0, [1]).winner == 0
        assert contest(Clock({0: 0.0, 1: 0.0}), 0, [1]).winner == 0
        assert contest(Clock({0: 1.0}), 0, []).winner == 0

    def test_noise_seldom_unseats_an_equal(self, contest):
        winners = [contest(Clock([1.0] * 5, seed), 0, [1, 2, 3, 4]).winner for seed in range(100)]
        assert winners.count(0) >= 93

    def test_noise_seldom_hides_a_gain(self, contest):
        winners = [contest(Clock([1.0, 0.9, 1.05], seed), 0, [1, 2]).winner for seed in range(100)]
        assert winners.count(1) >= 97

    def test_a_lead_that_fresh_samples_deny_is_not_believed(self, contest):
        def timer(keys, rounds):
            return np.tile([1.0, 0.5, 1.0] if len(keys) == 3 else [1.0, 1.2], (rounds, 1))

        assert contest(timer, 0, [1, 2]).winner != 1

    def test_a_failing_incumbent_loses(self, contest):
        assert contest(Clock([math.inf, 2.0, 1.0]), 0, [1, 2]).winner == 2
        assert contest(Clock([math.inf, math.inf]), 0, [1]).winner == 0


def test_playoff_timings_come_from_the_last_samples_alone():
    speeds = iter([1.0, 1.0, 3.0])
    result = playoff(lambda keys, rounds: Clock([2.0, 1.0])(keys, rounds) * next(speeds), 0, [1])
    assert result.winner == 1
    assert [(timing.seconds, timing.spread) for timing in result.timings.values()] == [(6, 0), (3, 0)]


def test_a_winner_that_only_a_stall_favoured_gives_way():
    clocks = iter([Clock([2.0, 1.5]), Clock([2.0, 1.5]), Clock([1.0, 1.5])])
    assert playoff(lambda keys, rounds: next(clocks)(keys, rounds), 0, [1]).winner == 0


def test_a_tune_on_a_bad_clock_picks_near_the_best_tried(kernel):
    flatter = kernel.costs**0.25  # so that many points are within the clock's error of the best
    for seed in range(12):
        clock, study, incumbent = Clock(flatter, seed), Study(kernel.candidates, seed=seed), 0
        study.tell(incumbent, 1.0)
        for _ in range(8):
            batch = [study.ask() for _ in range(4)]
            result = race(clock, incumbent, batch)
            for index in batch:
                study.tell(index, study.costs[incumbent] * result.ratios[index])
            incumbent = result.winner
        pick = playoff(clock, incumbent, sorted(study.costs, key=study.costs.get)[:4]).winner
        assert flatter[pick] <= 1.05 * flatter[list(study.costs)].min()
