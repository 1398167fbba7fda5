"""Comparing candidates on a clock that drifts and spikes.

Only samples of the same round are compared, so drift cancels, and only medians are used, so spikes do not count.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Generic, NamedTuple, TypeVar

import numpy as np

K = TypeVar("K", bound=Hashable)

# timer(keys, rounds) gives seconds as rounds × len(keys), interleaved. A failed sample is inf or NaN.
Timer = Callable[[Sequence[K], int], np.ndarray]

PROBE_ROUNDS = 3  # the fewest whose median survives a spike
HEAT_ROUNDS = 6
CONFIRM_ROUNDS = 11
PLAYOFF_ROUNDS = 21
SLOW = 1.1  # a candidate this much behind the leader in every round of the probe gets no more
TIE = 0.01  # a smaller gain is not worth a change
RISK = 0.05  # the chance that the true ratio lies beyond one given end of its interval


class Ratio(NamedTuple):
    """The median of paired ratios, and an interval that holds the true one nine times in ten."""

    median: float
    low: float
    high: float


@dataclass(frozen=True)
class Timing:
    seconds: float
    spread: float  # half the interquartile range of the samples, as a fraction of their median


@dataclass(frozen=True)
class RaceResult(Generic[K]):
    winner: K
    seconds: float  # the winner's median time
    ratios: dict[K, float]  # time ÷ the incumbent's, for every key; inf for one that failed


@dataclass(frozen=True)
class PlayoffResult(Generic[K]):
    winner: K
    timings: dict[K, Timing]


def paired_ratio(a: Sequence[float] | np.ndarray, b: Sequence[float] | np.ndarray) -> Ratio:
    """a ÷ b over paired samples. The interval is the sign test's; below five pairs it is their whole range."""
    ratios = np.sort(_divide(_clean(a), _clean(b)))
    skip = _outside_interval(len(ratios))
    return Ratio(float(np.median(ratios)), float(ratios[skip]), float(ratios[-1 - skip]))


def race(timer: Timer[K], incumbent: K, challengers: Sequence[K]) -> RaceResult[K]:
    """Times `challengers` against `incumbent`, spending samples only on those that may be faster."""
    keys = list(dict.fromkeys([incumbent, *challengers]))
    samples = _sample(timer, keys, PROBE_ROUNDS)
    ratios = _ratios(samples, incumbent)
    leader = min(keys, key=ratios.__getitem__)
    near = (key for key in keys[1:] if paired_ratio(samples[key], samples[leader]).low < SLOW)
    close = [key for key in near if paired_ratio(samples[key], samples[incumbent]).low < 1 + TIE]
    winner = incumbent
    if close:
        samples = _join(samples, _sample(timer, [incumbent, *close], HEAT_ROUNDS))
        ratios |= _ratios(samples, incumbent)
        leader = min(close, key=ratios.__getitem__)
        if ratios[leader] < 1 - TIE:
            fresh = _sample(timer, [incumbent, leader], CONFIRM_ROUNDS)
            if beats(fresh[leader], fresh[incumbent]):
                winner = leader
            samples = _join(samples, fresh)
            ratios |= _ratios(samples, incumbent)
    return RaceResult(winner, float(np.median(samples[winner])), ratios)


def playoff(timer: Timer[K], incumbent: K, finalists: Sequence[K], rounds: int = PLAYOFF_ROUNDS) -> PlayoffResult[K]:
    """Picks among `finalists`, confirms the pick against `incumbent`, then times all of them afresh.

    Each of the three steps takes `rounds`. The timings are free of the winner's luck, so a near tie may show it
    slightly behind. They overrule it only where it is plainly slower, as when it won while a core was held up.
    """
    keys = list(dict.fromkeys([incumbent, *finalists]))
    winner = leader = incumbent
    if len(keys) > 1:
        ratios = _ratios(_sample(timer, keys, rounds), incumbent)
        leader = min(keys, key=ratios.__getitem__)
        if ratios[leader] < 1 - TIE:
            fresh = _sample(timer, [incumbent, leader], rounds)
            if beats(fresh[leader], fresh[incumbent]):
                winner = leader
    samples = _sample(timer, keys, rounds)
    # Medians taken one by one could fall on different sides of a change of clock; ratios to one anchor cannot.
    anchor = next((key for key in [winner, *keys] if np.median(samples[key]) < math.inf), winner)
    seconds = float(np.median(samples[anchor]))
    ratios = _ratios(samples, anchor)
    fastest = min((key for key in keys if key != leader or key == winner), key=ratios.__getitem__)
    if ratios[fastest] * SLOW < 1 and beats(samples[fastest], samples[winner]):
        winner = fastest
    return PlayoffResult(winner, {key: Timing(seconds * ratios[key], _spread(samples[key])) for key in keys})


def _sample(timer: Timer[K], keys: list[K], rounds: int) -> dict[K, np.ndarray]:
    return dict(zip(keys, _clean(timer(keys, rounds)).T, strict=True))


def _join(earlier: dict[K, np.ndarray], later: dict[K, np.ndarray]) -> dict[K, np.ndarray]:
    """All samples of the keys that are still running, which have been in every round and so stay paired."""
    return {key: np.concatenate([earlier[key], later[key]]) for key in later}


def _ratios(samples: dict[K, np.ndarray], reference: K) -> dict[K, float]:
    # A reference that fails is infinitely slow, so the others are ranked by their own times, all far below 1.
    base = samples[reference]
    if np.median(base) == math.inf:
        base = np.full_like(base, 1e9)
    medians = np.median(_divide(np.array(list(samples.values())), base), axis=1)
    return dict(zip(samples, medians.tolist(), strict=True))


def beats(challenger: np.ndarray, incumbent: np.ndarray) -> bool:
    """Whether paired samples show a gain that is more than a tie and more than chance."""
    ratio = paired_ratio(challenger, incumbent)
    return ratio.median < 1 - TIE and ratio.high < 1


def _clean(seconds: Sequence[float] | np.ndarray) -> np.ndarray:
    """NaN as a failure, and a sample below the clock's resolution as a picosecond, so that it can divide."""
    array = np.asarray(seconds, float)
    return np.where(np.isnan(array), math.inf, np.maximum(array, 1e-12))


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.divide(a, b, out=np.full_like(a, math.inf), where=a < math.inf)


def _spread(samples: np.ndarray) -> float:
    low, median, high = np.quantile(samples, [0.25, 0.5, 0.75], method="nearest")
    return float((high - low) / (2 * median)) if high < math.inf else math.inf


@cache
def _outside_interval(count: int) -> int:
    """How many of `count` sorted samples lie beyond each end of the median's interval: a binomial tail."""
    skip, ways = 0, 1 + count
    while ways / 2**count <= RISK:
        skip += 1
        ways += math.comb(count, skip + 1)
    return skip
