"""Tunes TFLite files from an empty cache, then times each beside LiteRT, on one thread.

    python benchmarks/litert.py FOLDER [--budget 20s] [--against litert,mnn] [NAME ...]

FOLDER holds NAME.tflite, and keeps the caches and the results. `pip download mediapipe==0.10.21` has a dozen such
files. NAME.int8 is made from NAME by LiteRT's own quantiser, calibrated on noise. Prints a Markdown table.
"""

import argparse
import json
from dataclasses import asdict
from pathlib import Path
from statistics import geometric_mean

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert._pywrap_tensorflow_lite_calibration_wrapper import CalibrationWrapper

import autotune
from autotune.backends.machine import find_machine
from autotune.comparison.rounds import choose_peers, compare
from autotune.models import read_model
from autotune.reports.tables import table


def in_fp32(path: Path) -> bytes:
    """The quantiser takes no weights of fp16."""
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    graph, kinds = model.subgraphs[0], [max(x.builtinCode, x.deprecatedBuiltinCode) for x in model.operatorCodes]
    for operator in [x for x in graph.operators if kinds[x.opcodeIndex] == schema.BuiltinOperator.DEQUANTIZE]:
        narrow, wide = graph.tensors[operator.inputs[0]], graph.tensors[operator.outputs[0]]
        buffer, wide.buffer = model.buffers[narrow.buffer], narrow.buffer
        buffer.data, narrow.buffer = buffer.data.view(np.float16).astype(np.float32).view(np.uint8), 0
        graph.operators.remove(operator)
        model.operatorCodes[operator.opcodeIndex] = schema.OperatorCodeT()  # it refuses even an unused one
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def quantise(source: Path, target: Path) -> None:
    graph, calibrator = read_model(source), CalibrationWrapper(content := in_fp32(source), [], [])
    calibrator.Prepare()
    for seed in range(1, 5):
        calibrator.FeedTensor(list(graph.random_inputs(seed).values()))
    int8, int32 = np.dtype(np.int8).num, np.dtype(np.int32).num
    target.write_bytes(calibrator.QuantizeModel(int8, int8, False, int8, int32, False, False))
    del content  # which the calibrator only borrows


def measure(path: Path, peers: list[str], budget: str | None, rounds: int) -> list[dict]:
    options = {"cache": str(path.with_suffix(".atc")), "device": "cpu"}
    shapes = read_model(path).input_shapes
    if budget and not Path(options["cache"]).exists():
        autotune.tune(path, budget=budget, threads=1, input_shapes=shapes, **options)
    return list(map(asdict, compare(str(path), shapes, find_machine("cpu", 1), options, peers, rounds)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--budget", default="20s", help="empty for no tune")
    parser.add_argument("--against", default="litert")
    parser.add_argument("--rounds", type=int, default=7)
    given = parser.parse_intermixed_args()
    peers, rows, gains = choose_peers(given.against), [], []
    for name in given.names or sorted(path.stem for path in given.folder.glob("*.tflite")):
        path, stored = given.folder / f"{name}.tflite", given.folder / f"{name}.json"
        if name.endswith(".int8") and not path.exists():
            quantise(given.folder / f"{name.removesuffix('.int8')}.tflite", path)
        if not stored.exists():
            stored.write_text(json.dumps(measure(path, peers, given.budget, given.rounds)))
        results = json.loads(stored.read_text())
        times = [f"{1e3 * r['ms']:.0f}" if r["status"] == "ok" else r["status"].partition(":")[0] for r in results]
        ratios = [r["ratio"] for r in results[1:] if r["status"] == "ok" == results[0]["status"]]
        gains += sorted(ratios)[:1]
        rows.append([f"`{name}`", *times, f"{min(ratios):.2f}" if ratios else ""])
    headers = ["File", "autotune, µs", *peers, "Speed-up"]
    print(table(headers, rows, range(1, len(headers)), "pipe"))
    print(f"\nGeometric mean of {len(gains)} files: {geometric_mean(gains):.2f}; the least is {min(gains):.2f}")


if __name__ == "__main__":
    main()
