"""Tunes number formats within a tolerance, and times each model beside the peers' modes that keep the same tolerance.

    python benchmarks/trained.py FOLDER
    python benchmarks/precision.py FOLDER --tolerance 0.01 --budget 60s [MODEL ...]

FOLDER holds MODEL.onnx, and its samples in MODEL/. The first half of them tune and calibrate, and the second judge.
"""

import argparse
import json
from dataclasses import asdict
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import autotune
from autotune.backends.machine import find_machine
from autotune.comparison.rounds import Allowance, ModelResult, compare
from autotune.reports.tables import table

MODELS = ("trained_resnet18", "trained_resnet50", "vit", "minilm")


def measure(model: str, folder: Path, tolerance: float, threads: int, budget: str) -> dict:
    samples = [dict(np.load(file)) for file in sorted((folder / model).iterdir())]
    seen, unseen = samples[: len(samples) // 2], samples[len(samples) // 2 :]
    path, shapes = str(folder / f"{model}.onnx"), {name: values.shape for name, values in seen[0].items()}
    options = {"cache": str(folder / f"{tolerance}.atc"), "device": "cpu", "shipped": False, "precision": "auto"}
    report = autotune.tune(path, budget=budget, threads=threads, tolerance=tolerance, inputs=seen, **options)
    machine, allowance = find_machine("cpu", threads), Allowance(tolerance, seen, unseen)
    results = compare(path, shapes, machine, options, ["onnxruntime", "openvino"], 9, allowance)
    return {"report": asdict(report), "results": [*map(asdict, results)]}


def markdown(measured: dict[str, dict]) -> str:
    rows, gains = [], []
    for model, figures in measured.items():
        (ours, *peers), report = (ModelResult(**fields) for fields in figures["results"]), figures["report"]
        rival = min((peer for peer in peers if peer.status == "ok"), key=lambda peer: peer.ratio)
        gains.append(rival.ratio)
        shares = ", ".join(f"{row['format']} {row['share']:.0%}" for row in report["formats"])
        over_fp32 = report["latency_ms"]["untuned"] / report["latency_ms"]["tuned"]
        own = [f"{ours.ms:.1f}", f"{ours.error:.4f}", shares, f"{over_fp32:.2f}"]
        rows.append(
            [f"`{model}`", *own, f"{rival.engine}: {rival.ms:.1f} ({rival.error:.0e})", f"**{rival.ratio:.2f}**"]
        )
    headers = ["Model", "ms", "Error, unseen", "Time by format", "Over untuned fp32", "Fastest peer", "Speed-up"]
    return f"{table(headers, rows, (1, 2, 4, 6), 'pipe')}\n\nGeometric mean: {geometric_mean(gains):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="also for the cache, and the results so far")
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--tolerance", type=float, default=0.01)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--budget", default="60s")
    given = parser.parse_intermixed_args()
    stored = {model: given.folder / f"{model}.{given.tolerance}.json" for model in given.models}
    for model, path in stored.items():
        if not path.exists():
            path.write_text(json.dumps(measure(model, given.folder, given.tolerance, given.threads, given.budget)))
    print(markdown({model: json.loads(path.read_text()) for model, path in stored.items()}))


if __name__ == "__main__":
    main()
