"""An exported C library: its speed beside the Python session's, its weights and a bundle's beside the model's file, and
its start beside ONNX Runtime's. Each contestant has its own process, and they take turns.

python benchmarks/exported.py speed espnetv2 resnet18 [--budget 15s] [--device cpu] [--placement auto] [--cache FILE]
python benchmarks/exported.py weights resnet18.onnx "minilm.onnx --axis sequence_length=8..128" [--cache FILE]
python benchmarks/exported.py start resnet50.onnx mobilenet_v2.onnx [--cache FILE] [--folder DIR]

A model may be followed by options of the export. With --folder, a library that is built there already is used again.
"""

import argparse
import os
import re
import shlex
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

import autotune
from autotune.reports.tables import milliseconds, table
from autotune.tuning.race import paired_ratio

TURN_SECONDS = 0.15


def call(*command: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def export(model: str, folder: Path, cache: Path, *options: object) -> Path:
    call(
        sys.executable,
        "-m",
        "autotune",
        "export",
        "--model",
        *shlex.split(model),
        "--output",
        folder,
        "--cache",
        cache,
        *options,
    )
    return folder


def built(model: str, folder: Path, cache: Path, *options: object) -> Path:
    if not (folder / "build/example").exists():
        call("cmake", "-S", export(model, folder, cache, *options), "-B", folder / "build")
        call("cmake", "--build", folder / "build", "-j", "2")
    return folder / "build"


def printed(name: str, *command: object) -> float:
    return float(re.findall(rf"{name}: ([\d.]+)", call(*command))[0])


def with_interval(times: np.ndarray, others: np.ndarray) -> str:
    ratio = paired_ratio(times, others)
    return f"{ratio.median:.2f} ({ratio.low:.2f} to {ratio.high:.2f})"


def speed(name: str, folder: Path, arguments: argparse.Namespace) -> dict[str, str]:
    where = {"device": arguments.device, "placement": arguments.placement, "cache": arguments.cache}
    autotune.tune(name, budget=arguments.budget, **where)
    example = built(name, folder, arguments.cache, "--placement", arguments.placement) / "example"
    session = autotune.load(name, **where)
    inputs = session.random_inputs()
    np.save(folder / "x.npy", *inputs.values())

    def in_python(runs: int) -> float:
        times = []
        for _ in range(runs):
            started = time.perf_counter()
            session.run(inputs)
            times.append(time.perf_counter() - started)
        return 1e3 * float(np.median(times))

    runs = max(int(1e3 * TURN_SECONDS / in_python(5)), 9)
    in_c = ("time", example, "--repeat", runs, folder / "x.npy")
    python, c = np.array([(in_python(runs), printed(*in_c)) for _ in range(arguments.rounds)]).T
    medians = {"Python, ms": milliseconds(float(np.median(python))), "C, ms": milliseconds(float(np.median(c)))}
    return medians | {"C ÷ Python": with_interval(c, python)}


def weights(model: str, folder: Path, arguments: argparse.Namespace) -> dict[str, str]:
    """A bundle takes no --like, so those are for the library alone."""
    words, bundle = shlex.split(re.sub(r"--like \S+", "", model)), folder / "app.atc"
    library = (export(model, folder, arguments.cache) / "model.weights").stat().st_size
    cache = ["--cache", arguments.cache] * arguments.cache.exists()
    call(
        sys.executable,
        "-m",
        "autotune",
        "cache",
        "export",
        "--model",
        *words,
        *cache,
        "--with-weights",
        "--no-binaries",
        "--output",
        bundle,
    )
    with closing(sqlite3.connect(bundle)) as db:
        (held,) = db.execute("SELECT sum(length(content)) FROM arrays").fetchone()
    size = Path(words[0]).stat().st_size
    return {
        "File, MB": f"{size / 1e6:.3g}",
        "Library ÷ file": f"{library / size:.2f}",
        "Bundle ÷ file": f"{held / size:.2f}",
    }


def start(model: str, folder: Path, arguments: argparse.Namespace) -> dict[str, str]:
    """ONNX Runtime is imported and has made a session before it is timed; the library's process is new each time."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    lean = built(model, folder / "lean", arguments.cache)
    packed = built(model, folder / "packed", arguments.cache, "--packed-weights")
    file, options = Path(shlex.split(model)[0]), onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(printed("threads", lean / "example"))

    def in_onnx_runtime() -> float:
        started = time.perf_counter()
        session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
        taken = time.perf_counter() - started
        del session
        return 1e3 * taken

    in_onnx_runtime()
    rounds = [
        [*(printed("start", own / "example") for own in (lean, packed)), in_onnx_runtime()]
        for _ in range(arguments.rounds)
    ]
    times = dict(zip(("model_create, ms", "Packed, ms", "ONNX Runtime, ms"), np.array(rounds).T, strict=True))
    call("strip", "-o", folder / "stripped.so", lean / "libmodel.so")
    return {name: milliseconds(float(np.median(own))) for name, own in times.items()} | {
        "model_create ÷ ONNX Runtime": with_interval(times["model_create, ms"], times["ONNX Runtime, ms"]),
        "Packed weights ÷ file": f"{(packed / 'model.weights').stat().st_size / file.stat().st_size:.1f}",
        "Stripped library, MB": f"{(folder / 'stripped.so').stat().st_size / 1e6:.2f}",
    }


def main() -> None:
    measures = {measure.__name__: measure for measure in (speed, weights, start)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--budget", default="15s")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--placement", default="auto")
    parser.add_argument("--cache", type=Path)
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--rounds", type=int, default=15)
    arguments, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        arguments.cache = arguments.cache or Path(scratch, "cache.atc")
        for model in arguments.models:
            name = Path(model).name
            folder = (arguments.folder or Path(scratch)) / re.sub(r"\W+", "_", name)
            rows.append({"Model": name} | measures[arguments.measure](model, folder, arguments))
    print(table(list(rows[0]), [list(row.values()) for row in rows], right=range(1, len(rows[0])), style="github"))


if __name__ == "__main__":
    main()
