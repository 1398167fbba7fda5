"""Tunes number formats within a tolerance, and times each model beside the peers' modes that keep the same tolerance.

    python benchmarks/trained.py FOLDER
    python benchmarks/precision.py FOLDER --tolerance 0.01 --budget 60s [MODEL ...]

FOLDER holds MODEL.onnx, and its samples in MODEL/. The first half of them tune and calibrate, and the second judge.
"""

from dataclasses import asdict
from pathlib import Path
from statistics import geometric_mean

from folders import measured, samples_of

import autotune
from autotune.backends.machine import find_machine
from autotune.comparison.rounds import Allowance, ModelResult, compare
from autotune.reports.tables import table

MODELS = ("trained_resnet18", "trained_resnet50", "vit", "minilm")


def measure(model: str, folder: Path, tolerance: float, threads: int, budget: str) -> dict:
    samples = samples_of(model, folder)
    seen, unseen = samples[: len(samples) // 2], samples[len(samples) // 2 :]
    path, shapes = str(folder / f"{model}.onnx"), {name: values.shape for name, values in seen[0].items()}
    options = {"cache": str(folder / f"{tolerance}.atc"), "device": "cpu", "shipped": False, "precision": "auto"}
    report = autotune.tune(path, budget=budget, threads=threads, tolerance=tolerance, inputs=seen, **options)
    machine, allowance = find_machine("cpu", threads), Allowance(tolerance, seen, unseen)
    results = compare(path, shapes, machine, options, ["onnxruntime", "openvino"], 9, allowance)
    return {"report": asdict(report), "results": [*map(asdict, results)]}


def markdown(by_model: dict[str, dict]) -> str:
    rows, gains = [], []
    for model, figures in by_model.items():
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


if __name__ == "__main__":
    print(markdown(measured(__doc__, MODELS, measure, "60s", tolerance=0.01)))
