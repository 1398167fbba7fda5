"""Number formats under a tolerance. The errors are real, and the times are made up so that narrower is faster."""

import shutil

import numpy as np
import pytest
from simulation import make_narrow_faster

import autotune
from autotune.errors import AutotuneWarning, InputError
from autotune.graph import Graph
from autotune.tuning.measure.expected import relative_error

WIDTH = 64
QUICK = {"device": "cpu", "threads": 1, "budget": 30, "only_retime": True}


def network(seed=0):
    """Three equal products. The middle one's input has an outlier that its weights ignore, which ruins 8 bits."""
    generator, graph = np.random.default_rng(seed), Graph("outlier")
    x = graph.input("x", (8, WIDTH))
    for name in ("first", "middle", "last"):
        weights, bias = generator.standard_normal((WIDTH, WIDTH)) / 8, np.zeros(WIDTH)
        bias[0], weights[0] = 100 * (name == "first"), weights[0] * (name != "middle")
        x = graph.add("add", graph.add("matmul", x, weights, name=name), bias)
    graph.outputs["y"] = x
    return graph


def samples(count, first=1):
    return [network().random_inputs(seed) for seed in range(first, first + count)]


def formats(session):
    return [layer.precision for layer in session.layers]


def asked(session):
    return [layer.shape.partition("arithmetic=")[2].partition(" ")[0] or "fp32" for layer in session.layers]


@pytest.fixture(autouse=True)
def narrow_is_faster(monkeypatch):
    make_narrow_faster(monkeypatch)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    cache = tmp_path_factory.mktemp("formats") / "test.atc"
    with pytest.MonkeyPatch.context() as monkeypatch:
        make_narrow_faster(monkeypatch)
        monkeypatch.setattr("autotune.tuning.stages.formats.FORMATS", ("int16", "int8"))
        return cache, autotune.tune(
            network(), cache=cache, precision="auto", tolerance=0.05, inputs=samples(6), **QUICK
        )


@pytest.fixture
def cache(tuned, tmp_path):
    return shutil.copy(tuned[0], tmp_path / "test.atc")


def test_only_the_layer_that_loses_too_much_stays_wider(tuned):
    cache, report = tuned
    session = autotune.load(network(), cache, "cpu", 1, precision="auto")
    assert asked(session) == ["int8", "int16", "int8"]
    assert [(row["format"], "int8 would save" in row["reason"]) for row in report.kept_wide] == [("int16", True)]
    errors = [relative_error(session.run(x), network().reference(x)) for x in samples(6)]
    assert report.max_error == pytest.approx(max(errors), rel=1e-2) and report.loss == report.max_error < 0.05
    assert max(relative_error(session.run(x), network().reference(x)) for x in samples(20, 100)) < 0.05
    assert sum(row["share"] for row in report.formats) == pytest.approx(1)
    assert [row["layers"] for row in report.plans_tried if row["chosen"]] == [{"int8": 2, "int16": 1}]
    assert max(row["error"] for row in report.plans_tried) > 0.05


def test_a_choice_that_is_out_of_time_still_takes_the_steps_that_lose_least(monkeypatch, tmp_path):
    monkeypatch.setattr("autotune.tuning.stages.formats.FORMATS", ("int16", "int8"))
    monkeypatch.setattr("autotune.tuning.stages.formats._Choice._has_time", lambda _: False)
    options = {"cache": tmp_path / "test.atc", "precision": "auto", "inputs": samples(4)}
    report = autotune.tune(network(), tolerance=0.01, **options, **QUICK)
    assert [row["layers"] for row in report.plans_tried if row["chosen"]] == [{"int16": 3}]
    assert len(report.plans_tried) <= 4


