"""The cases and their judges, in this process."""

import math

import numpy as np
import pytest
from scipy import sparse
from scipy.io import mmwrite

from autotune import Picker, functional
from autotune.models.matrix_market import operands_for, read_matrix
from autotune.ops import OPERATORS
from autotune.verification import checks
from autotune.verification.candidates import runs_of
from autotune.verification.files import read_cases, write_cases
from autotune.verification.judging import compare
from autotune.verification.suites import suite_for

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
FUNCTIONS = ["dist", "spmm", "sddmm", "spgemm", "spsm"]


@pytest.fixture(scope="module")
def picker(tmp_path_factory):
    return Picker(tmp_path_factory.mktemp("verify") / "empty.atc", "cpu")


def test_every_operator_has_200_cases_of_many_shapes():
    for op in OPERATORS.keys() - set(FUNCTIONS):
        cases = suite_for(op).cases(0, {})
        assert len(cases) == 200
        assert cases[0]["shape"] == OPERATORS[op].example
        assert len({case["shape"] for case in cases}) > 40, op


@pytest.mark.parametrize("op", [*FUNCTIONS, "conv2d"])
def test_cases_are_seeded_and_survive_a_file(op, tmp_path):
    suite = suite_for(op)
    write_cases(file := tmp_path / "cases.json", suite, cases := suite.cases(0, {}))
    assert "Infinity" not in file.read_text()
    assert read_cases(file, None)[1] == cases == suite.cases(0, {}) != suite.cases(1, {})


@pytest.mark.parametrize("op", FUNCTIONS)
def test_every_setting_varies(op):
    suite = suite_for(op)
    cases = suite.cases(0, {})
    for name, attribute in suite.settings.items():
        found = {case[name] for case in cases}
        assert len(found) > 1 or name == "matrices"
        if attribute.expects.startswith("one of ") and (op, name) != ("spgemm", "types"):
            assert found == set(attribute.expects.removeprefix("one of ").split(", "))


@pytest.mark.parametrize(
    ("op", "counts"), {"sddmm": [327, 163, 327], "spgemm": [819, 0, 163], "spsm": [2725, 1322, 1327]}.items()
)
def test_the_fixed_matrices(op, counts):
    suite = suite_for(op)
    matrices = [next(suite.trials(case, "")).operands[0] for case in suite.fixed_cases({})]
    assert [(m.nnz, m.format, m.indices.dtype) for m in matrices] == [(n, "csr", np.int32) for n in counts]


def test_operands_are_stored_as_their_case_says():
    suite, sizes = suite_for("spmm"), {"m": 9, "k": 8, "n": 7, "nnz": 40}
    odd = {"order": "repeated", "indices": "int64", "transpose_a": 1, "transpose_b": 1, "padding": 3, "types": "fp16"}
    a, b = next(suite.trials(suite.case(1, "", sizes | odd), "")).operands
    assert (a.format, a.has_sorted_indices, a.nnz > 40, b.strides) == ("csc", False, True, (2, 22))
    assert a.indices.dtype == np.int64

    trials = suite.trials(suite.case(1, "", sizes | {"update": "in_place"}), "")
    before = (a := next(trials).operands[0]).copy()
    assert next(trials).operands[0] is a
    assert (a.indices == before.indices).all() and (a.data != before.data).all()


@pytest.mark.parametrize("op", FUNCTIONS)
def test_some_cases_of_each_function_pass(op, picker):
    suite = suite_for(op)
    runs = [run for case in suite.cases(0, {})[5::10] for run in runs_of(suite, case, {"cpu": picker}, 0)]
    checks.build(None, picker._builder(), suite, [run.choice for run in runs if run.choice])
    assert [checks.check(None, picker._builder(), suite, run).failure for run in runs] == [""] * 20


