import itertools
import math

import numpy as np
import pytest

from autotune import search

GPU_NAMES = ("block_size_x", "block_size_y", "tile_size_x", "tile_size_y")
PLAIN_NAMES = ("a", "b", "c", "d")
GRID = itertools.product((4, 8, 16, 32, 64, 128), (1, 2, 4, 8, 16, 32), range(1, 7), range(1, 7))
ROWS = [row for row in GRID if row[0] * row[1] <= 1024]


def usual(x, y, across, down):
    return (1 + abs(math.log2(x * y / 128)) / 2) * max(32 / x, 1) * (1 + 2 / down) * (1 + across / 8)


def contrary(x, y, across, down):
    return (1 + 256 / (x * y)) * (1 + x / 16) * (1 + down / 2) * (1 + 4 / across)


def tried(names, cost, trials, seed=0, rows=ROWS, **options):
    configs = [dict(zip(names, row, strict=True)) for row in rows]
    result = search(configs, lambda config: cost(*config.values()), trials, seed, **options)
    return [tuple(config.values()) for config, _ in result.trials]


def mean_share(names, cost, trials):
    found = [min(itertools.starmap(cost, tried(names, cost, trials, seed))) for seed in range(8)]
    return np.mean(min(itertools.starmap(cost, ROWS)) / np.array(found))


def test_conventional_names_give_a_head_start():
    assert mean_share(GPU_NAMES, usual, 4) > mean_share(PLAIN_NAMES, usual, 4) + 0.1


def test_results_overturn_the_rules_of_thumb():
    assert mean_share(GPU_NAMES, contrary, 30) > 0.97


@pytest.mark.parametrize(
    "names",
    [
        ("blockDimX", "blockDimY", "workPerThreadX", "workPerThreadY"),
        ("LOCAL_SIZE_X", "LOCAL_SIZE_Y", "TILE_SIZE_X", "TILE_SIZE_Y"),
    ],
)
def test_other_spellings_mean_the_same(names):
    assert tried(names, usual, 10) == tried(GPU_NAMES, usual, 10)


@pytest.mark.parametrize(
    ("names", "rows"),
    [
        (("BLOCK_SIZE", "BLOCK_SIZE_M", "tile_size_x", "tile_size_y"), ROWS),
        (GPU_NAMES, [(x * 16, y * 16, *tile) for x, y, *tile in ROWS]),
        (GPU_NAMES, [(x - 4, "auto" if y == 1 else y, *tile) for x, y, *tile in ROWS]),
    ],
    ids=["no axis", "cache blocks", "not sizes"],
)
def test_names_count_for_nothing_without_a_work_group(names, rows):
    def cost(x, y, across, down):
        return x + across / down

    assert tried(names, cost, 10, rows=rows) == tried(PLAIN_NAMES, cost, 10, rows=rows)


def test_related_results_replace_the_rules_of_thumb():
    def warm(names):
        prior = [(dict(zip(names, row, strict=True)), contrary(*row)) for row in ROWS[::29]]
        return tried(names, contrary, 10, priors=[prior])

    assert warm(GPU_NAMES) == warm(PLAIN_NAMES)
