"""Tunes models from an empty cache, then times each beside ONNX Runtime, OpenVINO and ncnn.

    python benchmarks/peers.py --threads 2 --budget 60s --cache FILE [--json FILE] [--chart FILE] [MODEL ...]

Prints a Markdown table. The geometric mean covers the models of MEAN_OF that were run.
"""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path
from statistics import geometric_mean

import autotune
from autotune.backends.machine import find_machine
from autotune.comparison.rounds import ModelResult, choose_peers, compare
from autotune.models import ZOO
from autotune.reports.comparison import speed_ups
from autotune.reports.tables import table

PEERS = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "ncnn": "ncnn"}
MEAN_OF = ("espnetv2", "shufflenet_v2", "squeezenet", "mobilenet_v2", "resnet18", "resnet50", "densenet121")
MEAN_OF += ("inception_v3", "crnn")


def markdown(results: list[ModelResult]) -> str:
    gains, rows = speed_ups(results), []
    for model in dict.fromkeys(result.model for result in results):
        ours, runtime, *others = (result for result in results if result.model == model)
        times = [f"{r.ms:.2f}" if r.status == "ok" else r.status.partition(":")[0] for r in (ours, runtime, *others)]
        memory = f"{ours.memory_mib / runtime.memory_mib:.2f}" if ours.memory_mib and runtime.memory_mib else ""
        figures = [f"**{gains[model]:.2f}**", f"{ours.roofline:.0%}", f"{ours.error:.0e}", memory]
        rows.append([f"`{Path(model).stem}`", *times, *figures])
    headers = ["Model", "autotune", *PEERS.values(), "Speed-up", "Of FMA peak", "Error", "Memory / ORT's"]
    listed = [gain for model, gain in gains.items() if model in MEAN_OF] or list(gains.values())
    mean = f"Geometric mean of {len(listed)} models: {geometric_mean(listed):.2f}"
    return f"{table(headers, rows, range(1, len(headers)), 'pipe')}\n\n{mean}"


def chart(results: list[ModelResult], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    gains = speed_ups(results)
    models = sorted(gains, key=gains.__getitem__)
    figure = Figure(figsize=(8, 1.3 + 0.28 * len(models)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(models, [gains[model] for model in models], color="#2a6fb0", height=0.7)
    labels = []
    for model in models:
        peer = next(r.engine for r in results if r.model == model and r.ratio == gains[model] and r.engine in PEERS)
        labels.append(f"{gains[model]:.2f}× {PEERS[peer]}")
    axes.bar_label(bars, labels, padding=4, fontsize=9)
    axes.axvline(1, color="#222222", linewidth=1)
    axes.set(xlim=(0, 1.3 * max(gains.values())), xlabel="Speed over the fastest of ONNX Runtime, OpenVINO and ncnn")
    axes.set_title(title, loc="left", fontsize=11)
    axes.margins(y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=ZOO)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--budget", default="60s")
    parser.add_argument("--placement", default="cpu", choices=["cpu", "opencl"])
    parser.add_argument("--cache", required=True)
    parser.add_argument("--json", type=Path, help="results are added to this file, and models in it are not run again")
    parser.add_argument("--chart", type=Path)
    arguments = parser.parse_args()

    peers, machine = choose_peers(",".join(PEERS)), find_machine(arguments.placement, arguments.threads)
    options = {
        "cache": arguments.cache,
        "device": arguments.placement,
        "placement": arguments.placement,
        "shipped": False,
    }
    stored = json.loads(arguments.json.read_text()) if arguments.json and arguments.json.exists() else []
    results = [ModelResult(**fields) for fields in stored]
    for model in arguments.models:
        if model not in {result.model for result in results}:
            report = autotune.tune(model, budget=arguments.budget, threads=arguments.threads, **options)
            results += compare(model, None, machine, options, peers, rounds=11)
            print(model, f"{report.seconds:.0f} s", report.latency_ms, speed_ups(results).get(model), file=sys.stderr)
            if arguments.json:
                arguments.json.write_text(json.dumps([asdict(result) for result in results]))
    print(markdown(results))
    if arguments.chart:
        chart(
            results,
            f"Batch 1, fp32, on {machine.cpu.name} ({machine.cpu.summary.partition(', L1')[0]})",
            arguments.chart,
        )


if __name__ == "__main__":
    main()
