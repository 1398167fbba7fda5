"""The time and memory that the search itself takes, over 150 trials in spaces of three sizes."""

import math
import resource
import sys
from time import perf_counter

import numpy as np
from tabulate import tabulate

from autotune.tuning.candidates import Candidates
from autotune.tuning.search import search
from autotune.tuning.study import Study

TRIALS = 150
SHAPES = [(5, 5, 4, 2), (10, 5, 5, 5, 4, 2), (10, 10, 5, 5, 5, 5, 2, 2)]


def cost(config: dict[str, int]) -> float:
    return 1 + sum(math.log(value / 20) ** 2 for value in config.values()) + math.sin(math.prod(config.values())) / 5


def grid(shape: tuple[int, ...]) -> Candidates:
    values = tuple(tuple(range(8, 8 * size + 1, 8)) for size in shape)
    return Candidates(tuple(f"p{j}" for j in range(len(shape))), values, np.indices(shape).reshape(len(shape), -1).T)


def main() -> None:
    rows = []
    Study(grid(SHAPES[0]))  # optuna imports some of its modules on first use
    for shape in SHAPES:
        candidates = grid(shape)
        start = perf_counter()
        study = Study(candidates)
        setup, steps = perf_counter() - start, []
        for _ in range(TRIALS):
            start = perf_counter()
            index = study.ask()
            study.tell(index, cost(candidates.config(index)))
            steps.append(perf_counter() - start)
        start = perf_counter()
        study.expected_gain()
        gain = perf_counter() - start
        seconds = [setup, np.median(steps), max(steps), gain]
        rows.append([len(candidates), *np.multiply(seconds, 1e3)])
    headers = ["Points", "New study, ms", "Ask and tell: median, ms", "Slowest, ms", "Expected gain, ms"]
    print(tabulate(rows, headers, "github", ".1f", intfmt=","))

    configs = [candidates.config(index) for index in range(len(candidates))]
    start = perf_counter()
    search(configs, cost, trials=100)
    print(f"\nsearch() over {len(configs):,} dicts, 100 trials: {perf_counter() - start:.2f} s")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"Peak memory of the process, the dicts included: {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
