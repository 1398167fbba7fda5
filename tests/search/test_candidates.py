import subprocess
import sys

import numpy as np
import pytest

from autotune.errors import InputError
from autotune.tuning.candidates import MAX_CANDIDATES, Candidates

CONFIGS = [
    {"tile": 8, "order": "rows", "pack": False},
    {"tile": 64, "order": "rows", "pack": True},
    {"tile": 16, "order": "columns", "pack": True},
    {"tile": 256, "order": "columns", "pack": False},
]
SPACE = Candidates.from_configs(CONFIGS)


def test_points_keep_their_order_and_types():
    assert [SPACE.config(index) for index in range(len(SPACE))] == CONFIGS
    assert SPACE.config(1)["pack"] is True
    assert [SPACE.index(config) for config in CONFIGS] == [0, 1, 2, 3]


@pytest.mark.parametrize("change", [{"tile": 64}, {"tile": 9}, {"tile": [8]}, {"order": None}])
def test_index_of_an_invalid_point_is_none(change):
    assert SPACE.index(CONFIGS[0] | change) is None


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (CONFIGS[2], 2),
        ({"tile": 150}, 3),  # nearer to 64 by difference, to 256 by ratio
        ({"tile": 48, "order": "rows", "unknown": 1}, 1),
        ({"tile": "auto", "order": "columns", "pack": False}, 3),
        ({"tile": -4}, 0),
        ({}, 0),
    ],
)
def test_nearest(config, expected):
    assert SPACE.nearest(config) == expected


def test_nearest_within_a_mask():
    assert SPACE.nearest({"tile": 8}, np.array([False, True, False, True])) == 1


def test_foreign_configs_are_encoded_and_located():
    foreign = [CONFIGS[3], CONFIGS[1] | {"tile": 60}, CONFIGS[0] | {"pack": True}]
    assert SPACE.locate(SPACE.encode(foreign)).tolist() == [3, 1, -1]


def test_unusable_spaces():
    with pytest.raises(InputError, match="empty"):
        Candidates.from_configs([])
    with pytest.raises(InputError, match="limit is 1,000,000"):
        Candidates(("a",), ((0,),), np.zeros((MAX_CANDIDATES + 1, 1), np.uint8))
    with pytest.raises(InputError, match="needs the parameters"):
        Candidates.from_configs([{"a": 1}, {"b": 1}])


def test_what_workers_import_leaves_optuna_out():
    code = "import sys, autotune.tuning.candidates, autotune.tuning.race; assert 'optuna' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
