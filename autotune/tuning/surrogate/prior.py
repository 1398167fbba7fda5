"""What the results of a related problem say about the points of this one."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from autotune.tuning.candidates import Candidates
from autotune.tuning.surrogate.geometry import Geometry
from autotune.tuning.surrogate.process import covariance, normal_scores

Prior = Sequence[tuple[Mapping[str, Any], float]]

SUPPORT = 64  # results from which the unmeasured points are predicted
FAVOURITES = 100
NOISE = 0.1


class PriorScores:
    """A score for every point: the related problem's own where it measured that point, else a prediction."""

    def __init__(self, candidates: Candidates, geometry: Geometry, results: Prior) -> None:
        self._codes = candidates.codes
        self._geometry = geometry
        costs = np.array([cost for _, cost in results], float)
        scores = normal_scores(np.where(np.isfinite(costs), costs, np.inf))
        best_first = np.argsort(-scores, kind="stable")
        scores, points = scores[best_first], candidates.encode([config for config, _ in results])[best_first]

        indices = candidates.locate(points)
        valid = indices >= 0
        self.favourites = indices[valid][:FAVOURITES].copy()
        self._scores = np.full(len(candidates), np.nan, np.float16)  # predicted when first needed
        # Several results may land on one point. The last assignment stands, so the best goes last.
        self._scores[indices[valid][::-1]] = scores[valid][::-1]

        # Squares space the picks densely among the best results and thinly among the rest.
        picks = np.unique((np.linspace(0, 1, SUPPORT) ** 2 * (len(scores) - 1)).round().astype(int))
        picks = picks if len(scores) > SUPPORT else np.arange(len(scores))
        self._support = points[picks]
        matrix = covariance(geometry.distances(self._support, self._support, geometry.weights)) + 1
        self._coefficients = np.linalg.solve(matrix + NOISE * np.eye(len(picks)), scores[picks]).astype(np.float32)

    def at(self, indices: np.ndarray) -> np.ndarray:
        unknown = indices[np.isnan(self._scores[indices])]
        if len(unknown):
            distances = self._geometry.distances(self._codes[unknown], self._support, self._geometry.weights)
            self._scores[unknown] = (covariance(distances) + 1) @ self._coefficients
        return self._scores[indices].astype(np.float32)
