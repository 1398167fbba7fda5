import math

import numpy as np
import pytest

from autotune import AutotuneError, Picker
from autotune import functional as F

torch = pytest.importorskip("torch")
POWERS = [0, 1, 2, 3, 0.5, 11.5, -1, -2.5, math.inf, -math.inf]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def by_torch(x, y, p):
    return torch.dist(torch.tensor(np.array(x, np.float64)), torch.tensor(np.array(y, np.float64)), p).item()


@pytest.mark.parametrize("p", POWERS)
def test_nan_infinity_and_zeros_as_in_torch(p, picker):
    nan, inf = math.nan, math.inf
    pairs = [(1, 2), (1, 1), (0.0, -0.0), (nan, 1), (1, nan), (nan, nan), (inf, 1), (1, inf), (inf, inf), (-inf, inf)]
    for place in (0, 700, 1030):
        for pair in pairs:
            x, y = normal(1031), normal(1031, seed=1)
            x[place], y[place] = pair
            np.testing.assert_allclose(F.dist(x, y, p, picker=picker), by_torch(x, y, p), rtol=3e-6, err_msg=str(pair))
    assert F.dist(x[:1000], x[:1000], p, picker=picker) == 0


@pytest.mark.parametrize("p", POWERS)
def test_empty_operands_as_in_torch(p, picker):
    x, y = np.zeros((0, 3), np.float32), np.zeros(3, np.float32)
    try:
        expected = by_torch(x, y, p)
    except RuntimeError:
        with pytest.raises(AutotuneError, match="empty"):
            F.dist(x, y, p, picker=picker)
    else:
        assert F.dist(x, y, p, picker=picker) == expected


def test_differences_too_small_for_a_normal_float_are_counted(picker):
    x = np.array([1e-40, 1.2e-38, 0, 5], np.float32)
    assert F.dist(x, np.array([0, 1.3e-38, -0.0, 5], np.float32), 0, picker=picker) == 2


def test_broadcasting_and_any_storage(picker):
    x, y = normal(4, 6, 5, 7), normal(4, 6, 5, 7, seed=1)
    pairs = [(x, y[0, :, :1, :1]), (x[:, :1], y[:1]), (x.T, y.T), (x[..., ::2], y[..., 3:]), (x, 1.5), (2, y[::-1])]
    for a, b in [*pairs, (x.astype(np.float64), (9 * y).astype(np.int16)), (3, 7)]:
        assert F.dist(a, b, picker=picker) == pytest.approx(by_torch(a, b, 2), rel=1e-6)


def test_long_sums_stay_accurate(picker):
    """10^8 equal terms, on which a running float stops growing at a sixth of the way."""
    x, y = np.full((10_000, 1), 0.1, np.float32), np.zeros((1, 10_000), np.float32)
    for p, expected in {0: 1e8, 1: 1e7, 2: 1e3}.items():
        assert F.dist(x, y, p, picker=picker) == pytest.approx(expected, rel=3e-6)


def test_the_result_is_of_the_operands_kind(picker):
    x, y = normal(3, 4), normal(4, seed=1)
    found = F.dist(torch.from_numpy(x).requires_grad_(), y, picker=picker)
    assert (type(found), found.shape, type(F.dist(x, y, picker=picker))) == (torch.Tensor, (), np.float32)
    assert picker.choose("dist", (x.shape, y.shape), p=1)(x, y) == pytest.approx(np.abs(x - y).sum())


@pytest.mark.parametrize(
    ("operands", "message"),
    [
        ((np.ones(3), np.ones(4)), "do not broadcast"),
        ((np.ones(3), np.ones(3), "fro"), "p is 'fro'"),
        ((np.ones(3), np.ones(3), math.nan), "a number as p"),
        ((np.ones(3, complex), np.ones(3)), "real numbers"),
        ((np.ones((1 << 16, 1)), np.ones(1 << 16)), "limit"),
    ],
)
def test_bad_input(operands, message):
    with pytest.raises(AutotuneError, match=message):
        F.dist(*operands)


def test_long_sums_stay_accurate_where_torch_runs_them():
    through_torch = Picker(device="torch", placement="torch")
    x, y = np.full((2048, 1), 1.1, np.float32), np.zeros((1, 2049), np.float32)
    np.testing.assert_allclose(F.dist(x, y, 1, picker=through_torch), 1.1 * 2048 * 2049, rtol=3e-6)
