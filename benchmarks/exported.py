"""An exported C library beside the Python session: the same plan, each in its own process, in alternating turns.

python benchmarks/exported.py espnetv2 resnet18 [--budget 15s] [--device cpu] [--placement auto] [--cache FILE]
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import autotune
from autotune.reports.tables import milliseconds, table
from autotune.tuning.race import paired_ratio

TURN_SECONDS = 0.15


def compare(name: str, folder: Path, arguments: argparse.Namespace) -> list[str]:
    cache = arguments.cache or folder / "cache.atc"
    where = {"device": arguments.device, "placement": arguments.placement, "cache": cache}
    autotune.tune(name, budget=arguments.budget, **where)
    export = ["export", "--model", name, "--output", folder, "--cache", cache, "--placement", arguments.placement]
    for command in (
        [sys.executable, "-m", "autotune", *export],
        ["cmake", "-S", folder, "-B", folder / "build"],
        ["cmake", "--build", folder / "build", "-j"],
    ):
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    session = autotune.load(name, **where)
    inputs = session.random_inputs()
    np.save(folder / "x.npy", *inputs.values())

    def in_python(runs: int) -> float:
        times = []
        for _ in range(runs):
            started = time.perf_counter()
            session.run(inputs)
            times.append(time.perf_counter() - started)
        return 1e3 * float(np.median(times))

    def in_c(runs: int) -> float:
        command = [folder / "build/example", "--repeat", str(runs), folder / "x.npy"]
        return float(re.findall(r"time: (\S+)", subprocess.check_output(command, text=True))[0])

    runs = max(int(1e3 * TURN_SECONDS / in_python(5)), 9)
    python, c = np.array([(in_python(runs), in_c(runs)) for _ in range(arguments.rounds)]).T
    ratio = paired_ratio(c, python)
    shown = f"{ratio.median:.2f} ({ratio.low:.2f} to {ratio.high:.2f})"
    return [name, milliseconds(float(np.median(python))), milliseconds(float(np.median(c))), shown]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--budget", default="15s")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--placement", default="auto")
    parser.add_argument("--cache")
    parser.add_argument("--rounds", type=int, default=15)
    arguments, rows = parser.parse_args(), []
    for name in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(compare(name, Path(folder), arguments))
    print(table(["Model", "Python, ms", "C, ms", "C ÷ Python"], rows, right=(1, 2, 3), style="github"))


if __name__ == "__main__":
    main()
