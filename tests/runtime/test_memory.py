"""What calls leave behind is bounded, and shared where it is equal."""

import gc
import weakref
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from disturbances import in_a_thread, interruptions

import autotune
from autotune.planning import binding
from autotune.recent import Recent
from autotune.runtime import builder, choice

SIZE = 96


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


@pytest.fixture
def product(cache, monkeypatch):
    """Checks one call of a choice, which has room for about five of the weights."""
    monkeypatch.setattr(choice, "_kept", Recent(5 * 2 * 4 * SIZE * SIZE, choice._Weights.size, least=2))
    monkeypatch.setattr(binding, "_placed", {})
    picker = autotune.Picker(cache, "cpu")

    def product(rows, w, op="matmul", picker=picker):
        x = normal(rows, SIZE)
        y = picker.choose(op, (rows, SIZE, SIZE))(x, w)
        np.testing.assert_allclose(y, x @ (w.T if op == "dense" else w), atol=1e-4)
        return True

    return product


def packings():
    gc.collect()
    return sum(getattr(reference(), "nbytes", 0) for reference in binding._placed.values()) // (4 * SIZE * SIZE)


def test_row_counts_share_one_copy_of_the_weights_and_their_packing(product, cache):
    picker = autotune.Picker(cache, "cpu")
    pick = picker.choose("matmul", (48, SIZE, SIZE))._pick  # so that all have one tile
    alike = SimpleNamespace(choose=lambda *query: replace(picker.choose(*query), _pick=pick))
    for rows in (48, 96, 144, 192):
        product(rows, normal(SIZE, SIZE), picker=alike)
    ((_, held),) = choice._kept.items()
    assert len(held.runs.items()) == 4
    assert packings() == 1


def test_equal_bytes_that_mean_something_else_are_not_confused(product):
    for op in ("matmul", "dense", "matmul"):
        product(48, normal(SIZE, SIZE), op)


def test_weights_that_change_leave_no_earlier_copy(product):
    w = normal(SIZE, SIZE)
    for turn in range(4):
        w[-1, -1] = turn
        product(48, w)
    assert len(choice._kept.items()) == 1 and packings() <= 1


def test_the_least_recently_used_weights_go(product, cache):
    pickers = [autotune.Picker(cache, "cpu") for _ in range(9)]
    for seed in (*range(9), 0):
        product(48, normal(SIZE, SIZE, seed=seed), picker=pickers[seed])
    assert 2 <= len(choice._kept.items()) <= 5 and packings() <= 5


def test_a_bound_function_does_not_hold_the_callers_weights(cache):
    w = normal(SIZE, SIZE)
    run, given = autotune.Picker(cache, "cpu").choose("matmul", (48, SIZE, SIZE)).bind(w), weakref.ref(w)
    del w
    gc.collect()
    assert given() is None
    np.testing.assert_allclose(run(np.eye(48, SIZE)), normal(SIZE, SIZE)[:48], atol=1e-6)


def test_kernels_that_nothing_runs_are_unloaded_and_come_back(cache, monkeypatch):
    def libraries():
        gc.collect()
        return len({line.split()[4] for line in Path("/proc/self/maps").read_text().splitlines() if "memfd" in line})

    def negation(size):
        run = autotune.Picker(cache, "cpu").choose("matmul", (2, size, size)).bind(-np.eye(size))
        return lambda: (run(np.ones((2, size))) == -1).all()

    monkeypatch.setattr(builder, "KEPT_KERNELS", 2)
    monkeypatch.setattr(builder, "_engine", None)
    in_use, before = negation(3), libraries()
    assert all(negation(size)() for size in (5, 7, 9, 11, 13, 5))
    assert libraries() <= before + 2
    assert in_use()


def test_an_interrupt_at_any_place_of_a_change_of_weights(product):
    first, second = normal(SIZE, SIZE), normal(SIZE, SIZE, seed=1)
    product(48, first)
    for _ in interruptions(lambda: product(48, second), ("runtime/choice", "autotune/recent", "cachetools")):
        assert in_a_thread(lambda: product(48, second) and product(48, first))


def test_recent_values_stay_within_their_room():
    recent = Recent(100, len, least=2, most=10)
    for key in "abc":
        recent.put(key, key * 30)
    recent.get("a")
    recent.put("d", "d" * 30)
    assert dict(recent.items()).keys() == set("acd")
    for key in "ef":
        recent.put(key, key * 1000)
    assert dict(recent.items()).keys() == set("ef")
    for key in range(50):
        recent.put(key, "")
    assert dict(recent.items()).keys() == set(range(40, 50))


def test_an_interrupt_at_any_place_of_an_eviction_loses_no_room():
    recent = Recent(3, len)
    for _ in interruptions(lambda: (recent.put("long", "xx"), recent.get("long"), recent.drop("long"))):
        for key in "abcd":
            recent.put(key, key)
        assert dict(recent.items()) == {key: key for key in "bcd"}
