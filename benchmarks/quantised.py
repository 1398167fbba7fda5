"""Quantises networks with onnxruntime's quantiser, tunes them, and times each beside the peers and its own fp32.

    python benchmarks/exports.py FOLDER --legacy
    python benchmarks/quantised.py FOLDER --threads 2 --budget 30s [MODEL ...]

FOLDER holds MODEL.onnx. If it has MODEL.int8.onnx too, that is the quantised file; else it is calibrated on the samples
in MODEL/, as `trained.py` leaves them, or on noise. Prints a Markdown table.
"""

import timeit
from dataclasses import asdict
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import onnx
from folders import measured, samples_of
from peers import MEAN_OF

import autotune
from autotune.backends.machine import find_machine
from autotune.comparison.quantiser import quantise
from autotune.comparison.rounds import ModelResult, compare
from autotune.models import read_model
from autotune.reports.tables import table
from autotune.tuning.measure.expected import relative_error
from autotune.tuning.race import paired_ratio

PEERS = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
TOKENS = 128


def files(model: str, folder: Path) -> tuple[Path, Path]:
    wide, narrow = folder / f"{model}.onnx", folder / f"{model}.int8.onnx"
    if not narrow.exists():
        real = samples_of(model, folder)
        quantise(wide, narrow, iter(real) if real else map(read_model(str(wide)).random_inputs, range(1, 9)))
    return wide, narrow


def measure(model: str, folder: Path, threads: int, budget: str) -> dict:
    paths, options = files(model, folder), {"cache": str(folder / f"{model}.atc"), "device": "cpu", "shipped": False}
    graph = read_model(str(paths[0]), shapes := token_shapes(paths[0]))
    for path in paths:
        autotune.tune(path, budget=budget, threads=threads, input_shapes=shapes, **options)
    results = compare(str(paths[1]), shapes, find_machine("cpu", threads), options, list(PEERS), rounds=11)
    inputs = graph.random_inputs()
    sessions = [autotune.load(path, threads=threads, input_shapes=shapes, **options) for path in paths]
    times = np.array([[median_seconds(session, inputs) for session in sessions] for _ in range(11)])
    loss = relative_error(read_model(str(paths[1]), shapes).reference(inputs), graph.reference(inputs))
    return {"results": [*map(asdict, results)], "over_fp32": paired_ratio(*times.T).median, "loss": loss}


def token_shapes(path: Path) -> dict | None:
    """A text encoder leaves the length of its inputs open."""
    names = [tensor.name for tensor in onnx.load(path, load_external_data=False).graph.input]
    return dict.fromkeys(names, (1, TOKENS)) if "input_ids" in names else None


def median_seconds(session: autotune.Session, inputs: dict) -> float:
    return float(np.median(timeit.repeat(lambda: session.run(inputs), number=1, repeat=9)))


def markdown(by_model: dict[str, dict]) -> str:
    rows, gains = [], []
    for model, figures in by_model.items():
        ours, runtime, other = results = [ModelResult(**fields) for fields in figures["results"]]
        gains.append((min(peer.ratio for peer in (runtime, other) if peer.ratio), figures["over_fp32"]))
        times = [f"{r.ms:.2f} ({r.error:.0e})" if r.ms else "failed" for r in results]
        ratios = [f"**{gains[-1][0]:.2f}**", f"{gains[-1][1]:.2f}", f"{figures['loss']:.0e}"]
        rows.append([f"`{model}`", *times, *ratios, f"{ours.memory_mib / runtime.memory_mib:.2f}"])
    headers = ["Model", "autotune", *PEERS.values(), "Speed-up", "Over fp32", "The file's loss", "Memory / ORT's"]
    means = "Geometric means: {:.2f} over the faster peer, {:.2f} over fp32"
    return f"{table(headers, rows, range(1, len(headers)), 'pipe')}\n\n" + means.format(
        *map(geometric_mean, zip(*gains, strict=True))
    )


if __name__ == "__main__":
    print(markdown(measured(__doc__, MEAN_OF, measure, "30s")))
