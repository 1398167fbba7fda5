import itertools
import math
from dataclasses import dataclass

import numpy as np
import pytest

from autotune.errors import InputError
from autotune.tuning.search import search
from autotune.tuning.study import SAMPLERS

GRID = [{"a": a, "b": b} for a in range(20) for b in range(20)]


def bowl(config):
    return (config["a"] - 13) ** 2 + (config["b"] - 4) ** 2


@dataclass
class Unhashable:
    size: int


@pytest.mark.parametrize("offset", [1, 0, -1000])
def test_finds_a_minimum_of_any_sign(offset):
    result = search(GRID, lambda config: bowl(config) + offset, trials=40)
    assert (result.config, result.cost) == ({"a": 13, "b": 4}, offset)
    assert len({id(config) for config, _ in result.trials}) == 40


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_any_values_and_keys_reach_measure_untouched_and_once(sampler):
    values = [None, "None", (1, 2), [1, 2], {"x": [1]}, {3}, len, 2.5, math.nan, math.inf, np.int64(7), 10**400]
    values += [np.arange(3), Unhashable(1), Unhashable(2), object(), object()]
    distinct = [{"v": value} for value in values] + [{}, {"v": None, 5: True}]
    duplicates = [{"v": [1, 2]}, {"v": 7}, {"v": float("nan")}, {"v": Unhashable(2)}, {5: True, "v": None}]
    seen = []
    result = search(distinct + duplicates, lambda config: seen.append(config) or len(seen), 99, sampler=sampler)
    assert sorted(map(id, seen)) == sorted(map(id, distinct))
    assert result.config is seen[0]


def test_a_single_empty_config():
    assert search([{}, {}], lambda config: 3).trials == (({}, 3),)


def test_one_parameter_with_many_values():
    result = search(({"x": x / 1000} for x in range(5000)), lambda config: abs(config["x"] - 3.21))
    assert result.cost < 0.02


def test_failures_are_never_the_result():
    result = search(GRID, lambda config: (math.nan, math.inf, 5.0)[config["a"] % 3], trials=20)
    assert result.cost == 5
    assert {cost for _, cost in result.trials} == {5, math.inf}


def test_an_earlier_search_warms_the_next():
    earlier = search(GRID, bowl)
    assert search(GRID, bowl, trials=1, hints=[earlier.config]).config is earlier.config
    assert search(GRID, bowl, trials=4, priors=[earlier.trials]).cost <= 2


def test_an_exception_in_measure_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        search(GRID, lambda config: 1 / 0)


@pytest.mark.parametrize(
    ("configs", "measure", "options", "message"),
    [
        ([], bowl, {}, "empty"),
        (range(10**9), bowl, {}, "limit"),
        (itertools.repeat({"a": 1}), bowl, {}, "limit"),
        ({"a": [1, 2]}, bowl, {}, "one dict per configuration"),
        ([1, 2], bowl, {}, "one dict per configuration"),
        (GRID, lambda config: math.inf, {}, "failed on all 30"),
        (GRID, lambda config: None, {}, "returned None"),
        (GRID, bowl, {"trials": 0}, "at least 1"),
        (GRID, bowl, {"seed": "x"}, "whole number"),
        (GRID, bowl, {"sampler": "grid"}, "unknown sampler"),
    ],
)
def test_bad_input_gets_one_line(configs, measure, options, message):
    with pytest.raises(InputError, match=message) as caught:
        search(configs, measure, **options)
    assert "\n" not in str(caught.value)
