"""The pieces of `gpu.py`, which runs this file once for each."""

import json
import os
import subprocess
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import sparse as cases
import torch

import autotune
from autotune import functional as F
from autotune.backends.machine import Machine, find_machine
from autotune.backends.torch.device import TorchDevice
from autotune.backends.torch.discovery import replayable, waiter
from autotune.backends.torch.settings import exact_on, using
from autotune.comparison.eager import eager_function, eager_runner
from autotune.errors import AutotuneError, first_line
from autotune.graph import Graph
from autotune.models import read_model

ROOT = Path(__file__).resolve().parents[1]
MATRICES = ("uniform-1e5", "skewed-1e6", "banded-1e6")
ROUNDS, FEWEST_ROUNDS, RACE_SECONDS = 15, 3, 10
LARGEST_ERROR = 1e-4
MODELS_TITLE = "Batch 1 in fp32 with TF32 off, host arrays in and out. The speed-up is over each race's first row."
OPERATORS_TITLE = (
    "Milliseconds. A call has host arrays in and out, and ours runs where the tune found it faster. A kernel has its "
    "operands on the GPU: torch's is a call and its wait, and ours is the time that the tune stored."
)
ON_TENSORS: dict[str, Callable[..., Any]] = {
    "dist": torch.dist,
    "spmm": torch.matmul,
    "sddmm": partial(torch.sparse.sampled_addmm, beta=0),
    "spgemm": torch.matmul,
    "spsm": lambda a, b: torch.triangular_solve(b, a, upper=False).solution,
}

Answer = dict[str, Any]


class SkippedError(Exception):
    pass


@dataclass(frozen=True)
class Request:
    piece: str
    budget: float
    device: str | None
    opencl: str
    answer: str

    @property
    def cache(self) -> Path:
        return Path(self.answer).with_name("gpu.atc")

    def side(self, backend: str) -> tuple[str, Machine]:
        """With the name that `--device` takes. OpenCL on the CPU serves only beside torch's CPU, as a rehearsal."""
        if backend == "opencl":
            try:
                machine = find_machine(self.opencl)
            except AutotuneError as error:
                raise SkippedError(str(error)) from None
            if not machine.beside or (machine.beside.is_cpu and self.gpu.kind != "CPU"):
                raise SkippedError(f"--opencl {self.opencl} is no GPU")
            return self.opencl, machine
        if not self.device and not torch.accelerator.is_available():
            raise AutotuneError(f"torch {torch.__version__} reaches no GPU; to rehearse, give --device torch:separate")
        machine = find_machine(name := self.device or torch.accelerator.current_accelerator().type)
        if "torch" not in machine.devices:
            raise AutotuneError(f"--device names torch's device, such as cuda; give {name} as --opencl")
        return name, machine

    @property
    def gpu(self) -> TorchDevice:
        return self.side("torch")[1].beside


def devices(request: Request) -> Answer:
    found = request.side("torch")[1].devices
    lines = [f"{backend}: {device.name}, {device.summary}" for backend, device in found.items()]
    try:
        device = request.side("opencl")[1].beside
        return {"lines": [*lines, f"opencl: {device.name}, {device.summary}"]}
    except SkippedError as error:
        return {"lines": [*lines, f"OpenCL is left out: {error}"]}


def tune(request: Request, backend: str, model: str) -> Answer:
    report = autotune.tune(model, request.side(backend)[0], request.budget, request.cache)
    times = ", ".join(f"{name} {ms:.3f} ms" for name, ms in report.latency_ms.items())
    return {"lines": [f"{report.trials} trials, of which {report.failed} failed: {times}", *report.notes]}


def in_turns(calls: Mapping[str, Callable[[], Any]], seconds: float) -> dict[str, np.ndarray]:
    """Milliseconds in each round. Each turn begins with untimed calls, which wake the GPU's clock."""

    def turn(call: Callable[[], Any]) -> float:
        time.sleep(cases.SPINNING)
        samples, warm = [], time.perf_counter() + 0.02
        while time.perf_counter() < warm:
            call()
        while not samples or sum(samples) < 0.02:
            started = time.perf_counter()
            call()
            samples.append(time.perf_counter() - started)
        return 1e3 * float(np.median(samples))

    rounds, end = [], time.monotonic() + seconds
    while len(rounds) < FEWEST_ROUNDS or (len(rounds) < ROUNDS and time.monotonic() < end):
        rounds.append([turn(call) for call in calls.values()])
    return dict(zip(calls, np.transpose(rounds), strict=True))


