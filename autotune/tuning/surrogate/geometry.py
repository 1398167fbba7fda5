"""How alike two configurations are, and what can be said for one before any measurement."""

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
        self._ranks: dict[int, np.ndarray] = {}
        self._powers: dict[int, np.ndarray] = {}
        weights: list[float] = []
        for j, values in enumerate(candidates.values):
            if len(values) == 1:
                continue
            axes = [np.arange(len(values), dtype=np.float32)]
            if len(values) == 2 or all(isinstance(value, str) for value in values):
                weights.append(IDENTITY_WEIGHT + ORDER_WEIGHT * (1 if len(values) == 2 else 0.5))
            else:
                self._ranks[j] = _ranks(values)
                axes.append(self._ranks[j])
                # Values on a fine scale are samples of a curve, each with little character of its own.
                weights += [IDENTITY_WEIGHT * min(1, 32 / len(values)), ORDER_WEIGHT]
                if (powers := _powers_of_two(values)) is not None:
                    self._powers[j] = powers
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
            if j in self._ranks:
                table += np.abs(self._ranks[j] - self._ranks[j][point[j]]) / 2
            total += table.take(many[:, j])
        return total

    def alignment(self, points: np.ndarray) -> np.ndarray:
        """How many of a point's block sizes are powers of two."""
        return sum((powers.take(points[:, j]) for j, powers in self._powers.items()), np.zeros(len(points), np.float32))

    def size(self, points: np.ndarray) -> np.ndarray:
        """How large a point's numbers are overall. A rank has a variance near 1/9, so this has one near 1."""
        total = sum((ranks.take(points[:, j]) for j, ranks in self._ranks.items()), np.zeros(len(points), np.float32))
        return total * (9 / max(len(self._ranks), 1)) ** 0.5


def _gaps(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    gaps = a[:, :, None] - b[:, None, :]
    return np.minimum(np.abs(gaps, out=gaps), 1, out=gaps)


def _ranks(values: tuple[Value, ...]) -> np.ndarray:
    """A string among numbers mostly means "off" or "auto", so it goes below them."""
    order = sorted(range(len(values)), key=lambda code: (not isinstance(values[code], str), values[code]))
    return (np.argsort(order) / (len(values) - 1)).astype(np.float32)


def _powers_of_two(values: tuple[Value, ...]) -> np.ndarray | None:
    """Which values are powers of two, if they look like block sizes (most are multiples of 8) and only some are."""
    sizes = [value if isinstance(value, int) and value > 0 else 0 for value in values]
    if sum(size > 0 and size % 8 == 0 for size in sizes) <= 0.7 * len(sizes):
        return None
    powers = np.array([size & (size - 1) == 0 for size in sizes], np.float32)
    return powers if powers.min() < powers.max() else None
