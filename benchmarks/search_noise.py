"""How often a whole tune on a bad clock picks within 5% of the best configuration that it tried."""

import math
from collections.abc import Sequence

import numpy as np
from search_data import SIX, parser, read_spaces
from tabulate import tabulate

from autotune.tuning.race import playoff, race
from autotune.tuning.replay import RecordedSpace
from autotune.tuning.study import Study

TRIALS, BATCH, FINALISTS = 60, 4, 4
DRIFT, JITTER, OUTLIERS = 0.35, 0.03, 0.02


class BadClock:
    """Runs up to 35% fast or slow, in a wave that jumps now and then. One sample in 50 is 10× too long or short."""

    def __init__(self, costs: np.ndarray, seed: int) -> None:
        self._costs = costs
        self._rng = np.random.default_rng(seed)
        self._period = self._rng.uniform(50, 1000)  # in samples
        self._phase = self._rng.random()
        self.samples = 0

    def __call__(self, keys: Sequence[int], rounds: int) -> np.ndarray:
        rng, count = self._rng, rounds * len(keys)
        phases = self._phase + np.cumsum(1 / self._period + (rng.random(count) < 0.01) * rng.random(count))
        self._phase = phases[-1]
        self.samples += count
        factors = (1 + DRIFT * np.sin(2 * np.pi * phases)) * rng.lognormal(0, JITTER, count)
        factors *= rng.choice([0.1, 1, 10], count, p=[OUTLIERS / 2, 1 - OUTLIERS, OUTLIERS / 2])
        return self._costs[list(keys)] * factors.reshape(rounds, len(keys))


def tune(space: RecordedSpace, seed: int) -> tuple[float, float]:
    """The pick's true time over that of the best point tried, and the samples taken per trial."""
    clock, study = BadClock(space.costs, seed), Study(space.candidates, seed=seed)
    default = incumbent = int(np.random.default_rng(seed).choice(np.flatnonzero(space.costs < math.inf)))
    study.tell(default, 1.0)
    while len(study.costs) < TRIALS:
        batch = [study.ask() for _ in range(min(BATCH, TRIALS - len(study.costs)))]
        result = race(clock, incumbent, batch)
        for index in batch:
            study.tell(index, study.costs[incumbent] * result.ratios[index])
        incumbent = result.winner
    finalists = sorted(study.costs, key=study.costs.__getitem__)[:FINALISTS]
    pick = playoff(clock, incumbent, [*finalists, default]).winner
    return space.costs[pick] / space.costs[list(study.costs)].min(), clock.samples / TRIALS


def tune_naively(space: RecordedSpace, seed: int) -> tuple[float, float]:
    """The same search, but each point is timed alone, and the lowest median of nine wins."""
    clock, study = BadClock(space.costs, seed), Study(space.candidates, seed=seed)
    for _ in range(TRIALS):
        index = study.ask()
        study.tell(index, np.median(clock([index], 9)))
    return space.costs[study.best] / space.costs[list(study.costs)].min(), clock.samples / TRIALS


def main() -> None:
    options = parser(__doc__, seeds=50).parse_args()
    spaces = read_spaces(options.folder, SIX)
    rows = []
    for name, protocol in (("races and a playoff", tune), ("median of nine, timed alone", tune_naively)):
        ratios, samples = np.array([protocol(space, seed) for space in spaces for seed in options.seeds]).T
        rows.append([name, len(ratios), f"{np.mean(ratios <= 1.05):.1%}", f"{ratios.max() - 1:.1%}", samples.mean()])
    print(tabulate(rows, ["Protocol", "Runs", "Within 5%", "Worst miss", "Samples per trial"], "github", ".1f"))


if __name__ == "__main__":
    main()
