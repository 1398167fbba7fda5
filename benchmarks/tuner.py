"""How good and how quick the tuner is.

python benchmarks/tuner.py budgets [--long 10m]    a short tune beside a long one, then retunes on tiny budgets
python benchmarks/tuner.py unseen --cache FILE     picks for shapes that the cache lacks, beside tuning each
python benchmarks/tuner.py limits                  the command's wall time and memory, with nothing compiled yet
python benchmarks/tuner.py tight MODEL... [--budget 10s]    the same for large models, run until the tune has finished
python benchmarks/tuner.py gains MODEL... [--budget 30s] [--random-start]
    each model's trials and wall time with nothing compiled yet, then its speed in a new process: over the untuned
    model's, and over that of a tune which starts from random configurations in place of the defaults
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from joblib.externals import loky
from operators import in_turns, ratio

import autotune
from autotune.backends.device import Device
from autotune.backends.machine import find_machine
from autotune.cache import Store
from autotune.families import Pick, default_pick, families_for
from autotune.graph.layers import lone_layer
from autotune.models import read_model
from autotune.ops import Problem, make_problem
from autotune.runtime.builder import Builder
from autotune.runtime.sources import Sources
from autotune.selection.lookup import Knowledge
from autotune.tuning.api import Request, tune_request
from autotune.tuning.budget import Clock
from autotune.tuning.measure.harness import isolated
from autotune.tuning.measure.segments import harness_for
from autotune.tuning.measure.target import LocalTarget
from autotune.tuning.report import Progress, Report
from autotune.tuning.settings import checked_settings

MODEL = "espnetv2"
LOADS = 3


def _memory_mib(process: int) -> float:
    """The resident memory of a process and all its descendants."""
    try:
        children = [
            c for task in Path(f"/proc/{process}/task").iterdir() for c in (task / "children").read_text().split()
        ]
        own = int(Path(f"/proc/{process}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20
    except OSError:
        return 0
    return own + sum(_memory_mib(int(child)) for child in children)


def command(folder: Path, cache: Path, *arguments: str, model: str = MODEL) -> str:
    """Tune with `folder` as the home of every compiler's cache, and describe how it went."""
    line = [sys.executable, "-m", "autotune", "tune", "--model", model, "--cache", cache, "--no-shipped", "--json"]
    environment, started, memory = os.environ | {"XDG_CACHE_HOME": str(folder)}, time.monotonic(), 0.0
    with subprocess.Popen(
        [*line, *arguments], env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        while process.poll() is None:
            memory = max(memory, _memory_mib(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=0.2)
        seconds, report = time.monotonic() - started, json.loads(process.communicate()[0])
    times = ", ".join(f"{name} {ms:.3f}" for name, ms in report["latency_ms"].items() if ms)
    phases = ", ".join(f"{name} {seconds / report['seconds']:.0%}" for name, seconds in report["phases"].items())
    trials = f"{report['trials']} trials, {report['trials'] / report['problems']:.1f} for each problem"
    busy = "; THE MACHINE WAS BUSY" * report["busy"] + f"; unfinished: {report['unfinished']}" * bool(
        report["unfinished"]
    )
    return f"{' '.join(arguments)}: {seconds:.1f} s, {trials}, {memory:.0f} MiB; ms: {times}; {phases}{busy}"


def model_times(*caches: Path, model: str = MODEL, seconds: float = 6) -> np.ndarray:
    """Where a session's memory lies is worth a per cent or two, so each cache is loaded several times."""
    inputs, samples = read_model(model).random_inputs(), []
    for _ in range(LOADS):
        runs = [partial(autotune.load(model, cache, "cpu", shipped=False).run, inputs) for cache in caches]
        rounds = seconds / LOADS / 4 / in_turns(*runs, rounds=1).sum()
        samples.append(in_turns(*runs, rounds=max(int(rounds), 3)))
    return np.concatenate(samples)


def in_new_process(home: Path, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """With `home` as the home of every compiler's cache."""
    with loky.ProcessPoolExecutor(1, env={"XDG_CACHE_HOME": str(home)}) as process:
        return process.submit(function, *arguments, **options).result()


def tune_from_random(model: str, cache: Path, budget: str, seed: int) -> Report:
    """Nothing falls back to the defaults, not even the last race. The search still has the families' estimates."""

    def random_pick(problem: Problem, device: Device) -> Pick:
        generator = random.Random(f"{seed} {problem}")
        spaces = [(family, family.points(problem, device)) for family in families_for(problem, device.backend)]
        if problem.falls_back:
            return default_pick(problem, device)
        ((family, points),) = generator.choices(spaces, [len(points) for _, points in spaces])
        return Pick.of(family, points.config(generator.randrange(len(points))))

    settings = checked_settings(budget, shipped=False)
    request = Request(model, settings, Sources.of(cache), "cpu", start=lru_cache(None)(random_pick))
    return tune_request(request, Progress(), Clock())


def gains(folder: Path, arguments: argparse.Namespace) -> None:
    budget = arguments.budget or "30s"
    for number, model in enumerate(arguments.models or [MODEL]):
        home, caches = folder / str(number), [folder / f"{number}-{name}.atc" for name in ("tuned", "none")]
        print(model, command(home, caches[0], "--device", "cpu", "--budget", budget, model=model), flush=True)
        if arguments.random_start:
            caches.append(cache := folder / f"{number}-random.atc")
            report = in_new_process(folder / cache.stem, tune_from_random, model, cache, budget, arguments.seed)
            start, end = (report.latency_ms[name] for name in ("untuned", "tuned"))
            print(f"  from a random start: {report.trials} trials, from {start:.3f} to {end:.3f} ms", flush=True)
        tuned, *others = in_new_process(home, model_times, *caches, model=model).T
        for name, times in zip(("untuned", "from a random start"), others, strict=False):
            print(f"  in a new process, {name} ÷ tuned: {ratio(times, tuned, 3)}", flush=True)


def budgets(folder: Path, arguments: argparse.Namespace) -> None:
    short, long, none = (folder / f"{name}.atc" for name in ("short", "long", "none"))
    for cache, budget in ((short, "30s"), (long, arguments.long)):
        print(command(folder / cache.stem, cache, "--device", "cpu", "--budget", budget), flush=True)
    times = model_times(long, short, none)
    print(f"time ÷ the long tune's: short {ratio(times[:, 1], times[:, 0])}, untuned {ratio(times[:, 2], times[:, 0])}")
    for budget in ("1s", "5s", "12s"):
        shutil.copy(long, again := folder / "again.atc")
        command(folder / "long", again, "--device", "cpu", "--budget", budget, "--retune")
        print(f"time after retuning for {budget} ÷ before: {ratio(*model_times(again, long).T)}", flush=True)


def random_problem(generator: random.Random) -> Problem:
    """Sizes of networks at other widths and resolutions than the zoo's."""
    size, channels, outputs = (
        generator.choice([6, 10, 12, 20, 24, 40, 48, 60]),
        *generator.choices(range(24, 400, 8), k=2),
    )
    shape, kind = (1, channels, size, size + generator.choice([0, 0, 4])), generator.random()
    if kind < 0.35:
        return make_problem("conv2d", shape, out_channels=outputs, kernel=1, post="add:c,relu")
    window = {"kernel": 3, "padding": 1, "stride": generator.choice([1, 1, 2])}
    if kind < 0.65:
        return make_problem("conv2d", shape, out_channels=outputs, post="add:c,relu", **window)
    if kind < 0.85:
        return make_problem("conv2d", shape, out_channels=channels, groups=channels, post="add:c,relu", **window)
    if kind < 0.9:
        return make_problem("max_pool2d", shape, **window)
    return make_problem("matmul", (generator.choice([1, 20, 50, 200]), 2 * channels, 4 * outputs))


def unseen(folder: Path, arguments: argparse.Namespace) -> None:
    machine, generator, ratios = find_machine("cpu"), random.Random(arguments.seed), []
    picker = autotune.Picker(arguments.cache, "cpu", shipped=False)
    while len(ratios) < arguments.count:
        problem, own = random_problem(generator), folder / f"{len(ratios)}.atc"
        choice = picker.choose(problem.op, problem.shape_text)
        if choice.origin != "near-shape":
            continue
        autotune.tune(problem, "cpu", arguments.budget or "5s", own, shipped=False)
        picks = [
            Knowledge(Store(cache).read(), False).best(problem, machine.cpu).pick
            for cache in (own, Path(arguments.cache))
        ]
        layer = isolated(lone_layer(problem))
        launches = [pick.launch(layer, machine.cpu) for pick in (*picks, default_pick(problem, machine.cpu))]
        engine = Builder(machine, own).engine(launch.kernel for launch in launches)
        samples = harness_for(LocalTarget(engine, machine), layer, "cpu").timer(launches)(range(3), 41)
        ratios.append(np.median(samples[:, 1:] / samples[:, :1], axis=0))
        print(f"{ratios[-1].round(2)} {problem}", file=sys.stderr)
    for name, column in zip(("choose", "the default"), np.transpose(ratios), strict=True):
        print(f"{name} ÷ tuned: mean {column.mean():.3f}, median {np.median(column):.3f}, worst {column.max():.2f}")


def limits(folder: Path, arguments: argparse.Namespace) -> None:
    for device, budget in (("cpu", "1s"), ("cpu", "10s"), ("opencl", "30s"), ("opencl", "60s")):
        home = folder / f"{device}-{budget}"
        print(command(home, home / "cache.atc", "--device", device, "--budget", budget), flush=True)
    print("again,", command(home, home / "cache.atc", "--device", device, "--budget", budget))


def tight(folder: Path, arguments: argparse.Namespace) -> None:
    for number, model in enumerate(arguments.models):
        home, options = folder / str(number), ("--device", "cpu", "--budget", arguments.budget or "10s")
        while True:
            print(model, outcome := command(home, home / "cache.atc", *options, model=model), flush=True)
            if "unfinished" not in outcome:
                break


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    benchmarks = {function.__name__: function for function in (budgets, unseen, limits, tight, gains)}
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--random-start", action="store_true")
    parser.add_argument("--long", default="10m")
    parser.add_argument("--cache")
    parser.add_argument("--count", type=int, default=50)
    parser.add_argument("--budget", help="for each model (30s), or each unseen shape (5s)")
    parser.add_argument("--seed", type=int, default=0)
    parsed = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        benchmarks[parsed.benchmark](Path(name), parsed)
