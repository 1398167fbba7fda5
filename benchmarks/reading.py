"""How long `autotune inspect` takes on densenet201, and how the cost of reading a file grows with its graph.

python benchmarks/reading.py [--blocks 200]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx

from autotune.models import read_model, save_onnx
from autotune.planning.model import Model
from autotune.reports.tables import table

BLOCKS = {
    "convolutions": "c# = Conv<pads=[1,1,1,1]>(@, w)  n# = BatchNormalization(c#, v, v, v, v)  r# = Relu(n#)"
    "  t# = Add(r#, @)",
    "activations": "a# = Add(@, one)  t# = Tanh(a#)",
    "shape arithmetic": "s# = Shape(@)  p# = Transpose<perm=[0,2,3,1]>(@)  r# = Reshape(p#, s#)  t# = Softmax(r#)",
    "fallbacks": "c# = Conv<pads=[1,1,1,1]>(@, w)  t# = Atan(c#)",
}
"""`@` is a block's input, and `#` its number."""


def chain(block: str, count: int, path: Path) -> int:
    body = " ".join(block.replace("@", f"t{n}").replace("#", str(n + 1)) for n in range(count))
    header = '<ir_version: 8, opset_import: ["": 17]>'
    model = onnx.parser.parse_model(f"{header} g (float[1,8,8,8] t0) => (float[] t{count}) {{ {body} }}")
    for name, shape in {"w": (8, 8, 3, 3), "v": (8,), "one": ()}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(shape, np.float32), name))
    onnx.save(model, path)
    return len(model.graph.node)


def least_seconds(function: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        started = time.perf_counter()
        function()
        times.append(time.perf_counter() - started)
    return min(times)


def inspect_seconds(model: str) -> float:
    command = [sys.executable, "-m", "autotune", "inspect", "--model", model]
    return least_seconds(lambda: subprocess.run(command, check=True, capture_output=True))


def main(blocks: int, path: Path) -> None:
    save_onnx("densenet201", path)
    zoo, file = map(inspect_seconds, ("densenet201", str(path)))
    print(f"inspect densenet201: {zoo:.2f} s from the zoo, {file:.2f} s from an ONNX file\n")
    rows = []
    for kind, block in BLOCKS.items():
        seconds = []
        for count in (blocks, 10 * blocks):
            nodes = chain(block, count, path)
            seconds.append(least_seconds(lambda: Model(read_model(path)).network()))
        rows.append([kind, nodes // 10, *(f"{s:.2f}" for s in seconds), f"{seconds[1] / seconds[0]:.1f}"])
    print(table(["Graph", "Nodes", "Seconds", "With ten times as many", "Ratio"], rows, range(1, 5)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--blocks", type=int, default=200)
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_args().blocks, Path(folder, "model.onnx"))
