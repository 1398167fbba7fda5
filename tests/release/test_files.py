"""What the release wrote opens whole and runs. Only commands and public functions are used, so formats may change."""

import json
import os
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import yaml
from release import haswell, later_forms, stored
from release.application import ramp
from release.surface import FILES, printed

import autotune
from autotune.errors import InputError
from autotune.graph.sites import LATER_KINDS, kind_of
from autotune.models import read_model
from autotune.planning.model import Model

RECORDED = yaml.safe_load((Path(__file__).parent / "expected" / "picks.yaml").read_text())
OUTPUTS = json.loads((FILES / "outputs.json").read_text())
WHOLE = ("cache.atc", "text.tsv", "bundle.atc")
# A record is stale once its own kernel has changed, and serves on. Name such a family here, as in "cpu/pool".
CHANGED_SINCE = {"opencl/direct", "opencl/pointwise"}

on_haswell = pytest.mark.skipif(not haswell.CAN_POSE, reason="the stored kernels need an x86-64 with AVX2")


@pytest.fixture(autouse=True)
def copies(tmp_path, monkeypatch, only_built_in_families):
    shutil.copytree(FILES, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def table(name, text="text.tsv"):
    """The lines of a table in a text form of format 1."""
    return [fields[1:] for line in (FILES / text).read_text().splitlines() if (fields := line.split("\t"))[0] == name]


def written(text="text.tsv"):
    """The entries of a text form, as `cache show` gives them, but for the digests of code."""
    records = []
    for device, cores, problem, place, family, config, ms, spread, _, date in table("records", text):
        pairs = (word.split("=") for word in config.split())
        records.append(
            {"device": device, "cores": cores, "problem": problem, "place": int(place), "family": family, "date": date}
            | {"config": {name: int(value) if value.isdigit() else value for name, value in pairs}}
            | {"time_ms": float(ms), "spread": float(spread)}
        )
    pins = [
        dict(zip(("device", "cores", "problem"), key, strict=True)) | json.loads(v) for *key, v in table("pins", text)
    ]
    jobs = [
        {"machine": machine, "threads": int(threads), "placement": placement}
        | {name: value for name, value in json.loads(job).items() if name not in ("sources", "request")}
        for _, machine, threads, placement, job in table("jobs", text)
    ]
    by_device = {name: {key: json.loads(value) for key, value in table(name, text)} for name in ("devices", "links")}
    return {"records": records, "pins": pins, "models": jobs, **by_device}


def holds(new, old):
    """Whether all of `old` is in `new`, which may have more keys."""
    if isinstance(old, dict):
        return isinstance(new, dict) and all(key in new and holds(new[key], value) for key, value in old.items())
    return new == old


def lost(cache, entries):
    shown = printed(f"cache show --cache {cache}")
    gone = [name for name in ("devices", "links") if not holds(shown[name], entries[name])]
    for name in ("records", "pins", "models"):
        assert entries[name]
        gone += [old for old in entries[name] if not any(holds(new, old) for new in shown[name])]
    return gone


def text_of(cache):
    printed(f"cache export --cache {cache} --output again.tsv")
    return Path("again.tsv").read_text()


def failures(cache):
    found = printed(f"cache show --failures --cache {cache}")["failures"]
    return [(failure["problem"], failure["config"]) for failure in found]


def assert_right(found, tolerance=1e-5):
    assert found["types"] == {"scores": "float32", "label": "int64", "shifted": "int64"}
    assert (found["outputs"]["label"], found["outputs"]["shifted"]) == (OUTPUTS["label"], OUTPUTS["shifted"])
    np.testing.assert_allclose(found["outputs"]["scores"], OUTPUTS["scores"], atol=tolerance)


def assert_stored_kernels(found, plan):
    plans = RECORDED["plans"][plan], stored.kernels(found["layers"])
    # The number in a name that a rewrite gave only counts the graph's tensors.
    old, new = ([re.sub(r"^(\w+)_\d+ ", r"\1 ", line) for line in lines] for lines in plans)
    assert len(new) == len(old)
    assert [(a, b) for a, b in zip(old, new, strict=True) if not set(a.split()) <= set(b.split())] == []


def assert_current(found):
    for layer in stored.of_floats(found["layers"]):
        origin = "stale" if f"{layer['backend']}/{layer['family']}" in CHANGED_SINCE else "exact"
        assert (layer["name"], layer["origin"], layer["generic"]) == (layer["name"], origin, False)


def assert_operators(found):
    pinned, borrowed, own = found
    assert holds(pinned, RECORDED["operators"]["pinned"])
    assert holds(own, RECORDED["operators"]["own kernel"])
    assert holds(borrowed, RECORDED["operators"]["borrowed"])
    np.testing.assert_allclose(pinned["result"], ramp(12, 16) @ ramp(16, 24), atol=1e-5)
    np.testing.assert_allclose(borrowed["result"], ramp(12, 16) @ ramp(16, 32), atol=1e-5)
    assert own["result"] == (2 * ramp(96)).tolist()


def load(name, plan="bands"):
    model = {"model": name} if name == "weights.atc" else {"model": "tagger.onnx", "cache": name}
    return {"load": model | stored.PLANS[plan]}


def choose(name):
    return [step | {"cache": name} for step in stored.OPERATORS.values()]


@pytest.mark.parametrize("name", ["cache.atc", "bundle.atc"])
def test_reading_finds_every_entry_and_changes_nothing(name):
    assert lost(name, written()) == []
    assert printed(f"cache diff text.tsv {name}")["changes"] == []
    assert Path(name).read_bytes() == (FILES / name).read_bytes()


def rows(cache):
    """The format's number, and every row of every table."""
    with closing(sqlite3.connect(cache)) as db:
        names = [name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        version = db.execute("PRAGMA user_version").fetchone()[0]
        return version, {name: db.execute(f"SELECT * FROM {name}").fetchall() for name in names}


def test_the_first_write_migrates_a_cache_and_keeps_every_row():
    (version, before), text = rows("cache.atc"), text_of("cache.atc")
    printed("cache prune --dry-run --cache cache.atc")
    assert version == 1 and Path("cache.atc").read_bytes() == (FILES / "cache.atc").read_bytes()
    printed("cache import text.tsv --cache cache.atc")
    version, after = rows("cache.atc")
    assert version == 2 and text_of("cache.atc") == text
    for (*old_key, old), (*key, new) in zip(before.pop("plans"), after.pop("plans"), strict=True):
        assert (key, new.replace('"fusions":{},', "").replace("\t-\t", "\t")) == (old_key, old)
    assert after == before


def test_a_damaged_cache_is_not_migrated():
    with closing(sqlite3.connect("cache.atc")) as db, db:
        db.execute("UPDATE plans SET value = 'nonsense' WHERE threads = '2'")
    before = Path("cache.atc").read_bytes()
    with pytest.raises(InputError, match="damaged"):
        autotune.tune(op="relu", shape=(8,), device="cpu", budget=0.1, cache="cache.atc")
    assert Path("cache.atc").read_bytes() == before


def test_a_read_only_cache_serves_and_stays_as_it_is():
    Path("cache.atc").chmod(0o444)
    (found,) = stored.application(load("cache.atc"), haswell=haswell.CAN_POSE)
    assert_right(found)
    if haswell.CAN_POSE:
        assert_stored_kernels(found, "bands")
    assert Path("cache.atc").read_bytes() == (FILES / "cache.atc").read_bytes()


def test_a_bundle_of_one_model_has_all_that_is_that_models():
    entries = written()
    others = ("matmul 12x16x24", "twice 96")
    entries["records"] = [record for record in entries["records"] if record["problem"] not in others]
    entries["models"] = [job for job in entries["models"] if job["name"] == "tagger"]
    assert lost("weights.atc", entries) == entries["pins"]


@pytest.mark.parametrize("name", WHOLE)
def test_importing_and_exporting_again_lose_nothing(name):
    printed(f"cache import {name} --cache new.atc")
    printed("cache export --cache new.atc --no-binaries --output new-bundle.atc")
    text = text_of("new.atc")
    printed("cache import again.tsv --cache newer.atc")
    for made in ("new.atc", "new-bundle.atc", "newer.atc"):
        assert lost(made, written()) == []
        assert printed(f"cache diff {name} {made}")["changes"] == []
        assert text_of(made) == text == text_of("cache.atc")


@pytest.mark.parametrize("target", ["new.atc", "cache.atc"])
def test_merging_loses_nothing(target):
    before = text_of("cache.atc")
    shutil.copy("cache.atc", "copy.atc")
    printed(f"cache merge weights.atc text.tsv copy.atc bundle.atc --output {target}")
    assert lost(target, written()) == []
    assert text_of(target) == before
    assert failures(target) == [("twice 96", {"STEP": 3})]


@on_haswell
def test_tuning_further_loses_nothing():
    before = set(text_of("cache.atc").splitlines())
    autotune.tune(op="relu", shape=(8,), device="cpu", budget=0.1, cache="cache.atc")
    assert lost("cache.atc", written()) == []
    assert before < set(text_of("cache.atc").splitlines())
    assert failures("cache.atc") == [("twice 96", {"STEP": 3})]
    assert stored.trials("cache.atc") == RECORDED["trials"]
    model, *operators = stored.application(load("cache.atc"), *choose("cache.atc"))
    assert_right(model)
    assert_stored_kernels(model, "bands")
    assert_operators(operators)


@pytest.mark.parametrize("name", ["early-cache.atc", "early-text.tsv", "early-bundle.atc"])
def test_the_files_of_another_processor_lose_nothing(name):
    printed(f"cache import {name} --cache new.atc")
    assert lost("new.atc", written("early-text.tsv")) == []
    assert printed("cache diff early-text.tsv new.atc")["changes"] == []
    assert text_of("new.atc") == text_of("early-cache.atc")
    if name == "early-bundle.atc":
        assert autotune.load(name, device="cpu").run({"x": [[1, 2, 3]]})["y"].tolist() == [[11, 0]]


@pytest.mark.parametrize("name", [*WHOLE, "weights.atc"])
def test_every_device_of_a_file_is_covered(name):
    """No device need be attached for this."""
    if name == "text.tsv":
        printed("cache import text.tsv --cache new.atc")
    cache = "new.atc" if name == "text.tsv" else name
    results = printed(f"cache check --model tagger.onnx --all-devices --cache {cache}")["results"]
    assert len(results) == len([job for job in written()["models"] if job["name"] == "tagger"])
    for result in results:
        assert result["origins"].get("exact", 0) + result["origins"].get("stale", 0) >= len(RECORDED["plans"]["fp16"])
        assert CHANGED_SINCE or "stale" not in result["origins"]


def test_the_files_run_on_the_processor_at_hand():
    steps = [load(name) for name in ("cache.atc", "bundle.atc", "weights.atc")]
    for found in stored.application(*steps, haswell=False):
        assert_right(found)


@on_haswell
@pytest.mark.parametrize("plan", ["bands", "bands and siblings"])
def test_a_cpu_plan_runs_its_stored_kernels(plan):
    if len(os.sched_getaffinity(0)) < stored.PLANS[plan].get("threads", 1):
        pytest.skip("this plan is for two cores")
    printed("cache import text.tsv --cache new.atc")
    found = stored.application(*(load(name, plan) for name in ("cache.atc", "new.atc", "bundle.atc", "weights.atc")))
    for one in found:
        assert_right(one)
        assert_stored_kernels(one, plan)
    for one in found[2:]:  # a cache's are stale under another compiler
        assert_current(one)


@on_haswell
@pytest.mark.parametrize("name", ["bundle.atc", "weights.atc"])
def test_a_bundle_runs_with_no_compiler(name):
    model, *operators = stored.application(load(name), *choose(name) * (name == "bundle.atc"), compiler=False)
    assert_right(model)
    assert_stored_kernels(model, "bands")
    assert_current(model)
    if operators:
        assert_operators(operators)


@on_haswell
def test_later_rewrites_leave_a_plan_its_layers_and_their_code():
    later_forms.write_model("later.onnx")
    graph = read_model("later.onnx")
    assert {kind_of(site.id) for site in Model(graph).network().fusions} >= set(LATER_KINDS)
    step = {"load": {"model": "later.onnx", "cache": "later-cache.atc", "device": "cpu"}, "shapes": graph.input_shapes}
    (found,) = stored.application(step, compiler=False)
    _, *plan = (line.split("\t")[6:8] for line in text_of("later-cache.atc").splitlines() if line.startswith("plans"))
    assert len(found["layers"]) == len(plan) > 15
    for layer, (_, family) in zip(found["layers"], plan, strict=True):
        assert (f"cpu/{layer['family']}", layer["generic"]) == (family, False)
        assert layer["origin"] in ("exact", "stale")
    inputs = {name: ramp(*shape) for name, shape in graph.input_shapes.items()}
    for name, y in zip(graph.outputs, onnxruntime.InferenceSession("later.onnx").run(None, inputs), strict=True):
        np.testing.assert_allclose(found["outputs"][name], y, atol=1e-4)


@on_haswell
def test_a_bundles_generic_kernels_run_with_no_compiler():
    step = {"choose": ["avg_pool2d", "1x3x4x4 kernel=2 post=relu"], "operands": [[1, 3, 4, 4]], "cache": "bundle.atc"}
    shapes = [[2, 3, 4], [2, 1, 4], [2, 1, 4], [1, 1, 1]]  # an operator that has come since, with one key to attend to
    later = {"choose": ["attention", shapes], "operands": shapes, "cache": "bundle.atc"}
    found, attended = stored.application(step, later, compiler=False)
    np.testing.assert_allclose(found["result"], ramp(1, 3, 2, 2, 2, 2).mean((3, 5)).clip(0), atol=1e-6)
    np.testing.assert_allclose(attended["result"], ramp(2, 1, 4).repeat(3, 1), atol=1e-6)


@on_haswell
def test_numpy_does_not_stand_in_for_a_kernel_in_silence(capfd):
    """The release left a quantised model to onnxruntime, so its bundles have no code for one."""
    text = """<ir_version: 10, opset_import: ["": 17]> g (float[2,3] x) => (uint8[2,3] y) {
        step = Constant <value = float {0.5}> () y = QuantizeLinear(x, step) }"""
    later_forms.write_model("bytes.onnx", text, {})
    step = {"load": {"model": "bytes.onnx", "cache": "bundle.atc", "device": "cpu"}, "shapes": {"x": (2, 3)}}
    (found,) = stored.application(step, compiler=False)
    assert found["outputs"]["y"] == np.rint(2 * ramp(2, 3)).clip(0).tolist()
    assert "numpy, which is far slower, runs 1 layer" in capfd.readouterr().err


@on_haswell
@pytest.mark.slow
def test_a_bundle_that_is_exported_again_runs_with_no_compiler():
    """This needs the stored graphs too: they say which kernels the plans have."""
    printed("cache import bundle.atc --cache new.atc")
    assert printed("haswell cache export --cache new.atc --output again.atc")["plans"] == RECORDED["plans in a bundle"]
    model, *operators = stored.application(load("again.atc"), *choose("again.atc"), compiler=False)
    assert_right(model)
    assert_stored_kernels(model, "bands")
    assert_operators(operators)


@on_haswell
@pytest.mark.parametrize(("plan", "tolerance"), [("opencl", 1e-5), ("fp16", 1e-2)])
@pytest.mark.slow
def test_an_opencl_plan_runs_its_stored_kernels(plan, tolerance):
    attached = [device["key"] for device in printed("devices")["devices"] if device["backend"] == "opencl"]
    if not attached:
        pytest.skip("no OpenCL driver is installed")
    # Under the key of the device at hand, the stored plan is that device's.
    (key,) = written()["links"]
    Path("here.tsv").write_text(Path("text.tsv").read_text().replace(key, attached[0]))
    printed("cache import here.tsv --cache here.atc")
    own, of_bundle = stored.application(load("here.atc", plan), load("weights.atc", plan))
    assert_right(own, tolerance)
    assert_stored_kernels(own, plan)
    assert_right(of_bundle, tolerance)
    if attached[0] == key:
        assert_stored_kernels(of_bundle, plan)
