"""A model with branches, loops or sizes from its data, beside onnxruntime on one thread, in alternating turns.

    python benchmarks/whole.py MODEL.onnx INPUTS.npz... [--cache FILE] [--example out/build/example]

With `--example`, the program of an exported library is checked on the same inputs.
"""

import argparse
import os
import subprocess
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np

import autotune
from autotune.reports.tables import milliseconds, table
from autotune.tuning.race import paired_ratio

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
TURN_SECONDS = 0.1


def error(found: list[np.ndarray], expected: list[np.ndarray]) -> str:
    pairs = list(zip(found, expected, strict=True))
    if any(a.shape != b.shape for a, b in pairs):
        return "other shapes"
    return f"{max(np.linalg.norm(a - b) / max(np.linalg.norm(b), 1e-30) for a, b in pairs):.0e}"


def in_library(example: Path, inputs: list[np.ndarray], count: int) -> list[np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{number}.npy") for number in range(len(inputs) + count)]
        for file, values in zip(files, inputs, strict=False):
            np.save(file, values)
        subprocess.run([example, "--repeat", "1", *files], check=True, stdout=subprocess.DEVNULL)
        return [np.load(file) for file in files[len(inputs) :]]


def main() -> None:
    import onnxruntime

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("inputs", nargs="+", type=Path)
    parser.add_argument("--cache")
    parser.add_argument("--example", type=Path)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    peer, rows = onnxruntime.InferenceSession(arguments.model, options), []
    session = autotune.load(arguments.model, arguments.cache, device="cpu", threads=1)
    if session.notes:
        raise SystemExit(session.notes[0])
    for path in arguments.inputs:
        inputs = {name: np.load(path)[name] for name in session.inputs}
        found, started = list(session.run(inputs).values()), time.perf_counter()
        expected = peer.run(None, inputs)
        runs = max(int(TURN_SECONDS / (time.perf_counter() - started)), 1)
        calls = partial(session.run, inputs), partial(peer.run, None, inputs)
        turns = [
            [np.median(timeit.repeat(call, number=1, repeat=runs)) for call in calls] for _ in range(arguments.rounds)
        ]
        ours, theirs = 1e3 * np.array(turns).T
        ratio = paired_ratio(theirs, ours)
        in_c = (
            error(in_library(arguments.example, [*inputs.values()], len(found)), expected) if arguments.example else ""
        )
        times = (milliseconds(float(np.median(side))) for side in (ours, theirs))
        rows.append(
            [
                path.stem,
                *times,
                f"{ratio.median:.2f} ({ratio.low:.2f} to {ratio.high:.2f})",
                error(found, expected),
                in_c,
            ]
        )
    print(
        table(
            ["Inputs", "ms", "onnxruntime", "Speed-up", "Error", "Error in C"], rows, right=range(1, 6), style="github"
        )
    )


if __name__ == "__main__":
    main()
