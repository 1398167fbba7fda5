import csv
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from marks import slow
from networks import small_network, worst_error

import autotune
from autotune.cache import Store
from autotune.cli.app import run
from autotune.models import read_model

COMMAND = [sys.executable, str(Path(__file__).parents[2] / "cli.py")]


@pytest.fixture
def model(tmp_path):
    autotune.save_onnx(small_network(), tmp_path / "small.onnx")
    return tmp_path / "small.onnx"


@pytest.fixture
def call(capsys):
    def call(*arguments, status=0):
        found = run([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert found == status, err
        return err if status else json.loads(out) if "--json" in arguments else out

    return call


def test_devices(call, cpu_machine):
    assert call("devices", "--json")["devices"][0]["device"] == "cpu"
    assert f"{cpu_machine.cpu.threads} thread" in call("devices")


def test_inspect(call):
    found = call("inspect", "--model", "resnet18", "--input-shape", "[2, 3, 64, 64]", "--json")
    assert (found["inputs"], found["outputs"]) == ({"input": [2, 3, 64, 64]}, {"output": [2, 1000]})
    assert found["flops"] == sum(layer["flops"] for layer in found["layers"])
    assert not any(layer["fallback"] for layer in found["layers"])
    assert {autotune.picker.choose(layer["op"], layer["shape"]).backend for layer in found["layers"]} == {"cpu"}
    assert "3.628 GFLOP" in call("inspect", "--model", "resnet18")


def test_tune_show_and_run(call, model, cache, tmp_path, opencl_machine):
    tune = ["tune", "--model", model, "--device", "opencl", "--budget", "0.1", "--cache", cache]
    finished = subprocess.run([*COMMAND, *tune, "--json"], capture_output=True, text=True, check=True)
    report = json.loads(finished.stdout)
    assert report["latency_ms"].keys() == {"tuned", "untuned", "cpu", "opencl"}
    assert report["trials"] >= 2 * report["problems"] == 8
    assert "s left" in finished.stderr
    assert ("not a GPU" in finished.stderr.splitlines()[0]) == opencl_machine.beside.is_cpu
    table = call(*tune)
    assert all(words in table for words in ("conv2d", "CPU ms", "OpenCL ms", "untuned", "OpenCL alone", "No trials"))
    assert "post=add:c,relu" in call("cache", "show", "--cache", cache)
    assert {record["backend"] for record in call("cache", "show", "--cache", cache, "--json")["records"]} == {
        "cpu",
        "opencl",
    }

    x = small_network().random_inputs()["x"]
    np.save(tmp_path / "x.npy", x)
    expected = {"y": onnxruntime.InferenceSession(model).run(None, {"x": x})[0]}
    for placement in ("auto", "cpu", "opencl"):
        files = ["--input", f"x={tmp_path / 'x.npy'}", "--output", tmp_path / "y.npz"]
        call("run", "--model", model, "--cache", cache, "--device", "opencl", "--placement", placement, *files)
        assert worst_error(dict(np.load(tmp_path / "y.npz")), expected) < 1e-4

    # The cache holds the binaries of its plan.
    bare = os.environ | {"PATH": "", "CC": "", "XDG_CACHE_HOME": str(tmp_path / "empty")}
    subprocess.run([*COMMAND, "run", "--model", model, "--cache", cache], env=bare, check=True, capture_output=True)


def test_tune_one_operator(call, cache, monkeypatch):
    monkeypatch.setenv("AUTOTUNE_CACHE", str(cache))
    for op, shape in (("matmul", "7x33x50"), ("dense", "7x9x11"), ("concat", "1x3x4x4 1x5x4x4")):
        assert call("tune", "--device", "cpu", "--op", op, "--shape", shape, "--budget", "0.1", "--json")["trials"] >= 1
        assert autotune.Picker().choose(op, shape).origin == "exact"


@pytest.mark.parametrize("how", [signal.SIGINT, slow(signal.SIGKILL)])
def test_a_stopped_tune_keeps_its_results_and_resumes(how, call, model, cache):
    tune = ["tune", "--model", model, "--device", "cpu", "--cache", cache, "--budget"]
    with subprocess.Popen(
        [*COMMAND, *tune, "1h"], stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        while not Store(cache).read().records and process.poll() is None:
            time.sleep(0.05)
        (os.killpg if how == signal.SIGINT else os.kill)(process.pid, how)
        said = process.communicate(timeout=60)[1]  # ends only once the worker, which shares the pipe, has gone too
    assert process.returncode == (130 if how == signal.SIGINT else -how)
    assert "Traceback" not in said
    assert len(Store(cache).read().records) == 4
    assert "interrupted" in call("cache", "show", "--cache", cache)
    assert any("going on from" in note for note in call(*tune, "0.1", "--json")["notes"])
    assert call(*tune, "0.1", "--json")["trials"] == 0


def test_bench(call, model, cache):
    found = call("bench", "--model", model, "--against", "onnxruntime", "--rounds", "2", "--cache", cache, "--json")
    assert [(result["engine"], result["status"]) for result in found["results"]] == [
        ("autotune", "ok"),
        ("onnxruntime", "ok"),
    ]
    assert found["speed_ups"] == {str(model): found["results"][1]["ratio"]}


@pytest.mark.slow
def test_bench_as_csv_and_markdown(call, model, cache, tmp_path, monkeypatch):
    common = ["--against", "onnxruntime", "--rounds", "2", "--cache", cache]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    Path("=1+1.onnx").write_bytes(model.read_bytes())
    rows = list(csv.DictReader(call("bench", "--model", "=1+1.onnx", *common, "--format", "csv").splitlines()))
    assert [(row["model"], row["status"]) for row in rows] == [("'=1+1.onnx", "ok")] * 2
    report = call("bench", "--model", "small.onnx", "--model", "=1+1.onnx", *common, "--format", "markdown")
    assert report.count("| small.onnx") == 2


@pytest.mark.parametrize("name", ["espnetv2_seg", "shufflenet_v2", "crnn"])
def test_the_eager_torch_peer_computes_the_same(name):
    pytest.importorskip("torch")
    from autotune.comparison.eager import eager_runner

    graph = read_model(name, {None: "1x3x32x64"})
    inputs = graph.random_inputs()
    assert worst_error({"output": eager_runner(graph, 1)(inputs)[0]}, graph.reference(inputs)) < 1e-4


def test_replay(call, tmp_path):
    entries = {str(size): {"size": size, "time": 1 + abs(size - 13)} for size in range(40)}
    (tmp_path / "space.json").write_text(json.dumps({"tune_params_keys": ["size"], "cache": entries}))
    found = call("replay", tmp_path / "space.json", "--trials", "20", "--json")
    assert (found["config"], found["share"], len(found["trials"])) == ({"size": 13}, 1, 20)
    assert "100.0% of the optimum" in call("replay", tmp_path / "space.json")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tune --model espnet2", "did you mean 'espnetv2'"),
        ("tune --op matmull --shape 4x4x4", "did you mean 'matmul'"),
        ("tune --op matmul", "for example: --shape '67x512x8691'"),
        ("tune --op matmul --shape 4x4xx", "malformed shape"),
        ("tune", "either --model"),
        ("tune --model espnetv2 --device opncl", "did you mean 'opencl'"),
        ("tune --model espnetv2 --device opencl:99", "opencl:99|no OpenCL device"),
        ("tune --model espnetv2 --device cpu --placement opencl", "needs an OpenCL device"),
        ("tune --model espnetv2 --budget soon", "malformed budget"),
        ("tune --model espnetv2 --threads 0", "at least 1"),
        ("tune --model espnetv2 --threads two", "not a valid integer"),
        ("tune --model espnetv2 --max-memory lots", "malformed memory limit"),
        ("tune --model espnetv2 --sampler tpee", "did you mean 'tpe'"),
        ("tune --model espnetv2 --input-shape 1x3x", "malformed shape"),
        ("tune --model espnetv2 --spaces notes.txt", "not valid YAML"),
        ("tune --model espnetv2 --spaces empty.yaml", "no valid configuration"),
        ("tune --model espnetv2 --cache notes.txt", "not an autotune cache"),
        ("tune --model espnetv2 --cache .", "is a folder"),
        ("tune --model espnetv2 --cache notes.txt/app.atc", "cannot make the folder"),
        ("tune --model cut.onnx", "cut"),
        ("tune --modle espnetv2", "--model"),
        ("tunne", "tune"),
        ("run --model small.onnx --input notes.txt", "not a whole .npy"),
        ("run --model small.onnx --input x=missing.npy", "cannot read"),
        ("run --model small.onnx --output missing/y.npz", "cannot write"),
        ("run --model small.onnx --output small.onnx", "would overwrite"),
        ("tune --model small.onnx --storage foo://x", "cannot open the storage"),
        ("bench --model small.onnx --against onnxruntim", "did you mean 'onnxruntime'"),
        ("cache show --cache missing.atc", "no cache at"),
        ("replay notes.txt", "notes.txt"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(arguments, message, call, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("notes.txt").write_text("{ some: notes: [")
    Path("empty.yaml").write_text("cpu/pointwise: {constraints: [mr > 99]}")
    Path("cut.onnx").write_bytes(model.read_bytes()[:900])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    (line,) = call(*arguments.split(), status=2).splitlines()
    assert any(part in line for part in message.split("|"))
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("prelude", "environment", "message"),
    [
        ("", {"PATH": "", "CC": ""}, "install gcc or clang"),
        ("", {"CC": "false"}, "the compiler failed"),
        ("sys.modules['pyopencl'] = None", {"OCL_ICD_VENDORS": os.devnull}, "no OpenCL device was found"),
    ],
)
def test_a_missing_prerequisite_gets_one_line(prelude, environment, message, tmp_path):
    program = f"import sys\n{prelude}\nfrom autotune.cli import main\nmain()"
    device = "opencl" if prelude else "cpu"
    command = [sys.executable, "-c", program, "tune", "--device", device, "--op", "relu", "--shape", "4"]
    environment = os.environ | environment | {"XDG_CACHE_HOME": str(tmp_path)}
    finished = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    (line,) = finished.stderr.splitlines()
    assert (finished.returncode, finished.stdout, message in line) == (2, "", True)
