"""By itself an operator has no check of accuracy, so only its own attribute narrows it."""

import numpy as np
import pytest

from autotune import Picker
from autotune.cache import Store
from autotune.errors import AutotuneWarning

X, W = (np.random.default_rng(0).standard_normal(shape, np.float32) for shape in ((8, 64), (64, 64)))
QUICK = "--device", "cpu", "--threads", 1, "--budget", 1, "--json"


def error(choice):
    return np.linalg.norm(choice(X, W) - X @ W) / np.linalg.norm(X @ W)


def test_a_picker_narrows_only_by_the_attribute(tuned):
    with pytest.warns(AutotuneWarning, match="arithmetic=int16"):
        picker = Picker(tuned.cache, "cpu", 1, precision="auto")
    assert error(picker.choose("matmul", (8, 64, 64))) < 1e-6
    assert 1e-5 < error(picker.choose("matmul", (8, 64, 64), arithmetic="int8")) < 0.03


def test_auto_leaves_a_devices_floats_alone(opencl_machine):
    assert [bool(opencl_machine.unchecked_in(name).narrow) for name in ("auto", "int8", "fp16")] == [False, False, True]


def test_a_logged_miss_is_tuned_in_its_own_format(call, tmp_path):
    picker = Picker(cache := tmp_path / "new.atc", "cpu", 1, misses=tmp_path / "misses.txt", shipped=False)
    picker.choose("matmul", (8, 64, 64), arithmetic="int8")
    options = "--from-misses", tmp_path / "misses.txt", "--precision", "auto", "--cache", cache
    report = call("tune", *options, *QUICK).document
    assert report["precision"] == "fp32" and any("keeps its own format" in note for note in report["notes"])
    assert [key.problem for key in Store(cache).read().records] == ["matmul 8x64x64 arithmetic=int8"]
    assert picker.choose("matmul", (8, 64, 64), arithmetic="int8").origin == "exact"
