"""A tune through a real sshd on loopback beside a local one: the trials per second, and the speed of the two plans.

python benchmarks/remote.py espnetv2 [--budget 30s] [--placement cpu|opencl|auto] [--input-shape 1x3x64x64]

Each tune starts with no cache, no shipped tunings, no compiled code and an empty PoCL cache.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import autotune
from autotune.tuning.race import paired_ratio

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from boards import Relay, Sshd

ROUNDS, TURN_SECONDS = 41, 0.02


def tune(device: str, folder: Path, arguments: argparse.Namespace, environment: dict[str, str]) -> dict[str, Any]:
    command = [sys.executable, "-m", "autotune", "tune", "--model", arguments.model, "--device", device, "--json"]
    command += ["--budget", arguments.budget, "--placement", arguments.placement, "--no-shipped"]
    command += ["--cache", str(folder / "cache.atc"), *["--input-shape", arguments.shape] * bool(arguments.shape)]
    variables = os.environ | environment | {"XDG_CACHE_HOME": str(folder)}
    return dict(json.loads(subprocess.check_output(command, env=variables, stderr=subprocess.DEVNULL)))


def turn(session: autotune.Session, inputs: dict[str, Any]) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < TURN_SECONDS:
        started = time.perf_counter()
        session.run(inputs)
        times.append(time.perf_counter() - started)
    return float(np.median(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--budget", default="30s")
    parser.add_argument("--placement", default="cpu")
    parser.add_argument("--input-shape", dest="shape")
    arguments = parser.parse_args()
    device = "cpu" if arguments.placement == "cpu" else "opencl"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        board = Sshd(folder / "board")
        link = Relay(board.port)  # only to count the bytes
        try:
            reports = {"local": tune(device, folder / "local", arguments, {})}
            reports["ssh"] = tune(board.at(link.port), folder / "ssh", arguments, board.client)
        finally:
            link.close()
            board.close()
        shapes = {None: arguments.shape} if arguments.shape else None
        sessions = [
            autotune.load(arguments.model, folder / side / "cache.atc", device, None, shapes, arguments.placement)
            for side in reports
        ]
    inputs = sessions[0].random_inputs()
    times = np.array([[turn(session, inputs) for session in sessions] for _ in range(ROUNDS)])
    rates = [report["trials"] / report["seconds"] for report in reports.values()]
    for (side, report), rate, seconds in zip(reports.items(), rates, np.median(times, axis=0), strict=True):
        phases = ", ".join(f"{phase} {spent:.1f}" for phase, spent in report["phases"].items())
        print(
            f"{side}: {report['trials']} trials, {rate:.1f} a second; the plan takes {1e3 * seconds:.3f} ms ({phases})"
        )
    ratio = paired_ratio(times[:, 1], times[:, 0])
    print(f"ssh ÷ local: trials per second {rates[1] / rates[0]:.2f}, with {link.bytes / 1e6:.0f} MB on the link")
    print(f"ssh ÷ local: the plan's time {ratio.median:.3f} ({ratio.low:.3f} to {ratio.high:.3f})")


if __name__ == "__main__":
    main()
