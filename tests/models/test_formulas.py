"""Functions that the readers spell out in several operators, at the values where a spelling can go wrong."""

import numpy as np
import pytest
from models.onnx_models import model_of, run_onnxruntime, saved

import autotune

INF, NAN = np.inf, np.nan


def both(folder, nodes, x, **weights):
    """What a session gives, and what onnxruntime does."""
    x = np.asarray(x, np.float32)
    path = saved(model_of(f"(float{list(x.shape)} x) => (y) {{ {nodes} }}", **weights), folder)
    return autotune.load(path, device="cpu").run({"x": x})["y"], run_onnxruntime(path, {"x": x}, optimise=False)["y"]


@pytest.mark.parametrize("alpha", [-1.5, 2.0, 41.0])
def test_celu(alpha, tmp_path):
    x = np.array([-INF, -50, -1, -1e-6, 0, *range(1, 200), 3e38, INF, NAN], np.float32)
    found, _ = both(tmp_path, f"y = Celu <alpha = {alpha}> (x)", x)
    np.testing.assert_allclose(found[:4], alpha * np.expm1(x[:4].astype(float) / alpha), rtol=1e-5)
    np.testing.assert_array_equal(found[4:], x[4:])


def test_log_sum_exp_of_masked_rows(tmp_path):
    found, _ = both(tmp_path, "y = ReduceLogSumExp <axes = [1]> (x)", [[-INF, -INF], [3, -INF], [INF, 1], [NAN, 1]])
    np.testing.assert_array_equal(found.ravel(), [-INF, 3, INF, NAN])


@pytest.mark.parametrize(
    ("length", "exclusive", "reverse"), [(1, 1, 0), (5, 0, 0), (4, 1, 0), (4, 0, 1), (5, 1, 1), (1025, 0, 0)]
)
def test_a_running_sum_keeps_an_infinity_from_the_sums_before_it(length, exclusive, reverse, tmp_path):
    x = np.arange(2.0 * length).reshape(length, 2)
    x[length // 2] = -INF, NAN
    nodes = f"y = CumSum <exclusive = {exclusive}, reverse = {reverse}> (x, axis)"
    np.testing.assert_array_equal(*both(tmp_path, nodes, x, axis=0))