def test_a_looser_tolerance_takes_no_fewer_steps(cache, monkeypatch):
    monkeypatch.setattr("autotune.tuning.stages.formats.FORMATS", ("int16", "int8"))
    options = {"cache": cache, "precision": "auto", "inputs": samples(6), **QUICK}
    times = [autotune.tune(network(), tolerance=bound, **options).latency_ms["tuned"] for bound in (0.01, 0.05, 5)]
    assert times[0] > times[1] > times[2]


def test_fp32_stays_the_default(tuned):
    session, (x,) = autotune.load(network(), tuned[0], "cpu", 1), samples(1)
    assert formats(session) == ["fp32"] * 3
    assert relative_error(session.run(x), network().reference(x)) < 1e-5


@pytest.mark.parametrize("factor", [1e-12, 1e4, 1e12])
def test_inputs_far_outside_the_samples_range_never_wrap(tuned, factor):
    session, x = autotune.load(network(), tuned[0], "cpu", 1, precision="auto"), {"x": samples(1)[0]["x"] * factor}
    assert np.abs(session.run(x)["y"] - (y := network().reference(x)["y"])).max() < 0.1 * max(np.abs(y).max(), 1)


def test_a_retrained_model_runs_in_fp32_with_a_note(tuned):
    with pytest.warns(AutotuneWarning, match="runs in fp32, since its weights are not those"):
        session = autotune.load(network(1), tuned[0], "cpu", 1, precision="auto")
    assert formats(session) == ["fp32"] * 3


def test_an_untuned_model_runs_in_fp32_with_a_note(tmp_path):
    with pytest.warns(AutotuneWarning, match="runs in fp32, since it has not been tuned"):
        assert formats(autotune.load(network(), tmp_path / "none.atc", "cpu", 1, precision="int8")) == ["fp32"] * 3


def test_a_tolerance_that_nothing_meets_gives_fp32_in_place_of_the_stored_plan(cache):
    report = autotune.tune(network(), cache=cache, precision="auto", tolerance=1e-9, inputs=samples(4), **QUICK)
    assert any("no narrow format keeps the tolerance" in note for note in report.notes)
    assert formats(autotune.load(network(), cache, "cpu", 1, precision="auto")) == ["fp32"] * 3


@pytest.mark.parametrize(("count", "cause"), [(0, "noise"), (2, "too few samples")])
def test_int8_needs_samples(cache, count, cause):
    report = autotune.tune(network(), cache=cache, precision="int8", tolerance=10, inputs=samples(count), **QUICK)
    assert any(cause in note and "no layer runs in int8" in note for note in report.notes)
    assert asked(autotune.load(network(), cache, "cpu", 1, precision="int8")) == ["fp32"] * 3


def test_a_metric_takes_the_place_of_the_error(cache):
    def changed_signs(reference, outputs):
        return np.mean((reference["y"] > 0) != (outputs["y"] > 0))

    options = {"precision": "int8", "inputs": samples(4), "metric": changed_signs}
    report = autotune.tune(network(), cache=cache, tolerance=0.5, **options, **QUICK)
    session = autotune.load(network(), cache, "cpu", 1, precision="int8")
    assert asked(session) == ["int8"] * 3
    assert report.loss == max(changed_signs(network().reference(x), session.run(x)) for x in samples(4)) > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tolerance": 0}, "give a positive"),
        ({"tolerance": float("nan")}, "give a positive"),
        ({"metric": lambda reference, outputs: outputs["logits"]}, "the metric failed .KeyError"),
        ({"metric": lambda reference, outputs: "good"}, "the metric failed"),
        ({"metric": "top1"}, "give a function"),
        ({"inputs": [{"x": np.full((8, WIDTH), np.nan)}]}, "NaN"),
        ({"inputs": [*samples(1), {"x": np.zeros((8, 3))}]}, "8x3"),
        ({"precision": "int4"}, "unknown precision"),
    ],
)
def test_bad_input_is_refused_before_the_cache_is_touched(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        autotune.tune(network(), cache=tmp_path / "new.atc", **{"precision": "auto", **options}, **QUICK)
    assert not (tmp_path / "new.atc").exists()
