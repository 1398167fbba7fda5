"""The arithmetic of a Gaussian process on ranked costs. Scores run the other way from costs: higher is better."""

from functools import lru_cache
from statistics import NormalDist

import numpy as np

NOISE = 0.01  # as a share of the variance of the scores
STEP = 0.25
# The standard deviations of the beliefs about the logarithms of: one axis's weight, all weights together, the noise.
AXIS_DOUBT, SCALE_DOUBT, NOISE_DOUBT = 0.6, 0.5, 1.0


def normal_scores(costs: np.ndarray) -> np.ndarray:
    """Costs as the normal quantiles of their ranks, so that neither a unit nor a very slow point matters."""
    ordered = np.sort(costs)
    ranks = (np.searchsorted(ordered, costs, "left") + np.searchsorted(ordered, costs, "right") - 1) // 2
    scores = -_quantiles(len(costs))[ranks]
    return (scores - scores.mean()) / (scores.std() + 1e-9)


def covariance(distances: np.ndarray) -> np.ndarray:
    """(1 + d/2)⁻², a mixture of exponentials: steep near a point, yet still informative far from it."""
    return np.square(2 / (2 + distances))


def expected_improvement(lead: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """E[max(x, 0)] for a normal x with mean `lead`.

    numpy has no erf. The tail φ(z) − z·Φ(−z) is φ(z) over a cubic fraction that is exact at 0 and at infinity.
    """
    z = np.minimum(np.abs(lead / deviation).astype(float), 35)
    tail = 0.39894 * np.exp(-z * z / 2) * (1 + 0.34 * z) / (1 + z * (1.5933 + z * (1.0 + 0.34 * z)))
    return np.maximum(lead, 0) + deviation * tail


class Hyperparameters:
    """The weight of each axis, and the noise, learnt one gradient step at a time.

    A full fit would cost more than all the rest of a suggestion, and one trial moves its optimum little.
    """

    def __init__(self, weights: np.ndarray) -> None:
        self._initial = weights
        self._precision = 1 / np.array([AXIS_DOUBT] * len(weights) + [SCALE_DOUBT, NOISE_DOUBT]) ** 2
        self._logs = np.zeros(len(self._precision))
        self._mean_square = np.zeros(len(self._precision))

    @property
    def weights(self) -> np.ndarray:
        return (self._initial * np.exp(self._logs[:-2] + self._logs[-2])).astype(np.float32)

    @property
    def noise(self) -> float:
        return NOISE * float(np.exp(self._logs[-1]))

    def step(self, gaps: np.ndarray, distances: np.ndarray, sensitivity: np.ndarray) -> None:
        """Climbs the posterior. `sensitivity` is the derivative of the log likelihood by the covariance matrix."""
        by_distance = -sensitivity * covariance(distances) * 2 / (2 + distances)
        by_axis = self.weights * (gaps.reshape(len(gaps), -1) @ by_distance.astype(np.float32).ravel())
        gradient = np.concatenate([by_axis, [by_axis.sum(), self.noise * np.trace(sensitivity)]])
        gradient -= self._logs * self._precision
        self._mean_square = 0.7 * self._mean_square + 0.3 * gradient**2
        self._logs += STEP * gradient / (np.sqrt(self._mean_square) + (1 + self._precision) / 2)


@lru_cache(maxsize=256)
def _quantiles(count: int) -> np.ndarray:
    normal = NormalDist()
    return np.array([normal.inv_cdf((rank + 0.5) / count) for rank in range(count)])
