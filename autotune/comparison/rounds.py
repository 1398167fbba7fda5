"""Runs the engines on one model in alternating rounds, and compares their outputs and their times."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from autotune.backends.machine import Machine
from autotune.comparison.engines import PEERS, Setup, find_pnnx, missing_package
from autotune.errors import InputError, unknown_name
from autotune.graph import Graph
from autotune.models import ZOO, InputShapes, read_model, save_onnx
from autotune.models.formats import format_of
from autotune.models.torch_model import is_factory
from autotune.ops import Array
from autotune.paths import cache_path
from autotune.remote.board import Board
from autotune.remote.session import load_remote
from autotune.runtime.builder import Builder
from autotune.runtime.run_options import RunOptions
from autotune.tuning.measure import probes
from autotune.tuning.measure.expected import Sample, relative_error
from autotune.tuning.measure.target import LocalTarget
from autotune.tuning.race import paired_ratio
from autotune.tuning.samples import rounding_error

TURN_SECONDS = 0.1
TOLERANCE = 2e-4
CONVERT_SECONDS = 600


@dataclass(frozen=True)
class ModelResult:
    """One engine on one model. An engine that failed has only its `status`."""

    model: str
    engine: str
    status: str
    """`ok`, `wrong output`, or why it did not run."""
    ms: float | None = None
    spread: float | None = None
    """Half the interquartile range of the rounds, as a share of their median."""
    ratio: float | None = None
    """Its time over autotune's: the median of paired rounds, and that median's 90% interval."""
    ratio_low: float | None = None
    ratio_high: float | None = None
    roofline: float | None = None
    """The model's operations per second, as a share of the measured multiply-add peak. Winograd can pass 1."""
    error: float | None = None
    memory_mib: float | None = None
    tolerance: float | None = None
    """The largest `error` that is `ok`. A quantised model's own rounding sets it."""


@dataclass(frozen=True)
class _Standard:
    """What every engine is held to."""

    flops: int
    tolerance: float

    @staticmethod
    def of(graph: Graph, sample: Sample) -> "_Standard":
        return _Standard(graph.flops, max(TOLERANCE, rounding_error(graph, [sample])))


def choose_peers(names: str | None) -> list[str]:
    """Those named, with commas between them; by default those that are installed."""
    if names is None:
        return [peer for peer in PEERS if not missing_package(peer)]
    peers = list(dict.fromkeys(filter(None, map(str.strip, names.lower().split(",")))))
    for peer in peers:
        if peer not in PEERS:
            raise unknown_name("engine", peer, PEERS)
        if package := missing_package(peer):
            raise InputError(f"comparing with {peer} needs the package {package}; run: pip install {package}")
    return peers


class _Child:
    def __init__(self, engine: str, folder: Path) -> None:
        command = [sys.executable, "-m", "autotune.comparison.child", engine, str(folder)]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, bufsize=1
        )
        self.failure = ""

    def reply(self, request: float | None = None) -> dict[str, Any]:
        assert self._process.stdin
        assert self._process.stdout
        with suppress(BrokenPipeError):
            if request is not None:
                print(request, file=self._process.stdin)
        line = self._process.stdout.readline()
        reply = json.loads(line) if line else {"failure": f"its process ended with status {self._process.wait()}"}
        self.failure = reply.get("failure", "")
        return reply

    def close(self) -> None:
        self._process.kill()
        with suppress(BrokenPipeError):
            self._process.communicate()


def _convert_for_ncnn(setup: Setup) -> str:
    """Returns what went wrong, or nothing."""
    if any(shape[0] != 1 for shape in setup.input_shapes.values()):
        return "it has no batch axis"
    shapes = ",".join(json.dumps(shape, separators=(",", ":")) for shape in setup.input_shapes.values())
    path = Path(setup.onnx)
    with suppress(subprocess.TimeoutExpired):
        command = [str(find_pnnx()), path.name, f"inputshape={shapes}", "fp16=0"]
        subprocess.run(command, cwd=path.parent, capture_output=True, timeout=CONVERT_SECONDS, check=False)
    return "" if path.with_suffix(".ncnn.bin").exists() else "pnnx cannot convert the model"


def _error(path: Path, expected: Mapping[str, Array]) -> float:
    with np.load(path) as archive:
        found = list(archive.values())
    if [array.size for array in found] != [array.size for array in expected.values()]:
        return np.inf
    return relative_error(
        {name: a.reshape(expected[name].shape) for name, a in zip(expected, found, strict=True)}, expected
    )


