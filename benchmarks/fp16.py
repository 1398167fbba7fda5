"""Tunes models wholly on OpenCL in fp16, and sets their error and device memory beside fp32's.

python benchmarks/fp16.py [--budget 30s] [--photo FILE] MODEL[=INPUT_SHAPE] ...

The error is the worst of three inputs that the tune has not seen: noise, or with --photo crops of it, scaled to 0..1.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import autotune
from autotune.models import read_model
from autotune.reports.tables import table
from autotune.tuning.measure.expected import relative_error


def crops(photo: Path, name: str, shape: tuple[int, ...], first: int) -> list[dict[str, np.ndarray]]:
    from PIL import Image

    image, planar = Image.open(photo).convert("RGB"), shape[1] == 3
    height, width = shape[2:] if planar else shape[1:3]
    boxes = [
        (10 * turn, 7 * turn, image.width - 3 * turn, image.height - 20 * turn) for turn in range(first, first + 3)
    ]
    arrays = [np.asarray(image.resize((width, height), box=box), np.float32)[None] / 255 for box in boxes]
    return [{name: array.transpose(0, 3, 1, 2) if planar else array} for array in arrays]


def row(model: str, budget: str, cache: Path, photo: Path | None) -> list[object]:
    model, _, shape = model.partition("=")
    options = {
        "input_shapes": {None: shape} if shape else None,
        "cache": cache,
        "device": "opencl",
        "placement": "opencl",
    }
    graph = read_model(model, options["input_shapes"])
    ((name, size),) = graph.input_shapes.items()
    samples = crops(photo, name, size, 0) if photo else None
    unseen = crops(photo, name, size, 3) if photo else list(map(graph.random_inputs, (11, 12, 13)))
    report = autotune.tune(model, budget=budget, precision="fp16", inputs=samples, **options)
    half, full = (autotune.load(model, precision=precision, **options) for precision in ("fp16", "fp32"))
    error = max(relative_error(half.run(x), full.run(x)) for x in unseen)
    figures = f"{error:.1e}", f"{half.device_bytes / full.device_bytes:.2f}"
    return [f"`{Path(model).stem}`", f"{len(report.kept_in_fp32)} of {len(half.layers)}", *figures]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--budget", default="30s")
    parser.add_argument("--photo", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows = [row(model, arguments.budget, Path(folder, "fp16.atc"), arguments.photo) for model in arguments.models]
    headers = ["Model", "Layers in fp32", "Error", "Device memory / fp32's"]
    print(table(headers, rows, range(1, 4), "pipe"))
