"""A model that is tuned at three widths and served at 200 others, beside tunes of some of those very widths.

python benchmarks/varying.py [--budget 20s] [--compared 5]
"""

import argparse
import random
import tempfile
import time
from pathlib import Path
from statistics import fmean, median

import numpy as np

import autotune
from autotune.runtime import builder
from autotune.tuning.budget import parse_budget

LOW, HIGH = 100, 400


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) / 256


def milliseconds(session: autotune.Session, inputs: dict[str, np.ndarray]) -> float:
    started = time.perf_counter()
    session.run(inputs)
    return 1e3 * (time.perf_counter() - started)


def line(width: int) -> dict[str, np.ndarray]:
    return {"input": np.random.default_rng(width).standard_normal((1, 3, 32, width), np.float32)}


def main(folder: Path, seconds: float, compared: int) -> None:
    cache, sizes = folder / "range.atc", {"input": f"1x3x32x{LOW}..{HIGH}"}
    autotune.tune("crnn", "cpu", 3 * seconds, cache, input_shapes=sizes, shipped=False)
    session = autotune.load("crnn", cache, "cpu", input_shapes=sizes, shipped=False)
    builds, compile_unit = [], builder.compile_unit
    builder.compile_unit = lambda kernels, cpu: builds.append(kernels) or compile_unit(kernels, cpu)
    widths = random.Random(0).sample([width for width in range(LOW + 1, HIGH) if width != 200], 200)
    first, memory = [], []
    for width in widths:
        first.append(milliseconds(session, line(width)))
        memory.append(resident_mib())
    again = [milliseconds(session, line(width)) for width in widths]
    print(f"200 new widths: {len(builds)} builds; {memory[19]:.0f} MiB after 20 and {memory[-1]:.0f} MiB after all")
    print(f"A width's first run takes {median(first):.0f} ms; a later one, after other widths, {median(again):.1f} ms")
    ratios = []
    for width in widths[:compared]:
        own, inputs = {"cache": folder / f"{width}.atc", "input_shapes": {"input": (1, 3, 32, width)}}, line(width)
        autotune.tune("crnn", "cpu", seconds, shipped=False, **own)
        pair = (session, autotune.load("crnn", device="cpu", shipped=False, **own))
        rounds = [[min(milliseconds(one, inputs) for _ in range(3)) for one in pair] for _ in range(21)]
        ratios.append(median(served / tuned for served, tuned in rounds))
    print(f"Time over that of a tune of the very width: mean {fmean(ratios):.2f}, worst {max(ratios):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", default="20s", help="for each width")
    parser.add_argument("--compared", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), parse_budget(arguments.budget), arguments.compared)
