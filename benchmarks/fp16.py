"""Tunes models wholly on OpenCL in fp16, and sets their error, device memory and time beside fp32's.

python benchmarks/fp16.py [--budget 30s] MODEL[=INPUT_SHAPE] ...

The error is the worst of three inputs of noise that the tune has not seen.
"""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import median

import autotune
from autotune.reports.tables import table
from autotune.tuning.expected import relative_error


def row(model: str, budget: str, cache: Path) -> list[object]:
    model, _, shape = model.partition("=")
    options = {
        "input_shapes": {None: shape} if shape else None,
        "cache": cache,
        "device": "opencl",
        "placement": "opencl",
    }
    report = autotune.tune(model, budget=budget, precision="fp16", **options)
    half, full = (autotune.load(model, precision=precision, **options) for precision in ("fp16", "fp32"))
    error = max(relative_error(half.run(x), full.run(x)) for x in map(full.random_inputs, (11, 12, 13)))
    inputs, ratios = full.random_inputs(), []
    for _ in range(31):
        marks = [time.perf_counter(), *(session.run(inputs) and time.perf_counter() for session in (half, full))]
        ratios.append((marks[1] - marks[0]) / (marks[2] - marks[1]))
    figures = f"{error:.1e}", f"{half.device_bytes / full.device_bytes:.2f}", f"{median(ratios):.2f}"
    return [f"`{Path(model).stem}`", f"{len(report.kept_in_fp32)} of {len(half.layers)}", *figures]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--budget", default="30s")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows = [row(model, arguments.budget, Path(folder, "fp16.atc")) for model in arguments.models]
    headers = ["Model", "Layers in fp32", "Error", "Device memory / fp32's", "Time / fp32's"]
    print(table(headers, rows, range(1, 5), "pipe"))
