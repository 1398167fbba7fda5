"""A narrow plan arrives whole wherever it is sent, and never reaches other weights."""

import subprocess

import numpy as np
import pytest
from libraries import build
from tuning.test_formats import asked, samples

import autotune
from autotune.cache import Store
from autotune.cache.migration import in_format_1
from autotune.errors import AutotuneWarning
from autotune.runtime import builder

(X,) = samples(1, 50)
HERE = {"device": "cpu", "threads": 1}
FORMATS = ["int8", "int16", "int8"]


@pytest.fixture(scope="module")
def expected(tuned):
    return autotune.load(tuned.model, tuned.cache, precision="auto", **HERE).run(X)["y"]


def assert_narrow(session, expected):
    assert asked(session) == FORMATS
    assert np.array_equal(session.run(X)["y"], expected)


def assert_serves_only_its_weights(tuned, cache, expected):
    assert_narrow(autotune.load(tuned.model, cache, precision="auto", **HERE), expected)
    with pytest.warns(AutotuneWarning, match="its weights are not those"):
        session = autotune.load(tuned.retrained, cache, precision="auto", **HERE)
    assert {layer.precision for layer in session.layers} == {"fp32"}


def test_text_merging_and_pruning_keep_it(tuned, call, expected, tmp_path):
    call("cache", "export", "--cache", tuned.cache, "--output", text := tmp_path / "app.tsv")
    call("cache", "merge", text, "--output", merged := tmp_path / "merged.atc")
    call("cache", "prune", "--cache", merged, "--model", tuned.model)
    assert_serves_only_its_weights(tuned, merged, expected)
    assert "auto within 0.05" in call("cache", "show", "--cache", merged).out
    with Store(merged).editing() as (contents, _):
        ((key, plan),) = contents.plans.items()
        contents.plans[key] = type(plan)(**vars(plan) | {"weights": "0" * 16})
    assert f"weights={plan.weights[:6]} -> weights=000000" in call("cache", "diff", text, merged).out


@pytest.mark.parametrize("scope", [("--precision", "auto"), ("--all-devices",)])
def test_a_check_fails_for_a_retrained_model(scope, tuned, call):
    options = "--cache", tuned.cache, "--device", "cpu", "--threads", 1, *scope
    call("cache", "check", "--model", tuned.model, *options)
    assert "its weights are not those" in call("cache", "check", "--model", tuned.retrained, *options, status=1).out


@pytest.mark.parametrize("code", ["--no-binaries", pytest.param("", marks=pytest.mark.slow)])
def test_a_bundle_runs_it(code, tuned, cache, call, expected, tmp_path, monkeypatch):
    options = "--model", tuned.model, "--with-weights", "--output", (bundle := tmp_path / "app.atc")
    assert "precision='auto'" in call("cache", "export", "--cache", cache, *options, *code.split()).err
    if not code:
        monkeypatch.setenv("CC", str(tmp_path / "no compiler"))
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "no kernels"))
        monkeypatch.setattr(builder, "_engine", None)
    for planning in ({}, {"max_memory": "1GB"}):
        assert_narrow(autotune.load(bundle, precision="auto", **planning, **HERE), expected)
    assert {(layer.precision, layer.generic) for layer in autotune.load(bundle, **HERE).layers} == {("fp32", False)}


def test_a_retrained_models_bundle_has_neither_plan_nor_claim(tuned, call, tmp_path):
    options = (
        "--model",
        tuned.retrained,
        "--with-weights",
        "--no-binaries",
        "--output",
        (bundle := tmp_path / "app.atc"),
    )
    assert "are not those" in call("cache", "export", "--cache", tuned.cache, *options).err
    assert not Store(bundle).read().plans and not Store(bundle).read().jobs
    with pytest.warns(AutotuneWarning, match="runs in fp32"):
        autotune.load(bundle, precision="auto", **HERE)


def test_a_library_takes_it_only_when_asked_and_for_its_weights(tuned, call, tmp_path):
    def export(model, precision):
        options = "--cache", tuned.cache, "--output", tmp_path / f"{model.stem} {precision}", "--json"
        found = call("export", "--model", model, "--precision", precision, *options).document
        return [plan["formats"] for plan in found["plans"]], " ".join(found["notes"])

    (own, *others), notes = export(tuned.model, "auto")
    assert (
        "int16" in own and "fp32" not in own and others[-1] == {"fp32": 3} and "other processors are in fp32" in notes
    )
    for model, precision, note in ((tuned.model, "fp32", "--precision auto"), (tuned.retrained, "auto", "not those")):
        plans, notes = export(model, precision)
        assert all(formats == {"fp32": 3} for formats in plans) and note in notes


@pytest.mark.slow
def test_a_library_computes_the_same(tuned, call, expected, tmp_path):
    call("export", "--model", tuned.model, "--precision", "auto", "--cache", tuned.cache, "--output", tmp_path / "out")
    np.save(x := tmp_path / "x.npy", X["x"])
    printed = subprocess.check_output([build(tmp_path / "out") / "example", x, y := tmp_path / "y.npy"], text=True)
    assert " in int16" in printed and np.allclose(np.load(y), expected, atol=1e-4)


def test_a_server_passes_it_on(tuned, call, expected, tmp_path, monkeypatch):
    pytest.importorskip("fastapi", reason="the serve extra is not installed")
    from served import TOKEN, in_thread

    monkeypatch.setenv("AUTOTUNE_TOKEN", TOKEN)
    with in_thread(tmp_path / "served.atc") as server:
        call("cache", "push", server.url, "--cache", tuned.cache)
        call("cache", "pull", server.url, "--cache", pulled := tmp_path / "pulled.atc")
        assert ", auto</td>" in (page := server.get("/").text) and "<td>not searched</td>" in page
        choice = server.post("/v1/choose", json={"op": "matmul", "shape": [8, 64, 64], "precision": "auto"}).json()
        assert "arithmetic" not in choice["problem"]
    theirs, ours = Store(pulled).read(), Store(tuned.cache).read()
    assert (dict(theirs.plans), dict(theirs.jobs)) == (dict(ours.plans), dict(ours.jobs))
    assert_serves_only_its_weights(tuned, pulled, expected)


def test_the_first_releases_client_gets_nothing_narrow(tuned):
    old = in_format_1(Store(tuned.cache).read())
    assert not old.plans and not old.jobs and not any("arithmetic" in key.problem for key in old.records)


def test_it_ships_for_all_sizes(tuned, call, expected, tmp_path):
    given = ("--model", tuned.model, "--cache", tuned.cache, "--input-shape", f"3,8x{X['x'].shape[1]}")
    call("cache", "export", *given, "--with-weights", "--output", tmp_path / "app.atc")
    for binaries in (True, False):
        session = autotune.load(tmp_path / "app.atc", precision="auto", binaries=binaries, **HERE)
        assert (asked(session), session.notes) == (FORMATS, [])
        np.testing.assert_allclose(session.run({"x": X["x"][:5]})["y"], expected[:5], atol=0.05 * abs(expected).max())
    library = call("export", *given, "--precision", "auto", "--output", tmp_path / "out", "--json").document
    assert library["plans"][0]["open_sizes"] and "int8" in library["plans"][0]["formats"]