def _stage(folder: Path, model: str, shapes: InputShapes | None, machine: Machine, options: dict[str, Any]) -> Any:
    """Write what the engines' processes read. Returns their setup, the expected outputs and the `_Standard`."""
    graph, onnx = read_model(model, shapes), folder / "model.onnx"
    if model in ZOO:
        save_onnx(graph, onnx)
    elif is_factory(model) or format_of(Path(model)) == "torch":
        with suppress(InputError):  # a layer that is left to torch has no ONNX form, and only those peers need one
            save_onnx(graph, onnx)
    else:  # peers get the user's own file; only the converter's output goes beside the link
        onnx.symlink_to(Path(model).resolve())
    inputs = graph.random_inputs()
    for index, array in enumerate(inputs.values()):
        np.save(folder / f"input{index}.npy", array)
    setup = Setup(model, str(onnx), {name: list(a.shape) for name, a in inputs.items()}, machine.cpu.threads, options)
    (folder / "setup.json").write_text(json.dumps(asdict(setup)))
    expected = graph.reference(inputs)
    return setup, graph.head.open(1)(expected) if graph.head else expected, _Standard.of(graph, (inputs, expected))


def timing(engine: str, times: Mapping[str, Array]) -> dict[str, float]:
    """The figures of a `ModelResult` that follow from each engine's rounds."""
    low, median, high = map(float, np.quantile(times[engine], [0.25, 0.5, 0.75]))
    figures = {"ms": median, "spread": (high - low) / (2 * median)}
    if "autotune" not in times:
        return figures
    ratio = paired_ratio(times[engine], times["autotune"])
    return figures | {"ratio": ratio.median, "ratio_low": ratio.low, "ratio_high": ratio.high}


def _summarise(
    model: str, engine: str, times: Mapping[str, Array], error: float, standard: _Standard, peaks: Sequence[float]
) -> ModelResult:
    status, figures = "ok" if error < standard.tolerance else "wrong output", timing(engine, times)
    share = standard.flops / (1e-3 * figures["ms"]) / float(np.median(peaks))
    shown = error if error < np.inf else None
    return ModelResult(model, engine, status, **figures, roofline=share, error=shown, tolerance=standard.tolerance)


def compare(
    model: str, shapes: InputShapes | None, machine: Machine, options: dict[str, Any], peers: Sequence[str], rounds: int
) -> list[ModelResult]:
    """autotune's result, then each peer's. `options` are arguments of `autotune.load`."""
    engine = Builder(machine, cache_path(options.get("cache"))).engine([probes.peak_kernel(machine.cpu)])
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="autotune-")))
        setup, expected, standard = _stage(folder, model, shapes, machine, options)
        failures = {"ncnn": _convert_for_ncnn(setup)} if "ncnn" in peers else {}
        children = {}
        for name in ("autotune", *peers):
            if not failures.get(name):
                children[name] = _Child(name, folder)
                stack.callback(children[name].close)
                children[name].reply()
        turns: dict[str, list[dict[str, Any]]] = {name: [] for name in children}
        peaks = []
        for number in range(rounds):
            peaks.append(probes.measure_peak(LocalTarget(engine, machine)) * machine.cpu.threads)
            for name in list(children)[:: -1 if number % 2 else 1]:
                if not children[name].failure:
                    turns[name].append(children[name].reply(TURN_SECONDS))
        failures |= {name: child.failure for name, child in children.items()}
        times = {name: np.array([turn["ms"] for turn in turns[name]]) for name in children if not failures[name]}
        results = []
        for name in ("autotune", *peers):
            if name not in times:
                results.append(ModelResult(model, name, f"failed: {failures[name]}"))
                continue
            result = _summarise(model, name, times, _error(folder / f"{name}.npz", expected), standard, peaks)
            results.append(replace(result, memory_mib=turns[name][-1]["memory_mib"]))
        return results


def time_remotely(
    model: str, shapes: InputShapes | None, board: Board, options: dict[str, Any], rounds: int
) -> ModelResult:
    """`options` are arguments of `autotune.load`. The other engines need Python, so there it runs alone."""
    graph, session = read_model(model, shapes), load_remote(RunOptions(model, input_shapes=shapes, **options), board)
    inputs, cpu = graph.random_inputs(), session.target.machine.cpu
    error = relative_error(session.run(inputs), expected := graph.reference(inputs))
    standard = _Standard.of(graph, (inputs, expected))
    session.load([probes.peak_kernel(cpu)])
    peaks, turns = [], []
    for _ in range(rounds):
        turns.append(1e3 * np.median(session.times(TURN_SECONDS)))
        peaks.append(session.call(lambda: probes.measure_peak(session.target)) * cpu.threads)
    session.target.channel.close()
    result = _summarise(model, "autotune", {"autotune": np.array(turns)}, error, standard, peaks)
    return replace(result, ratio=None, ratio_low=None, ratio_high=None)
