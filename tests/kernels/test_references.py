"""The quick forms of the float64 references are the plain ones, and one wrong value in a large layer is found."""

import math

import numpy as np
import pytest

from autotune.ops.catalogue import parse_problem
from autotune.ops.numerics import BLOCK, erf, erfc
from autotune.tuning.measure.expected import Expected, random_operands


def test_the_error_functions_are_those_of_the_c_library():
    ends = [0, 1e-300, -1e-9, 26.5, 28, 1e308, np.inf, -np.inf, np.nan]
    x = np.concatenate([np.random.default_rng(0).normal(0, [[1e-3], [1], [9]], (3, BLOCK // 2)).ravel(), ends])
    np.testing.assert_allclose(erfc(x), list(map(math.erfc, x)), rtol=1e-12, atol=1e-300)
    np.testing.assert_allclose(erf(x), list(map(math.erf, x)), rtol=1e-13)
    assert (erf(np.float32(1)).dtype, erf(np.zeros((0, 3))).shape) == (np.float32, (0, 3))


@pytest.mark.parametrize("form", ["1x1x40x50 causal=1", "1x2x1x50", "1x1x40x1 causal=1 guarded=1"])
def test_attention_in_bands_is_attention(form, monkeypatch):
    problem = parse_problem(f"attention 1x2x40x8 1x1x50x8 1x1x50x4 1x1x40x1 {form}")
    operands = [x.astype(np.float64) for x in random_operands(problem)]
    whole = problem.reference(*operands)
    monkeypatch.setattr("autotune.ops.operators.attention._BAND_SCORES", 1)
    np.testing.assert_allclose(problem.reference(*operands), whole, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize(
    "text", ["matmul 301x64x170 post=add:c,gelu,add:t", "conv2d 1x8x41x43 out_channels=24 kernel=3"]
)
def test_one_wrong_value_is_found_in_any_block(text):
    operands = random_operands(problem := parse_problem(text))
    expected, result = Expected.of(problem, operands), problem.reference(*operands)
    assert result.dtype == np.float32 and result.size > 2 * BLOCK and not expected.mismatch(result)
    for place in (0, BLOCK - 1, BLOCK, 2 * BLOCK + 1, result.size - 1):
        wrong = result.copy()
        wrong.flat[place] += 1e-3
        assert "1 of them" in expected.mismatch(wrong)