def under_a_graph(graph: Graph, gpu: TorchDevice) -> tuple[Callable[[Mapping[str, Any]], list[Any]], bool]:
    """Eager torch as its users would serve it: captured once, with pinned copies and one wait. And whether it was."""
    function, wait, pin = eager_function(graph, gpu.address), waiter(gpu), gpu.type == "cuda"
    there = {name: torch.from_numpy(x).to(gpu.address, copy=True) for name, x in graph.random_inputs().items()}
    results = function(there)

    def work() -> None:
        results[:] = function(there)

    replay = replayable(gpu, work)
    firsts, lasts = (
        [torch.empty(t.shape, dtype=t.dtype, pin_memory=pin) for t in own] for own in (there.values(), results)
    )

    def run(inputs: Mapping[str, Any]) -> list[Any]:
        for (name, x), staged in zip(there.items(), firsts, strict=True):
            staged.numpy()[...] = inputs[name]
            x.copy_(staged, non_blocking=pin)
        replay()
        for staged, y in zip(lasts, results, strict=True):
            staged.copy_(y, non_blocking=pin)
        wait()
        return [staged.numpy().copy() for staged in lasts]

    return run, replay is not work


def race(request: Request, backend: str, model: str) -> Answer:
    (name, machine), gpu, graph = request.side(backend), request.gpu, read_model(model)
    inputs, faults = graph.random_inputs(1), []
    expected = list(graph.reference(inputs).values())
    with exact_on(gpu.type), using(gpu.type, "benchmark", 0):
        captured, is_captured = under_a_graph(graph, gpu)
        engines = {"torch, CUDA graph" if is_captured else "torch, no graph": captured}
        engines["torch, eager"] = eager_runner(graph, machine.cpu.threads, gpu.address)
        faults += ["eager torch could not be captured; see log.txt"] * (gpu.type == "cuda" and not is_captured)
        for label, placement in (
            (f"ours on {name}", backend),
            (f"ours on cpu and {name}", "auto"),
            ("ours on cpu", "cpu"),
        ):
            try:
                session = autotune.load(model, request.cache, name, placement=placement)
                session.run(inputs)
                engines[label] = lambda x, own=session: list(own.run(x).values())
            except AutotuneError as error:
                faults.append(f"{label}: {error}")
        times = in_turns({label: partial(engine, inputs) for label, engine in engines.items()}, RACE_SECONDS)
        rows, base = [], next(iter(times.values()))
        for label, engine in engines.items():
            pairs = zip(engine(inputs), expected, strict=True)
            error = float(np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]))
            faults += [f"{label} is wrong by {error:.1e}"] * (not error < LARGEST_ERROR)
            ms, gain = float(np.median(times[label])), float(np.median(base / times[label]))
            rows.append({"Model": model, "Runs as": label, "ms": ms, "Speed-up": gain, "Error": error})
    return {"table": MODELS_TITLE, "rows": rows, "faults": faults}


def cases_of(op: str) -> Iterator[tuple[str, tuple[Any, ...]]]:
    if op == "dist":
        yield from ((label, operands) for label, operands, _ in cases.dist_cases())
        return
    for name, matrix in cases.matrices(None, MATRICES.__contains__):
        yield from ((f"{name} {label}", operands) for label, operands, _ in list(cases.CASES[op](matrix))[-1:])


