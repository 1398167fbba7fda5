import pickle

import numpy as np
import pytest
from contract import PROBLEMS

from autotune.errors import InputError
from autotune.ops import OPERATORS, make_problem, parse_shape
from autotune.ops.catalogue import parse_problem


@pytest.mark.parametrize("problem", [*PROBLEMS, *(make_problem(op, o.example) for op, o in OPERATORS.items())], ids=str)
def test_text_parses_back(problem):
    assert parse_problem(problem.text) == problem == pickle.loads(pickle.dumps(problem))


def test_spellings_of_one_problem_give_one_key():
    texts = {
        make_problem("conv2d", (1, 64, 56, 56), out_channels=128, kernel=3, padding=1).text,
        make_problem("conv2d", [1, 64, 56, 56], kernel=(3, 3), padding=[1, 1, 1, 1], out_channels=np.int64(128)).text,
        make_problem("conv2d", "[1, 64, 56, 56] padding=1 kernel=3x3 out_channels = 128 stride=1").text,
    }
    assert texts == {"conv2d 1x64x56x56 out_channels=128 kernel=3 padding=1"}


@pytest.mark.parametrize("text", ["1x3x8", "1,3,8", "[1, 3, 8]", "(1,3,8,)", " 1 X 3 × 8 "])
def test_shapes_as_people_type_them(text):
    assert parse_shape(text) == (1, 3, 8)


def test_a_window_that_would_start_in_the_padding_is_dropped():
    assert make_problem("max_pool2d", (1, 1, 12, 12), kernel=1, stride=2, ceil_mode=True).result == (1, 1, 6, 6)


@pytest.mark.parametrize(
    ("op", "shape", "message"),
    [
        ("matmull", "4x4x4", "did you mean 'matmul'"),
        ("matmul", "4x4", "MxKxN"),
        ("matmul", "4xx4", "malformed shape"),
        ("matmul", "", "malformed shape"),
        ("matmul", "4x0x4", "at least 1"),
        ("matmul", (4.5, 4, 4), "malformed shape"),
        ("matmul", None, "malformed shape"),
        ("matmul", "100000x100000x4", "past the limit"),
        ("conv2d", "1x4x8x8 kernel=3", "needs out_channels"),
        ("max_pool2d", f"1x4x8x8 kernel=2 stride={2**63}", "stride is too large"),
        ("conv2d", "1x4x8x8 out_channels=4 kernal=3", "did you mean 'kernel'"),
        ("conv2d", "1x4x2x2 out_channels=4 kernel=3", "larger than its input"),
        ("conv2d", "1x4x8x8 out_channels=4 kernel=3 groups=3", "groups divide"),
        ("conv2d", "1x4x8x8 out_channels=4 kernel=three", "whole numbers"),
        ("relu", "4x4 post=add:5x5", "broadcast"),
        ("relu", "4x4 post=system(1)", "unknown fused operator"),
        ("relu", "1x4x4x4 layout=nnhw", "malformed layout"),
    ],
)
def test_bad_problems_are_named(op, shape, message):
    with pytest.raises(InputError, match=message):
        make_problem(op, shape)


def test_an_empty_list_may_come_before_another_attribute():
    problem = make_problem("reshape", (1, 1), to=(), dtype="uint8")
    assert parse_problem(problem.text) == problem
