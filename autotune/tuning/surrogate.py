"""A Gaussian process over an enumerated space."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from autotune.tuning.candidates import Candidates

Prior = Sequence[tuple[Mapping[str, Any], float]]


class Surrogate:
    def __init__(self, candidates: Candidates, rng: np.random.Generator, priors: Sequence[Prior] = ()) -> None:
        self._codes = candidates.codes
        self._rng = rng

    def suggest(self, costs: Mapping[int, float], pending: Collection[int], available: np.ndarray) -> int:
        pool = np.flatnonzero(available)
        pool = self._rng.choice(pool, min(len(pool), 64), replace=False)
        if len(costs) < 6:
            return int(pool[0])
        best = self._codes[min(costs, key=costs.__getitem__)]
        return int(pool[(self._codes[pool] != best).sum(axis=1).argmin()])

    def expected_gain(self, costs: Mapping[int, float], available: np.ndarray) -> float:
        return 1 / (2 + len(costs))
