"""The one command for whoever has a GPU. In a checkout, after `pip install ".[torch]" pytest`:

    python benchmarks/gpu.py

It runs the contract tests of OpenCL and of torch's device, tunes three networks on each within ten minutes, times them
beside eager torch on that GPU, and writes `gpu-results/results.md` and `gpu-results/gpu.atc`.
"""

import argparse
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch
from tabulate import tabulate

import autotune
from autotune.backends.machine import Machine, find_machine
from autotune.backends.torch.settings import exact_on
from autotune.comparison.eager import eager_runner
from autotune.errors import AutotuneError
from autotune.models import read_model

ROOT = Path(__file__).parents[1]
MODELS = ("espnetv2", "resnet18", "crnn")
SHARES = {"opencl": 2, "torch": 1}  # of the budget: OpenCL has tiles to search
ROUNDS = 15
LARGEST_ERROR = 1e-4


def find_machines(device: str | None, opencl: str) -> dict[str, Machine]:
    """By the name that `--device` takes. OpenCL on the CPU is taken only beside torch's CPU device, as a rehearsal."""
    if not device and not torch.accelerator.is_available():
        raise AutotuneError(f"torch {torch.__version__} reaches no GPU; to rehearse, give --device torch:separate")
    device = device or torch.accelerator.current_accelerator().type
    machines = {device: find_machine(device)}
    if "torch" not in machines[device].devices:
        raise AutotuneError(f"--device names torch's device, such as cuda; give {device} as --opencl")
    try:
        found = find_machine(opencl)
        if found.beside and (not found.beside.is_cpu or machines[device].beside.kind == "CPU"):
            return {opencl: found} | machines
    except AutotuneError as error:
        print(error, file=sys.stderr)
    print("OpenCL is left out, since it reaches no GPU", file=sys.stderr)
    return machines


def contract_tests(name: str, machine: Machine) -> str:
    if "opencl" in machine.devices:
        tests = ["tests/kernels/test_contract.py", "-k", "opencl"]
    else:
        own = name if machine.beside.kind == "CPU" else machine.beside.type
        tests = ["tests/pytorch/test_backend.py", "-k", f"({own}- or {own}]) and not lacks"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-m", "", *tests], cwd=ROOT, capture_output=True, text=True
    )
    print(done.stdout, done.stderr, file=sys.stderr)
    return f"{'passed' if done.returncode == 0 else 'FAILED'} ({(done.stdout.splitlines() or ['no output'])[-1]})"


def tune_all(models: list[str], machines: dict[str, Machine], seconds: float, cache: Path) -> list[str]:
    """Each tune gets its share of the time that is left. Returns what went wrong."""
    jobs = [(model, name, SHARES[machine.beside.backend]) for name, machine in machines.items() for model in models]
    deadline, failures = time.monotonic() + seconds, []
    for index, (model, name, share) in enumerate(jobs):
        budget = max((deadline - time.monotonic()) * share / sum(job[2] for job in jobs[index:]), 1)
        print(f"Tuning {model} on {name} for {budget:.0f} s", file=sys.stderr)
        try:
            autotune.tune(model, device=name, budget=budget, cache=cache, shipped=False)
        except AutotuneError as error:
            failures.append(f"Tuning {model} on {name} FAILED: {error}")
    return failures


def timed(model: str, machines: dict[str, Machine], cache: Path) -> list[list]:
    """Host arrays in and out on every side, so each call includes its copies and its wait."""
    graph, last = read_model(model), [*machines.values()][-1]
    inputs, eager = graph.random_inputs(), eager_runner(graph, last.cpu.threads, last.beside.address)
    engines, expected = {f"eager torch on {last.beside.address}": eager}, list(graph.reference(inputs).values())
    ways = {"cpu": ("cpu", "cpu")}
    for name, machine in machines.items():
        ways |= {f"{name} alone": (name, machine.beside.backend), f"cpu and {name}": (name, "auto")}
    for label, (name, placement) in ways.items():
        session = autotune.load(model, cache, name, placement=placement)
        engines[label] = partial(lambda own, x: list(own.run(x).values()), session)
    times, errors = {label: [] for label in engines}, {}
    with exact_on(last.beside.type):
        for _ in range(ROUNDS):
            for label, engine in engines.items():
                time.sleep(0.02)  # for the last engine's threads to stop spinning
                engine(inputs)
                started = time.perf_counter()
                outputs = engine(inputs)
                times[label].append(1e3 * (time.perf_counter() - started))
                errors[label] = max(
                    np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(outputs, expected, strict=True)
                )
    base = next(iter(times.values()))
    return [[model, label, median(own), median(np.divide(base, own)), errors[label]] for label, own in times.items()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--device", help="torch's device; by default the accelerator that it finds")
    parser.add_argument("--opencl", default="opencl", help="the OpenCL device; cpu leaves OpenCL out")
    parser.add_argument("--budget", type=float, default=570, help="seconds for all the tuning")
    parser.add_argument("--output", type=Path, default=Path("gpu-results"))
    given = parser.parse_args()
    machines, cache = find_machines(given.device, given.opencl), given.output / "gpu.atc"
    given.output.mkdir(parents=True, exist_ok=True)
    lines = [
        f"{name}: {m.beside.name}, {m.beside.summary}. Contract tests {contract_tests(name, m)}"
        for name, m in machines.items()
    ]
    lines += tune_all(given.models, machines, given.budget, cache)
    rows = []
    for model in given.models:
        try:
            rows += timed(model, machines, cache)
        except AutotuneError as error:
            lines.append(f"Timing {model} FAILED: {error}")
    cpu = find_machine("cpu").cpu
    table = tabulate(
        rows, ["Model", "Runs on", "ms", "Over eager", "Error"], "github", floatfmt=("", "", ".3f", ".2f", ".1e")
    )
    text = "\n".join(f"- {line}" for line in (f"cpu: {cpu.name}, {cpu.summary}", *lines)) + f"\n\n{table}\n"
    (given.output / "results.md").write_text(text)
    print(f"{text}\nWrote {given.output / 'results.md'} and {cache}")
    return int("FAILED" in text or not all(row[-1] < LARGEST_ERROR for row in rows))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except AutotuneError as error:
        print(f"gpu.py: {error}", file=sys.stderr)
        sys.exit(2)
