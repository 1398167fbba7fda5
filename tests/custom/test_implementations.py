"""The decorators, and plug-ins."""

import sys
import threading
import time

import numpy as np
import pytest
from disturbances import raising_on_signal

import autotune
from autotune.cli.app import run
from autotune.errors import AutotuneWarning, InputError
from autotune.families import all_families, families_for
from autotune.ops import make_problem

X = np.random.default_rng(0).standard_normal((4, 33), np.float32)


@pytest.fixture
def shift():
    @autotune.operator("shift", "(m,n)->(m,n)")
    def reference(x, by=1.0):
        return x + by


@pytest.mark.parametrize("error", [TimeoutError, SystemExit, KeyboardInterrupt])
def test_what_a_signals_handler_raises_is_not_blamed_on_the_function(error, shift, cache):
    with raising_on_signal(error) as send, pytest.raises(error):
        autotune.implementation("shift", name="signalled")(lambda x, by: send())
        autotune.Picker(cache).choose("shift", X.shape)(X)


def test_implementations_are_tuned_and_the_faulty_ones_rejected(shift, cache):
    @autotune.implementation("shift", tunables={"how": ["exit", None, 0.5], "on": [True]})
    def varied(x, by, how, on):
        if how == "exit":
            sys.exit(3)
        return x + by if how == 0.5 and on is True else None

    @autotune.implementation("shift")
    def in_place(x):
        x += 1
        return x

    report = autotune.tune(op="shift", shape=X.shape, budget=60, cache=cache)
    causes = [failure["cause"] for row in report.families for failure in row["failures"]]
    for cause in ("raised SystemExit: 3 at ", "returned no real numbers", "wrote to one of its"):
        assert any(cause in found for found in causes)
    assert any("cpu/shift.in_place is left out" in note for note in report.notes)

    assert run(["cache", "prune", "--cache", str(cache)]) == 0
    choice = autotune.Picker(cache).choose("shift", X.shape)
    assert (choice.family, choice.origin, choice.config) == ("shift.varied", "exact", {"how": 0.5, "on": True})
    np.testing.assert_allclose(autotune.Picker(cache).choose("shift", X.shape, by=3)(X), X + 3)

    autotune.implementation("shift", tunables={"how": [0.5], "on": [True]}, name="varied")(lambda x, **_: x + 1)
    assert autotune.Picker(cache).choose("shift", X.shape).origin == "stale"


