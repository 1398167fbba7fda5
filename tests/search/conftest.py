import itertools
import math
from pathlib import Path

import numpy as np
import pytest

from autotune.tuning.candidates import Candidates
from autotune.tuning.replay import RecordedSpace


def _kernel_space(best_tile: int, unit: float) -> RecordedSpace:
    grid = itertools.product(range(16, 257, 16), (1, 2, 4, 8, 16), range(1, 9), ("rows", "columns", "blocks"), (0, 1))
    configs = [dict(zip(("x", "y", "tile", "order", "staged"), row, strict=True)) for row in grid]
    configs = [config for config in configs if config["x"] * config["y"] <= 1024]

    def cost(x: int, y: int, tile: int, order: str, staged: int) -> float:
        if staged and x * tile > 1024:
            return math.inf
        shape = 1 + abs(math.log2(x / 96)) + abs(math.log2(y / 4)) + abs(math.log2(tile / best_tile))
        return unit * shape * (1 if order == "columns" else 1.4) * (1 if staged else 1.3)

    return RecordedSpace("kernel", Candidates.from_configs(configs), np.array([cost(**config) for config in configs]))


@pytest.fixture(scope="session")
def kernel() -> RecordedSpace:
    """A made-up kernel of 2,112 points, with a constraint, failures and one optimum that costs 1."""
    return _kernel_space(best_tile=4, unit=1)


@pytest.fixture(scope="session")
def related_kernel() -> RecordedSpace:
    return _kernel_space(best_tile=6, unit=500)


@pytest.fixture(scope="session")
def recordings() -> Path:
    folder = Path(__file__).parents[3] / "shared" / "data" / "spaces"
    if not folder.is_dir():
        pytest.skip("the recorded GPU spaces are not beside the checkout")
    return folder
