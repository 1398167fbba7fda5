"""Winograd's inner product and Strassen's scheme, on values that their additions could lose."""

from dataclasses import replace

import numpy as np
import pytest
from contract import draw_cases, failures, relative_error

from autotune import Picker
from autotune.families import Pick, all_families
from autotune.families.catalogue import lowest_estimate
from autotune.graph.layers import lone_layer
from autotune.ops.catalogue import parse_problem
from autotune.tuning.measure.harness import isolated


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


def test_a_lone_value_costs_the_other_rows_and_columns_few_digits(multiply, operands):
    """Wherever along the depth it lies, and whichever of them is its partner."""
    x, w = operands
    for at, place in enumerate((0, 8, 16, 24)):
        x[3 * at] *= np.arange(len(w)) == place
        w[:, 17 * at] *= np.arange(len(w)) == place + 32
    found, expected = multiply(x, w), x.astype(np.float64) @ w
    norms = np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(w, axis=0)) / len(w) ** 0.5
    errors, limit = ((found - expected) / norms) ** 2, 2e-6 * multiply._pick.family.error_factor({})
    rows, columns = np.delete(errors, [0, 3, 6, 9], 0), np.delete(errors, [0, 17, 34, 51], 1)
    assert np.delete(rows, [0, 17, 34, 51], 1).mean(1).max() ** 0.5 < limit
    assert np.delete(columns, [0, 3, 6, 9], 0).mean(0).max() ** 0.5 < 4 * limit  # a lone weight raises a gain too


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


def test_depths_that_end_anywhere_in_a_period_or_a_vector(cpu_machine, cache):
    texts = [f"matmul 12x{depth}x50" for depth in (48, 49, 64, 80, 91, 95, 97)]
    texts += [
        f"selected_conv2d 1x150x4x3 out_channels=48 runs={runs}" for runs in ("0,1,2,3,9,30,100,50", "7,16,23,37")
    ]
    cases = draw_cases(all_families()["cpu/paired"], cpu_machine.cpu, map(parse_problem, texts), 1)
    assert len(cases) == len(texts)
    assert failures(cpu_machine, cases, cache) == []


def test_runs_that_would_be_read_from_before_the_input_are_left_to_the_table():
    assert not all_families()["cpu/paired"].runs(
        parse_problem("selected_conv2d 1x99x4x3 out_channels=48 runs=50,49,0,9")
    )


def with_paired_points(name, problem, cpu):
    family = all_families()[f"cpu/{name}"]
    if cpu.lanes < 16:
        pytest.skip("points are paired with AVX-512 alone")
    points = family.points(problem, cpu)
    paired = points.columns["terms"] == "paired"
    assert paired.any()
    estimates = np.where(paired, family.estimate(problem, cpu, points.columns), np.inf)
    return Pick.of(family, points.config(int(estimates.argmin())))


def test_winograd_with_paired_points(cpu_machine, cache):
    cases = []
    for name, text in [
        ("winograd", "conv2d 2x82x13x11 out_channels=85 kernel=3 padding=1 post=add:c,add:t,relu"),
        ("winograd", "conv2d 1x96x9x17 out_channels=80 kernel=1,7 padding=0,3,0,3"),
        ("winograd", "conv2d 1x95x14x14 out_channels=96 kernel=3 dilation=2 padding=2"),
        ("strided_winograd", "conv2d 1x97x21x21 out_channels=80 kernel=3 stride=2 padding=1"),
    ]:
        layer = isolated(lone_layer(problem := parse_problem(text)))
        pick = with_paired_points(name, problem, cpu_machine.cpu)
        cases += [(layer, pick, pick.launch(layer, cpu_machine.cpu, is_open)) for is_open in (False, True)]
    assert failures(cpu_machine, cases, cache) == []


def test_paired_points_keep_the_digits_of_images_and_channels_of_any_size(cpu_machine, cache):
    choice = Picker(cache, "cpu").choose("conv2d", (3, 80, 12, 12), out_channels=80, kernel=3)
    convolve = replace(choice, _pick=with_paired_points("winograd", choice._problem, cpu_machine.cpu))
    generator = np.random.default_rng(0)
    x, w = (generator.standard_normal(shape, np.float32) for shape in ((3, 80, 12, 12), (80, 80, 3, 3)))
    sizes = np.float32(10) ** generator.integers(-4, 5, (80, 1, 1), np.int8)
    x, w = abs(x) * sizes * np.float32([1e-20, 1, 1e20]).reshape(3, 1, 1, 1), w / sizes
    expected = choice._problem.operator.reference(choice._problem, x.astype(np.float64), w.astype(np.float64))
    assert max(map(relative_error, convolve(x, w), expected)) < 2e-5
