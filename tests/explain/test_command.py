"""`autotune explain` on a small tuned model, whose layers have names that must stay text."""

import contextlib
import csv
import io
import json
import shutil
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest
from browser import seen_in_browser
from networks import Net

import autotune
from autotune.cache import Store
from autotune.cache.text import from_text, to_text
from autotune.cli.app import run
from autotune.explanation import roofs, sides
from autotune.explanation.findings import batches, finding
from autotune.tuning.measure.other_load import OtherLoad

SCRIPT, FORMULA = "<script>document.title='owned'</script>", "=1+1"


def call(*arguments, status=0):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        assert run([str(argument) for argument in arguments]) == status, err.getvalue()
    return err.getvalue() if status else json.loads(out.getvalue()) if "--json" in arguments else out.getvalue()


@pytest.fixture(scope="module", autouse=True)
def briefly():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sides, "SECONDS", 0.05)
        patch.setattr(roofs, "SIZES", roofs.SIZES[3:5])
        patch.setattr(finding, "TRIAL_SECONDS", 0)
        patch.setattr(batches, "ALLOWED_SECONDS", 0)
        yield


@pytest.fixture(scope="module")
def tuned(tmp_path_factory, opencl_machine):
    folder, net = tmp_path_factory.mktemp("explain"), Net()
    x = net.add("conv2d", net.input("x", (1, 3, 48, 48)), net.random(16, 3, 3, 3), padding=1, name=SCRIPT)
    autotune.save_onnx(net.done(net.add("max_pool2d", x, kernel=2, name=FORMULA)), model := folder / "m.onnx")
    autotune.tune(model, "opencl", budget=4, cache=(cache := folder / "c.atc"), shipped=False)
    before, command = cache.read_bytes(), ("explain", "--model", model, "--cache", cache)
    report = call(*command, "--json", "--html", folder / "page.html", "--trace", folder / "trace.json")
    yield SimpleNamespace(folder=folder, model=model, cache=cache, command=command, report=report)
    assert cache.read_bytes() == before


def test_the_verdict_the_split_and_the_tables(tuned, opencl_machine):
    report = tuned.report
    assert ("not a GPU" in "".join(report["notices"][:1])) == opencl_machine.beside.is_cpu
    assert report["verdict"]["interval"][0] <= report["verdict"]["speedup"] <= report["verdict"]["interval"][1]
    for name in ("cpu", "opencl"):
        side, operators = report["sides"][name], report["operators"][name]
        split = side["split_ms"]
        assert list(split) == ["compute", "launch", "transfer", "layout", "waiting", "rest"]
        assert sum(split.values()) == pytest.approx(side["wall_ms"])
        assert sum(row["time_ms"] for row in operators) == pytest.approx(split["compute"] + split["layout"])
        assert sum(row["percent"] for row in operators) == pytest.approx(100)
        assert min(split["compute"], split["launch"], split["layout"]) > 0
        assert (split["transfer"] > 0) == (split["waiting"] > 0) == (name == "opencl")
    assert [layer["name"] for layer in report["layers"]] == [SCRIPT, FORMULA, "y"]
    assert all(layer["origin"] == "exact" and layer["roofline"] > 0 for layer in report["layers"])
    assert report["layers"][1]["bound"] in ("memory", "launch")
    assert report["price"]["spent_seconds"] > 0
    assert report["search"][-1]["trials"] == report["price"]["trials"]


def test_names_stay_text_in_csv_and_markdown(tuned):
    rows = list(csv.DictReader(io.StringIO(call(*tuned.command, "--device", "cpu", "--format", "csv"))))
    assert {row["Layer"] for row in rows} == {SCRIPT, f"'{FORMULA}", "y"}
    assert sum(float(row["%"]) for row in rows) == pytest.approx(100, abs=0.01)
    markdown = call(*tuned.command, "--device", "cpu", "--format", "markdown")
    assert "| &lt;script&gt;" in markdown
    assert "<script" not in markdown


def test_the_trace_has_a_lane_for_each_backend_and_no_overlaps(tuned):
    events = json.loads((tuned.folder / "trace.json").read_text())["traceEvents"]
    assert {event["args"]["name"] for event in events if event["name"] == "thread_name"} == {"CPU", "OpenCL"}
    slices = [event for event in events if event["ph"] == "X"]
    assert {SCRIPT, FORMULA, "upload", "download", "waiting"} <= {event["name"] for event in slices}
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in pairwise(slices) if a["pid"] == b["pid"])


@pytest.mark.slow
@pytest.mark.parametrize("width", [1400, 500])
def test_the_page_in_a_browser(tuned, tmp_path, width):
    page = (tuned.folder / "page.html").read_text()
    seen = seen_in_browser(page, Path(__file__).with_name("probe.js"), tmp_path, width)
    assert seen["title"] != "owned"
    assert (seen["scripts"], seen["overflows"]) == (2, False)
    assert seen["verdict"] == tuned.report["verdict"]["sentences"][0]
    assert seen["slowest_first"] == [row["name"] for row in sorted(tuned.report["layers"], key=lambda r: -r["time_ms"])]
    assert seen["fastest_first"] == seen["slowest_first"][::-1]
    assert set(seen["lanes"]) == {"CPU", "OpenCL"}
    assert seen["drawn"] == ["#split .track i", "#timeline .track i", "#roofline circle", "#progress circle"]


