"""The process of one engine. It answers each line on standard input with a line of JSON."""

import json
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from autotune.comparison.engines import CARRY_STATES, ENGINES, NARROW_MODES, Setup
from autotune.errors import first_line

WARM_UP_SECONDS = 0.03
FEWEST_RUNS = 3


def _peak_memory_mib() -> float | None:
    status = Path("/proc/self/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return next((int(line.split()[1]) / 1024 for line in lines if line.startswith("VmHWM")), None)


def await_silence() -> None:
    """Engines' threads spin on after a run, and would slow the next engine's turn."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.01)
        if time.process_time() - used < 0.001:
            return


def median_ms(run: Callable[[], Any], seconds: float) -> float:
    """The median milliseconds of a run, after a warm-up."""
    times: list[float] = []
    started = time.perf_counter()
    while time.perf_counter() - started < WARM_UP_SECONDS:
        run()
    while len(times) < FEWEST_RUNS or seconds > 0:
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
        seconds -= times[-1]
    return 1e3 * float(np.median(times))


def main(engine: str, folder: str) -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever an engine prints must not be taken for a reply
    setup = Setup.read(Path(folder))
    try:
        run = (ENGINES | NARROW_MODES)[engine](setup)
        for number, sample in enumerate(setup.samples(Path(folder), "judging")):
            inputs = {name: x for name, x in sample.items() if name not in setup.states or engine not in CARRY_STATES}
            np.savez(Path(folder, f"{engine} {number}.npz"), *run(inputs))
    except Exception as error:  # each engine has exceptions of its own
        print(json.dumps({"failure": first_line(error)}), file=replies)
        return
    await_silence()
    print("{}", file=replies)
    for line in sys.stdin:
        milliseconds = median_ms(partial(run, inputs), float(line))
        await_silence()
        print(json.dumps({"ms": milliseconds, "memory_mib": _peak_memory_mib()}), file=replies)


if __name__ == "__main__":
    main(*sys.argv[1:])
