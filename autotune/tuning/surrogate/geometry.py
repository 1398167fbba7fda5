"""How alike two configurations are."""

import numpy as np

from autotune.tuning.candidates import Candidates, Value

# What a whole step along each kind of axis adds to a distance, before the division by the number of parameters.
ORDER_WEIGHT = 0.8
IDENTITY_WEIGHT = 0.2
POWER_OF_TWO_WEIGHT = 0.5


class Geometry:
    """Gives each parameter up to three axes, and measures min(|Δ|, 1) along each.

    - Order: the rank of a number among the parameter's values, from 0 to 1.
    - Identity: any two values are 1 apart. It serves strings, and numbers that only name a method.
    - Power of two, for a block size: one of 16, 32, 48 … often behaves like 64 or 128 rather than its neighbours.

    Points are passed as rows of codes.
    """

    def __init__(self, candidates: Candidates) -> None:
        self._axes: dict[int, np.ndarray] = {}  # by parameter: axes × values
        self.ranks: dict[int, np.ndarray] = {}
        self.aligned: dict[int, np.ndarray] = {}  # by block size: which values are powers of two
        weights: list[float] = []
        for j, values in enumerate(candidates.values):
            if len(values) == 1:
                continue
            axes = [np.arange(len(values), dtype=np.float32)]
            if len(values) == 2 or all(isinstance(value, str) for value in values):
                weights.append(IDENTITY_WEIGHT + ORDER_WEIGHT * (1 if len(values) == 2 else 0.5))
            else:
                self.ranks[j] = _ranks(values)
                axes.append(self.ranks[j])
                # Values on a fine scale are samples of a curve, each with little character of its own.
                weights += [IDENTITY_WEIGHT * min(1, 32 / len(values)), ORDER_WEIGHT]
                if _are_block_sizes(values) and np.ptp(powers := powers_of_two(values)):
                    self.aligned[j] = powers
                    axes.append(powers)
                    weights.append(POWER_OF_TWO_WEIGHT)
            self._axes[j] = np.array(axes)
        self.weights = np.array(weights, np.float32) / max(len(self._axes), 1)

    def gaps(self, points: np.ndarray) -> np.ndarray:
        """The distance along each axis between all pairs of `points`: axes × points × points."""
        coordinates = [axes[:, points[:, j]] for j, axes in self._axes.items()]
        stacked = np.concatenate([np.empty((0, len(points)), np.float32), *coordinates])
        return _gaps(stacked, stacked)

    def distances(self, many: np.ndarray, few: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The weighted sum over all axes: many × few."""
        total = np.zeros((len(many), len(few)), np.float32)
        first = 0
        for j, axes in self._axes.items():
            # A parameter has few values as a rule, so a table with a row for each saves most of the arithmetic.
            tabled = axes.shape[1] <= len(many)
            gaps = _gaps(axes if tabled else axes[:, many[:, j]], axes[:, few[:, j]])
            table = np.einsum("a,amf->mf", weights[first : first + len(axes)], gaps)
            total += table.take(many[:, j], axis=0) if tabled else table
            first += len(axes)
        return total

    def changes(self, many: np.ndarray, point: np.ndarray) -> np.ndarray:
        """How many parameters of each of `many` differ from `point`, plus up to a half each for how far."""
        total = np.zeros(len(many), np.float32)
        for j, axes in self._axes.items():
            table = (axes[0] != point[j]).astype(np.float32)
            if j in self.ranks:
                table += np.abs(self.ranks[j] - self.ranks[j][point[j]]) / 2
            total += table.take(many[:, j])
        return total


def _gaps(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    gaps = a[:, :, None] - b[:, None, :]
    return np.minimum(np.abs(gaps, out=gaps), 1, out=gaps)


def _ranks(values: tuple[Value, ...]) -> np.ndarray:
    """A string among numbers mostly means "off" or "auto", so it goes below them."""
    order = sorted(range(len(values)), key=lambda code: (not isinstance(values[code], str), values[code]))
    return (np.argsort(order) / (len(values) - 1)).astype(np.float32)


def powers_of_two(values: tuple[Value, ...]) -> np.ndarray:
    """1 for each power of two, and for what is no size at all, such as 0 or "auto"."""
    return np.array([size & (size - 1) == 0 for size in _sizes(values)], np.float32)


def _are_block_sizes(values: tuple[Value, ...]) -> bool:
    return sum(size > 0 and size % 8 == 0 for size in _sizes(values)) > 0.7 * len(values)


def _sizes(values: tuple[Value, ...]) -> list[int]:
    return [value if isinstance(value, int) and value > 0 else 0 for value in values]