def test_a_layers_candidates_and_source(tuned):
    (layer,) = call(*tuned.command, "--layer", FORMULA, "--source", "--json")["layers"]
    (runs,) = (candidate for candidate in layer["candidates"] if candidate["status"] == "runs")
    assert runs["config"] == tuned.report["layers"][1]["config"]
    assert min(runs["time_ms"], runs["stored_ms"]) > 0
    assert {candidate["backend"] for candidate in layer["candidates"]} == {"cpu", "opencl"}
    assert "void pool_" in layer["source"]


def test_a_mixed_placement_is_a_side_of_its_own(tuned, cache):
    shutil.copy(tuned.cache, cache)
    model = ("--model", tuned.model, "--cache", cache, "--device", "opencl")
    for layer, backend in ((SCRIPT, "cpu"), (FORMULA, "opencl")):
        call("cache", "pin", *model, "--layer", layer, "--backend", backend)
    report = call("explain", *model, "--json")
    assert (report["served"], set(report["sides"])) == ("mixed", {"cpu", "opencl", "mixed"})
    assert [layer["backend"] for layer in report["layers"][:2]] == ["cpu", "opencl"]
    assert report["sides"]["mixed"]["split_ms"]["transfer"] > 0


def test_an_untuned_model_gets_the_defaults_and_the_command_that_tunes_it(tuned, cache):
    text = call("explain", "--model", tuned.model, "--cache", cache, "--device", "cpu", "--no-shipped")
    assert text.startswith("Note: This model is not tuned")
    assert f"autotune tune --model {tuned.model} --device cpu --cache {cache}\n" in text
    assert not cache.exists()


def test_a_busy_machine_gets_a_notice_and_no_remedy(tuned, monkeypatch):
    monkeypatch.setattr(OtherLoad, "is_busy", lambda _: True)
    report = call(*tuned.command, "--device", "cpu", "--json")
    assert tuned.report["findings"] and not tuned.report["busy"]
    assert (report["busy"], report["findings"]) == (True, []) and "machine is busy" in report["notices"][0]


def test_a_bundle_with_an_overlay_at_an_interval(tuned, tmp_path):
    bundle, overlay = tmp_path / "app.atc", tmp_path / "local.atc"
    call(
        "cache",
        "export",
        "--model",
        tuned.model,
        "--cache",
        tuned.cache,
        "--with-weights",
        "--no-binaries",
        "--output",
        bundle,
    )
    report = call("explain", "--model", bundle, "--overlay", overlay, "--device", "cpu", "--interval", "1ms", "--json")
    assert (report["interval_ms"], report["notices"]) == (1, [])
    assert {layer["origin"] for layer in report["layers"]} == {"exact"}
    assert not overlay.exists()


def test_two_machines_side_by_side_with_neither_attached(tuned, tmp_path, opencl_machine):
    """Copies of the tune under other names. On the second, pooling is slow and OpenCL is fast."""
    original, files = to_text(Store(tuned.cache).read()), []
    for name, pool_ms, opencl_ms in (("Alpha", 1, 9), ("Beta", 5, 1)):
        text = original
        for device in opencl_machine.devices.values():
            text = text.replace(device.key, replace(device, name=name).key)
        contents = from_text(text, name, check=False)
        for key in contents.devices:
            contents.devices[key] |= {"name": name}
        for key in contents.records:
            ms = pool_ms if key.problem.startswith("max_pool2d") else 10 / pool_ms
            contents.records[key] = [replace(record, time_ms=ms) for record in contents.records[key]]
        for key in contents.jobs:
            contents.jobs[key] = replace(contents.jobs[key], report={"latency_ms": {"cpu": 4, "opencl": opencl_ms}})
        files.append(tmp_path / f"{name}.tsv")
        files[-1].write_text(to_text(contents))
    call("cache", "merge", *files, "--cache", tmp_path / "all.atc")
    command = ("explain", "--model", tuned.model, "--cache", tmp_path / "all.atc", "--compare")
    found = call(*command, "alpha,beta", "--json")
    assert [(c["machine"], c["backend"]) for c in found["columns"]].count(("Beta", "opencl")) == 1
    assert found["sentences"][0].startswith("Beta OpenCL is fastest")
    assert [(flip["kind"], flip["name"]) for flip in found["flips"]] == [("operator", "max_pool2d"), ("layer", FORMULA)]
    assert "The winning backend flips" in call(*command, "--html", tmp_path / "both.html")
    assert "Alpha" in call(*command, "gamma", status=2)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--layer", "=1+2"], "did you mean '=1+1'"),
        (["--source"], "belongs to --layer"),
        (["--interval", "soon"], "such as 33ms"),
        (["--batch", "0"], "whole numbers"),
        (["--batch", "2", "--device", "cpu"], "add --device opencl"),
        (["--html", "no/such/folder.html"], "a folder that exists"),
        (["--trace", "CACHE"], "would overwrite"),
        (["--compare", "--layer", "x"], "separate reports"),
        (["--placement", "gpu"], "unknown placement"),
    ],
)
def test_bad_input_gets_one_line(tuned, arguments, words):
    line = call(*tuned.command, *(tuned.cache if word == "CACHE" else word for word in arguments), status=2)
    assert words in line
    assert line.count("\n") == 1