def operator(request: Request, op: str) -> Answer:
    """Where OpenCL has no GPU, torch's device stands beside the CPU in its place."""
    warnings.simplefilter("ignore")  # torch's sparse tensors are in beta
    try:
        name, machine = request.side("opencl")
    except SkippedError:
        name, machine = request.side("torch")
    found, rows, faults = dict(cases_of(op)), [], []
    for label, operands in found.items():
        try:
            problem = F.problem(op, *operands)
            autotune.tune(problem, name, request.budget / len(found), request.cache)
            alone = autotune.Picker(request.cache, name, placement=machine.beside.backend)
            with exact_on(request.gpu.type):
                row, error = operator_row(op, operands, autotune.Picker(request.cache, name), request.gpu)
            kernel = alone.choose(problem.op, problem.shape_text).time_ms
            rows.append({"Operator": op, "Case": label, **row, "Our kernel": kernel, "Error": error})
            faults += [f"{label} differs from torch by {error:.1e}"] * (not error < 10 * LARGEST_ERROR)
        except (AutotuneError, RuntimeError) as error:
            traceback.print_exc()
            faults.append(f"{label}: {first_line(error)}")
    return {"table": OPERATORS_TITLE, "rows": rows, "faults": faults}


def operator_row(op: str, operands: tuple[Any, ...], picker: autotune.Picker, gpu: TorchDevice) -> tuple[Answer, float]:
    def moved(values: list[Any]) -> list[Any]:
        return [x.to(gpu.address) if torch.is_tensor(x) else x for x in values]

    on_host, wait = [cases.tensor(x) if hasattr(x, "shape") else x for x in operands], waiter(gpu)
    there = moved(on_host)
    calls = {
        "Our call": partial(getattr(F, op), *operands, picker=picker),
        "Torch's call": lambda: ON_TENSORS[op](*moved(on_host)).cpu(),
        "Torch's kernel": lambda: (ON_TENSORS[op](*there), wait()),
    }
    ours, theirs = calls["Our call"](), cases.values(calls["Torch's call"]())
    times, problem = in_turns(calls, 1.5), F.problem(op, *operands)
    row = {"Ours on": picker.choose(problem.op, problem.shape_text).backend}
    row["Speed-up"] = float(np.median(times["Torch's call"] / times["Our call"]))
    row |= {label: float(np.median(own)) for label, own in times.items()}
    return row, float(abs(theirs - ours).max() / abs(theirs).max())


def tests(request: Request, backend: str) -> Answer:
    name, machine = request.side(backend)
    if not find_spec("pytest"):
        raise SkippedError("pytest is not installed")
    chosen = ["tests/kernels/test_contract.py", "-k", "opencl"]
    if backend == "torch":
        own = name if machine.beside.kind == "CPU" else machine.beside.type
        files = ["tests/pytorch/test_backend.py", "tests/pytorch/test_cuda_paths.py"]
        chosen = [*files, "-k", f"({own}- or {own}]) and not lacks"]
    workers = ["-n", str(min(machine.cpu.threads // 2, 8))] * (machine.cpu.threads >= 4 and bool(find_spec("xdist")))
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-v",
        "--tb=short",
        "-p",
        "no:cacheprovider",
        "-m",
        "",
        *workers,
        *chosen,
    ]
    lines = []
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        for line in process.stdout:
            print(line, end="")
            lines.append(line.strip())
    failed = [line[:200] for line in lines if line.startswith(("FAILED", "ERROR"))]
    return {"faults" if process.returncode else "lines": [*lines[-1:], *failed[:20]] or ["pytest said nothing"]}


def answer(request: Request) -> Answer:
    kind, *arguments = request.piece.split(":", 2)
    piece = {"devices": devices, "tune": tune, "race": race, "operator": operator, "tests": tests}[kind]
    try:
        found = piece(request, *arguments)
    except SkippedError as reason:
        return {"status": "skipped", "lines": [str(reason)]}
    except Exception as error:
        traceback.print_exc()
        found = {"faults": [first_line(error)]}
    faults = found.pop("faults", [])
    return found | {"status": "failed" if faults else "passed", "lines": [*faults, *found.get("lines", ())]}


if __name__ == "__main__":
    given = Request(**json.loads(sys.argv[1]))
    (draft := Path(f"{given.answer}.new")).write_text(json.dumps(answer(given)))
    draft.replace(given.answer)
    sys.stdout.flush()
    os._exit(0)  # two drivers in one process may hang as it ends
