"""Winograd's inner product and Strassen's scheme, on values that their additions could lose."""

from dataclasses import replace

import numpy as np
import pytest
from contract import relative_error

from autotune import Picker
from autotune.families import all_families
from autotune.families.catalogue import lowest_estimate


@pytest.fixture(params=[("paired", (11, 1027, 104)), ("strassen", (33, 1024, 160))], ids=lambda case: case[0])
def case(request):
    return request.param


@pytest.fixture
def multiply(case, cpu_machine, cache):
    choice, family = Picker(cache, "cpu").choose("matmul", case[1]), all_families()[f"cpu/{case[0]}"]
    return replace(choice, _pick=lowest_estimate(family, choice._problem, cpu_machine.cpu)[1])


@pytest.fixture
def operands(case):
    generator, (rows, depth, columns) = np.random.default_rng(0), case[1]
    return [generator.standard_normal(shape, np.float32) for shape in ((rows, depth), (depth, columns))]


def test_rows_and_columns_of_any_size_keep_their_digits(multiply, operands):
    x, w = operands
    x[:4] *= np.float32([[0], [1e-25], [1e25], [1e-10]])
    x[4], x[5], x[6, 1:], x[7, 8], x[-2, 0], x[-1, -1] = abs(x[4]) + 3, 1, 0, 1000, np.inf, np.nan
    w[:, :4] *= np.float32([0, 1e6, 1e-6, 1])
    w[:, 4] = abs(w[:, 4])
    found, sizes = multiply(x, w), np.linalg.norm(w[:, 1:].astype(np.float64), axis=0)
    assert not found[0].any() and not found[:-2, 0].any() and not np.isfinite(found[-2:, 1:]).any()
    for result, row in zip(found[1:-2, 1:], x[1:-2].astype(np.float64), strict=True):
        assert relative_error(result / sizes, row @ w[:, 1:] / sizes) < 3e-6


def test_a_large_input_with_small_weights_costs_no_digits(multiply, operands):
    x, w = operands
    sizes = np.float32(10) ** np.random.default_rng(1).integers(-6, 7, len(w), np.int8)
    x, w = x * sizes, w / sizes[:, None]
    x[:, 5], w[5] = 1e20, 0
    assert relative_error(multiply(x, w), x.astype(np.float64) @ w) < 3e-6


def test_whole_weights_give_exact_sums(multiply, operands):
    x, w = (np.rint(values * scale) for values, scale in zip(operands, (3, 300), strict=True))
    x[0, 1:] = 0
    assert (multiply(x, w) == x.astype(np.float64) @ w).all()


def test_an_infinite_weight_stays_in_its_column(multiply, operands):
    x, w = operands
    w[1, 2] = np.inf
    np.testing.assert_allclose(multiply(x, w), x.astype(np.float64) @ w, atol=1e-3)
