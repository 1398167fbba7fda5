"""Chooses the next point: the one with the largest expected improvement under a Gaussian process."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from autotune.memo import cached_property
from autotune.tuning.candidates import Candidates
from autotune.tuning.surrogate.geometry import Geometry
from autotune.tuning.surrogate.prior import Prior, PriorScores
from autotune.tuning.surrogate.process import Hyperparameters, covariance, expected_improvement, normal_scores
from autotune.tuning.surrogate.trends import Trend, find_trends

STARTS = 6  # trials before the model takes over, hints included
START_CHOICES = 30
START_TRUST = 2.5  # the weight of the trends in those trials, against likeness to the points tried
MAX_RESULTS = 160  # a fit takes time as the cube of this
MAX_PRIORS = 8
# A suggestion scores a pool of points, so its cost hardly grows with the space.
NEIGHBOURS, RANDOM_POINTS, RUNNERS_UP = 300, 450, 150

# Linear trends under the process: the believed coefficient, in standard deviations of the score, and its doubt.
LEVEL = (0.0, 1.0)
PRIORS = (1.2, 0.4)  # all priors together
PATIENCE = 20  # trials after which the belief in the priors has halved; what the results bear out of them stays

UNKNOWN_GAIN = 0.3
GAIN_SCALE = 2.6


class Surrogate:
    """Results are passed in with every call, so one may be replaced. Nothing is computed before it is needed."""

    def __init__(self, candidates: Candidates, rng: np.random.Generator, priors: Sequence[Prior] = ()) -> None:
        self._candidates = candidates
        self._codes = candidates.codes
        self._rng = rng
        self._related = [list(results) for results in priors if len(results) > 1][:MAX_PRIORS]
        self._runners_up = np.empty(0, np.intp)
        self._neighbourhood = (-1, np.empty(0, np.intp))

    @cached_property
    def _geometry(self) -> Geometry:
        return Geometry(self._candidates)

    @cached_property
    def _hyperparameters(self) -> Hyperparameters:
        return Hyperparameters(self._geometry.weights)

    @cached_property
    def _priors(self) -> list[PriorScores]:
        related, self._related = self._related, []
        return [PriorScores(self._candidates, self._geometry, results) for results in related]

    @cached_property
    def _trends(self) -> list[Trend]:
        return find_trends(self._candidates, self._geometry, cold=not self._priors)

    def suggest(self, costs: Mapping[int, float], pending: Sequence[int], available: np.ndarray) -> int:
        """The best point of the mask `available` to try next, given that the results of `pending` are on their way."""
        informed = len(set(costs.values())) > 1 and len(costs) + len(pending) >= STARTS
        if not informed and not (self._priors and len(costs) < STARTS):
            return self._spread([*costs, *pending][-MAX_RESULTS:], available)
        tried, values = _subset(costs)
        pool = self._pool(tried, available, self._rng)
        gains = self._improvements(tried, values, pending[-MAX_RESULTS:], pool, learn=True)
        order = np.argsort(-gains, kind="stable")
        self._runners_up = pool[order[:RUNNERS_UP]]
        return int(pool[order[0]])

    def expected_gain(self, costs: Mapping[int, float], available: np.ndarray) -> float:
        """The fraction of the best cost that five more trials should save. It has no effect on later suggestions."""
        tried, values = _subset(costs)
        finite = values[values < math.inf]
        if len(values) < STARTS or len(finite) < 2:
            return UNKNOWN_GAIN * min(1, STARTS / max(len(costs), 1))
        pool = self._pool(tried, available, np.random.default_rng(len(costs)))
        gains = self._improvements(tried, values, [], pool, learn=False)
        best, median = finite[0], finite[len(finite) // 2]
        spread = (median - best) / max(abs(median), abs(best), 1e-300)
        # The process alone grows sure of itself too early. The powers are a regression on what replays then gained.
        return float(min(GAIN_SCALE * min(spread, 1) * gains.max() ** 0.25 / len(costs) ** 0.7, 0.9))

    def _spread(self, tried: list[int], available: np.ndarray) -> int:
        """Of a few random points, the one that the trends favour and that is least like those tried."""
        choices = self._rng.choice(np.flatnonzero(available), START_CHOICES)
        points = self._codes[choices]
        likeness = covariance(self._geometry.distances(points, self._codes[tried], self._geometry.weights))
        promise = sum(START_TRUST * trend.belief * trend.at(points) for trend in self._trends)
        return int(choices[np.argmax(promise - likeness.sum(axis=1))])

    def _pool(self, tried: np.ndarray, available: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        everything = np.flatnonzero(available)
        if len(everything) <= NEIGHBOURS + RANDOM_POINTS + RUNNERS_UP:
            return everything
        parts = [everything[rng.integers(len(everything), size=RANDOM_POINTS)], self._runners_up]
        parts += [prior.favourites for prior in self._priors]
        if len(tried):
            parts.append(self._neighbours(int(tried[0])))
        chosen = np.zeros_like(available)
        chosen[np.concatenate(parts)] = True
        return np.flatnonzero(chosen & available)

    def _neighbours(self, centre: int) -> np.ndarray:
        if self._neighbourhood[0] != centre:
            changes = self._geometry.changes(self._codes, self._codes[centre])
            # Which of several equals a partition keeps depends on the processor, so only its threshold is used.
            near = np.flatnonzero(changes <= np.partition(changes, NEIGHBOURS)[NEIGHBOURS])
            self._neighbourhood = centre, near[np.argsort(changes[near], kind="stable")[:NEIGHBOURS]]
        return self._neighbourhood[1]

    def _expectations(self, indices: np.ndarray, points: np.ndarray, told: int) -> tuple[np.ndarray, np.ndarray]:
        """The score that the trends lead one to expect of each point, and the trends scaled by their doubts."""
        columns = [trend.at(points) for trend in self._trends]
        features = np.stack([np.ones(len(points), np.float32), *columns, *(p.at(indices) for p in self._priors)], 1)
        features[:, 1:] -= features[: told or None, 1:].mean(axis=0)
        count = len(self._priors)
        trust = PRIORS[0] / (1 + (told / PATIENCE) ** 2)
        shares = [(trust / count, PRIORS[1] / count**0.5) for _ in self._priors]
        own = [(trend.belief, trend.doubt) for trend in self._trends]
        beliefs, doubts = np.array([LEVEL, *own, *shares], np.float32).T
        return features @ beliefs, features * doubts

    def _improvements(
        self, tried: np.ndarray, costs: np.ndarray, pending: Sequence[int], pool: np.ndarray, *, learn: bool
    ) -> np.ndarray:
        """The expected improvement of the score at each point of `pool`."""
        # Rows run: told, pending, pool. Columns run: told, pending.
        told, known = len(tried), len(tried) + len(pending)
        indices = np.concatenate([tried, np.array(pending, np.intp), pool])
        points = self._codes[indices]
        mean, trends = self._expectations(indices, points, told)
        if not known:
            return mean[known:]
        distances = self._geometry.distances(points, points[:known], self._hyperparameters.weights)
        matrix = covariance(distances) + trends @ trends[:known].T
        noisy = matrix[:known] + self._hyperparameters.noise * np.eye(known)
        inverse = np.linalg.inv(noisy)

        best, scale = -math.inf, 1.0
        if told:
            scores = normal_scores(costs)
            residuals = scores - mean[:told]
            # The inverse for the told points alone is a Schur complement of the whole one.
            coupling = inverse[:told, told:]
            precision = inverse[:told, :told] - coupling @ np.linalg.solve(inverse[told:, told:], coupling.T)
            coefficients = precision @ residuals
            mean = mean + matrix[:, :told] @ coefficients.astype(np.float32)
            # Two imaginary results of variance 1 steady the estimate at the start.
            best, scale = scores.max(), (residuals @ coefficients + 2) / (told + 2)
            if learn and told >= STARTS:
                sensitivity = (np.outer(coefficients, coefficients) / scale - precision) / 2
                self._hyperparameters.step(self._geometry.gaps(points[:told]), distances[:told, :told], sensitivity)

        # A pending point is taken to score as predicted. That leaves no doubt around it, so the next goes elsewhere.
        best = max(best, mean[told:known].max(initial=-math.inf))
        cross, trends = matrix[known:], trends[known:]
        explained = np.einsum("ij,ij->i", cross @ inverse.astype(np.float32), cross)
        variance = np.maximum(1 + np.einsum("ij,ij->i", trends, trends) - explained, 1e-5)
        return expected_improvement(mean[known:] - best, np.sqrt(scale * variance))


def _subset(costs: Mapping[int, float]) -> tuple[np.ndarray, np.ndarray]:
    """The points and costs to fit, best first. Of too many: the best, the latest, and an even sample of the rest."""
    tried, values = np.fromiter(costs, np.intp), np.fromiter(costs.values(), float)
    order = np.argsort(values, kind="stable")
    if len(order) > MAX_RESULTS:
        keep = order >= len(order) - MAX_RESULTS // 4
        keep[: MAX_RESULTS // 2] = True
        keep[np.linspace(MAX_RESULTS // 2, len(order) - 1, MAX_RESULTS // 4).astype(int)] = True
        order = order[keep]
    return tried[order], values[order]