def test_an_implementation_of_a_built_in_operator_reopens_only_its_tunes(cache, new_process):
    def trials(op, shape):
        return autotune.tune(op=op, shape=shape, device="cpu", budget=0.5, cache=cache).trials

    assert trials("matmul", (4, 33, 4))
    autotune.implementation("relu", name="other")(lambda x: np.maximum(x, 0))
    assert not trials("matmul", (4, 33, 4))

    @autotune.implementation(
        "matmul", tunables={"rows": [3, 2]}, shapes="(m,k),(k,n)->(m,n)", constraints="m % rows == 0"
    )
    def by_rows(a, b, rows):
        return np.vstack([part @ b for part in np.split(a, len(a) // rows)])

    assert trials("matmul", (4, 33, 4))
    pin = ["cache", "pin", "--cache", str(cache), "--op", "matmul", "--shape", "4x33x4", "--family", "matmul.by_rows"]
    assert run(pin) == 0
    choice = autotune.Picker(cache).choose("matmul", (4, 33, 4))
    assert (choice.family, choice.config) == ("matmul.by_rows", {"rows": 2})
    np.testing.assert_allclose(choice(X, X.T, X[0, :4]), X @ X.T + X[0, :4], rtol=1e-4, atol=1e-4)
    new_process()
    assert autotune.Picker(cache).choose("matmul", (4, 33, 4)).family == "pointwise"


def test_a_function_runs_only_the_attributes_that_it_takes():
    autotune.implementation("softmax", name="last")(lambda x: x)
    autotune.implementation("softmax", name="any")(lambda x, axis: x)
    for axis, names in ((-1, {"softmax.last", "softmax.any"}), (0, {"softmax.any"})):
        families = families_for(make_problem("softmax", (4, 5), axis=axis), "cpu", added=True)
        assert {family.name for family in families if family.added} == names


@pytest.mark.parametrize(
    ("register", "message"),
    [
        (lambda f: autotune.implementation(f), "takes the operator's name"),
        (lambda f: autotune.implementation("shfit")(f), "did you mean 'shift'"),
        (lambda f: autotune.implementation("spmm")(f), "spmm is sparse"),
        (lambda f: autotune.implementation("shift", tunables={"tile": [1]})(f), "tile: the function has no such"),
        (lambda f: autotune.implementation("shift", tunables={"block": [object()]})(f), "cannot be written"),
        (lambda f: autotune.implementation("shift", tunables={"block": range(10**12)})(f), "needs 1 to 255 values"),
        (lambda f: autotune.implementation("shift", constraints=["k > 1"])(f), "unknown name 'k'"),
        (lambda f: autotune.implementation("shift", constraints=lambda c: True)(f), "a constraint is not text"),
        (lambda f: autotune.operator("matmul", "(n)->(n)")(f), "matmul is a built-in operator"),
        (lambda f: autotune.operator("new", "n->n")(f), "malformed shapes"),
        (lambda f: autotune.operator("new", "(n)->(n)")(f), "block is not among the 1 inputs"),
    ],
)
def test_a_mistake_is_named_where_it_is_made(shift, register, message):
    def function(x, block):
        return x

    with pytest.raises(InputError, match=message):
        register(function)


def test_what_cannot_be_tuned_is_refused_before_any_work(shift, cache):
    with pytest.raises(InputError, match="add an implementation"):
        autotune.tune(op="shift", shape=X.shape, cache=cache)
    lock = threading.Lock()
    autotune.implementation("shift", name="bound")(lambda x: x + lock.locked())
    with pytest.raises(InputError, match="cannot be sent to a worker"):
        autotune.tune(op="shift", shape=X.shape, cache=cache)
    assert not cache.exists()


def test_broken_plug_ins_cost_a_warning_each(tmp_path, monkeypatch, cache, kernel_file):
    kernel_file()
    modules = {
        "a_exits": "raise SystemExit(1)",
        "b_joins": "import autotune\nautotune.implementation('scale', name='in_numpy')(lambda x, by: x * by)",
        "c_defines": "import autotune, pathlib\nautotune.load_kernel(pathlib.Path(__file__).with_name('scale.yaml'))",
        "d_garbled": "def (",
    }
    for name, text in modules.items():
        (tmp_path / f"{name}.py").write_text(text)
        monkeypatch.setitem(sys.modules, name, None)
        del sys.modules[name]
    (installed := tmp_path / "plug-1.0.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: plug\nVersion: 1.0\n")
    entries = "".join(f"{name} = {name}\n" for name in (*modules, "e_absent"))
    (installed / "entry_points.txt").write_text(f"[autotune.families]\n{entries}")
    monkeypatch.syspath_prepend(tmp_path)

    with pytest.warns(AutotuneWarning) as warnings:
        report = autotune.tune(op="scale", shape=(100,), budget=60, cache=cache)
    assert [str(warning.message).split("'")[1] for warning in warnings] == ["a_exits", "d_garbled", "e_absent"]
    assert {row["family"] for row in report.families if row["ms"]} == {"scale", "scale.in_numpy"}
    assert all_families()["cpu/scale"].added


def test_another_shape_borrows_what_has_passed_before_the_default(shift, cache):
    autotune.implementation("shift", name="wrong")(lambda x: x)
    autotune.implementation("shift", name="even", constraints="m % 2 == 0")(lambda x: x + 1)
    autotune.implementation("shift", name="slow")(lambda x: time.sleep(0.002) or x + 1)
    autotune.tune(op="shift", shape=X.shape, budget=2, cache=cache)
    picker = autotune.Picker(cache)
    assert [picker.choose("shift", (m, 33)).family for m in (6, 5)] == ["shift.even", "shift.slow"]