@pytest.mark.parametrize(
    ("op", "settings"),
    [
        ("dist", {"x": [99], "y": [5, 1], "p": 3}),
        ("spmm", {"m": 30, "k": 20, "n": 9, "nnz": 200}),
        ("sddmm", {"m": 30, "k": 20, "n": 9, "nnz": 200, "beta": 2}),
        ("spgemm", {"m": 30, "k": 20, "n": 9, "nnz": 200, "b_nnz": 50}),
        ("spsm", {"m": 60, "nrhs": 9, "nnz": 600, "diagonal": "near_singular"}),
        ("matmul", {"shape": "9x33x7"}),
    ],
)
def test_one_value_that_is_slightly_off_is_found(op, settings, picker):
    suite = suite_for(op)
    trial = next(suite.trials(case := suite.case(1, "", settings), ""))
    result = suite.call(case, trial, picker)()
    result = np.array(result) if op == "dist" else result
    assert not trial.judge(result, 1).failure
    values = (result if isinstance(result, np.ndarray) else result.data).reshape(-1)
    values[np.abs(values).argmax()] *= 1.0002
    assert trial.judge(result, 1).failure


@pytest.mark.parametrize("op", ["cast", "mod", "shift_right", "gather", "reduce"])
def test_cases_of_other_types_pass(op, picker):
    suite = suite_for(op)
    cases = [case for case in suite.cases(0, {}) if "dtype" in case["shape"]]
    assert len({suite.problem(case).dtypes for case in cases}) > 5
    runs = [run for case in cases[:16] for run in runs_of(suite, case, {"cpu": picker}, 0)]
    checks.build(None, picker._builder(), suite, [run.choice for run in runs])
    assert [checks.check(None, picker._builder(), suite, run).failure for run in runs] == [""] * 16


def test_a_large_integer_that_is_off_by_one_is_found(picker):
    suite = suite_for("mul")
    trial = next(suite.trials(case := suite.case(1, "", {"shape": "9x33 dtype=int64"}), ""))
    result = suite.call(case, trial, picker)()
    assert not trial.judge(result, 1).failure
    assert "not int64" in trial.judge(result.astype(float), 1).failure
    largest = int(result.max())
    result.flat[result.argmax()] -= 1
    assert largest > 2**60 and f"{largest - 1} for {largest}" in trial.judge(result, 1).failure


def test_writes_outside_the_result_are_found(picker):
    suite = suite_for("spmm")
    case = suite.case(1, "", {"m": 30, "k": 20, "n": 9, "nnz": 200, "out": "given", "padding": 1})
    for spoil, message in {
        lambda trial: trial.options["out"].base.put(16 + 9, 0): "the memory around out was overwritten",
        lambda trial: trial.operands[0].data.put(0, 0): "A was overwritten",
    }.items():
        result = suite.call(case, trial := next(suite.trials(case, "")), picker)()
        spoil(trial)
        assert trial.judge(result, 1).failure == message


def test_nan_and_infinity_must_be_met_exactly():
    values = [1, math.nan, math.inf, -math.inf]
    for i, j in np.ndindex(4, 4):
        assert bool(compare(np.float32([values[i]]), np.array([values[j]]), 1e-3).failure) == (i != j)


@pytest.mark.parametrize("op", FUNCTIONS[1:])
def test_cases_on_a_given_pattern_pose_the_problem_that_a_tune_does(op, picker, tmp_path):
    mmwrite(file := tmp_path / "a.mtx", sparse.random_array((90, 90), density=0.1, rng=0) + sparse.eye_array(90))
    suite, shape = suite_for(op), {"spgemm": None, "spsm": "nrhs=3"}.get(op, "k=5")
    first, *_, last = suite.cases(0, suite.shaped(shape, [str(file)]))
    operands, options = operands_for(op, [read_matrix(file)], shape)
    tuned = functional.problem(op, *operands, picker=picker, **options)
    assert suite.problem(first, picker).shapes == tuned.shapes
    assert suite.problem(first, picker)["nnz"] == tuned["nnz"]
    assert "matrices=a.mtx" in suite.describe(last)
