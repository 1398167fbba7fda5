"""Runs the engines on one model in alternating rounds, and compares their outputs and their times."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from autotune.backends.machine import Machine
from autotune.comparison.engines import NARROW_MODES, PEERS, Setup, find_pnnx, missing_package
from autotune.errors import InputError, unknown_name
from autotune.graph import Graph
from autotune.models import ZOO, InputShapes, read_model, save_onnx
from autotune.models.formats import format_of
from autotune.models.torch_model import is_factory
from autotune.ops import Array
from autotune.ops.operators.uniform import SEED
from autotune.ops.problem import NEXT
from autotune.paths import cache_path
from autotune.remote.board import Board
from autotune.remote.session import load_remote
from autotune.runtime.builder import Builder
from autotune.runtime.run_options import RunOptions
from autotune.tuning.measure import probes
from autotune.tuning.measure.expected import Sample, relative_error
from autotune.tuning.measure.target import LocalTarget
from autotune.tuning.race import paired_ratio
from autotune.tuning.samples import Inputs, checked_samples, rounding_error

TURN_SECONDS = 0.1
TOLERANCE = 2e-4
SATURATED = 0.3  # without VNNI the peers' sums of bytes saturate, and that is what their users run
CONVERT_SECONDS = 600


@dataclass(frozen=True)
class ModelResult:
    """One engine on one model. An engine that failed has only its `status`."""

    model: str
    engine: str
    status: str
    """`ok`, `wrong output`, `past the tolerance`, or why it did not run."""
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
class Allowance:
    """The relative error that every engine may make, so that each also races in its narrow modes."""

    tolerance: float
    calibrating: Sequence[Inputs] = ()
    """The samples that the peers' int8 file is made from. Noise stands in for none."""
    judging: Sequence[Inputs] = ()
    """An engine's error is its largest on these."""


@dataclass(frozen=True)
class _Standard:
    """What every engine is held to."""

    flops: int
    samples: Sequence[Sample]
    tolerance: float
    failure: str
    peers_tolerance: float

    @staticmethod
    def of(graph: Graph, allowance: Allowance | None) -> "_Standard":
        given = checked_samples(graph, allowance.judging if allowance else ()) or [graph.random_inputs()]
        if graph.states:  # an engine that carries them can be judged only on a stream's first run
            given = [{**given[0], **graph.first_states()}]
        samples = [(inputs, graph.reference(inputs)) for inputs in given]
        rounding = rounding_error(graph, samples[:1])
        tolerance = max(TOLERANCE, rounding, allowance.tolerance if allowance else 0)
        tolerance = sys.float_info.max if SEED in graph.inputs else tolerance  # each engine draws its own noise
        for_peers = max(tolerance, SATURATED) if rounding and not allowance else tolerance
        return _Standard(
            graph.flops, samples, tolerance, "past the tolerance" if allowance else "wrong output", for_peers
        )


def is_tflite(model: str) -> bool:
    return model not in ZOO and not is_factory(model) and format_of(Path(model)) == "tflite"


def choose_peers(names: str | None, models: Sequence[str] = ()) -> list[str]:
    """Those named, with commas between them; by default those that are installed, and can read one of the models."""
    if names is None:
        return [
            peer for peer in PEERS if not missing_package(peer) and (peer != "litert" or any(map(is_tflite, models)))
        ]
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


def _convert_for_mnn(setup: Setup) -> str:
    """Returns what went wrong, or nothing. The package's own command would install a client that reports its use."""
    kind, source = ("TFLITE", setup.model) if setup.is_tflite else ("ONNX", setup.onnx)
    options = ["-f", kind, "--modelFile", str(Path(source).resolve()), "--MNNModel", setup.mnn]
    with suppress(subprocess.TimeoutExpired):
        command = [sys.executable, "-c", "import sys, _tools; _tools.mnnconvert(sys.argv)", *options]
        subprocess.run(command, cwd=Path(setup.mnn).parent, capture_output=True, timeout=CONVERT_SECONDS, check=False)
    return "" if Path(setup.mnn).exists() else "MNN cannot convert the model"


_PREPARATIONS: dict[str, Callable[[Setup], str]] = {
    "ncnn": _convert_for_ncnn,
    "mnn": _convert_for_mnn,
    "litert": lambda setup: "" if setup.is_tflite else "it reads only TFLite files",
}


def _quantise(folder: Path, graph: Graph, machine: Machine, samples: Sequence[Inputs]) -> str:
    """Returns what went wrong, or nothing."""
    if missing_package("onnxruntime"):
        return "the quantiser needs onnxruntime"
    _save(folder, "calibrating", checked_samples(graph, samples) or list(map(graph.random_inputs, range(1, 5))))
    is_convolutional = 2 * sum(node.problem.flops for node in graph.nodes if node.op == "conv2d") > graph.flops
    flags = ["static"] * is_convolutional + ["dot"] * bool({"vnni", "dotprod"} & set(machine.cpu.features))
    command = [sys.executable, "-m", "autotune.comparison.quantiser", str(folder), *flags]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=CONVERT_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        return "the quantiser took too long"
    return f"the quantiser stopped ({''.join(done.stderr.splitlines()[-1:])})" if done.returncode else ""


def _save(folder: Path, purpose: str, samples: Sequence[Mapping[str, Array]]) -> None:
    for number, inputs in enumerate(samples):
        np.savez(folder / f"{purpose} {number}.npz", *inputs.values())


def _error(path: Path, expected: Mapping[str, Array]) -> float:
    with np.load(path) as archive:
        found = list(archive.values())
    if all(name.endswith(NEXT) for name in list(expected)[len(found) :]):  # an engine that carries states keeps those
        expected = dict(list(expected.items())[: len(found)])
    if [array.size for array in found] != [array.size for array in expected.values()]:
        return np.inf
    return relative_error(
        {name: a.reshape(expected[name].shape) for name, a in zip(expected, found, strict=True)}, expected
    )


def _stage(folder: Path, model: str, graph: Graph, machine: Machine, options: dict[str, Any]) -> Setup:
    """Write the model for the engines' processes."""
    onnx = folder / "model.onnx"
    if model in ZOO:
        save_onnx(graph, onnx)
    elif is_factory(model) or format_of(Path(model)) in ("torch", "tflite"):
        with suppress(InputError):  # a layer that is left to torch has no ONNX form, and only those peers need one
            save_onnx(graph, onnx)
    else:  # peers get the user's own file; only the converter's output goes beside the link
        onnx.symlink_to(Path(model).resolve())
    shapes = {name: list(shape) for name, shape in graph.input_shapes.items()}
    outputs = list(graph.head.outputs if graph.head else graph.outputs)
    setup = Setup(model, str(onnx), shapes, machine.cpu.threads, options, outputs, is_tflite(model), list(graph.states))
    (folder / "setup.json").write_text(json.dumps(asdict(setup)))
    return setup


def _entrants(
    setup: Setup, graph: Graph, machine: Machine, peers: Sequence[str], allowance: Allowance | None
) -> dict[str, str]:
    """Each engine and mode, with the reason if it cannot start."""
    failures = {"autotune": ""}
    for peer in peers:
        modes = [mode for mode in NARROW_MODES if allowance and mode.split()[0] == peer]
        failures |= dict.fromkeys([peer, *modes], _PREPARATIONS[peer](setup) if peer in _PREPARATIONS else "")
    in_int8 = [name for name in failures if name.endswith("int8")]
    if any(node.problem.dtype.is_byte for node in graph.nodes):  # the file is quantised already
        return {name: failure for name, failure in failures.items() if name not in in_int8}
    if allowance and in_int8:
        failures |= dict.fromkeys(in_int8, _quantise(Path(setup.onnx).parent, graph, machine, allowance.calibrating))
    return failures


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
    tolerance = standard.tolerance if engine == "autotune" else standard.peers_tolerance
    status, figures = "ok" if error < tolerance else standard.failure, timing(engine, times)
    share = standard.flops / (1e-3 * figures["ms"]) / float(np.median(peaks))
    shown = error if error < np.inf else None
    return ModelResult(model, engine, status, **figures, roofline=share, error=shown, tolerance=tolerance)


def compare(
    model: str,
    shapes: InputShapes | None,
    machine: Machine,
    options: dict[str, Any],
    peers: Sequence[str],
    rounds: int,
    allowance: Allowance | None = None,
) -> list[ModelResult]:
    """autotune's result, then each peer's. `options` are arguments of `autotune.load`, its `precision` among them."""
    graph = read_model(model, shapes)
    engine = Builder(machine, cache_path(options.get("cache"))).engine([probes.peak_kernel(machine.cpu)])
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="autotune-")))
        setup, standard = _stage(folder, model, graph, machine, options), _Standard.of(graph, allowance)
        _save(folder, "judging", [inputs for inputs, _ in standard.samples])
        expected = [graph.head.open(1)(outputs) if graph.head else outputs for _, outputs in standard.samples]
        failures = _entrants(setup, graph, machine, peers, allowance)
        del graph
        children = {}
        for name in failures:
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
        for name in failures:
            if name not in times:
                results.append(ModelResult(model, name, f"failed: {failures[name]}"))
                continue
            error = max(_error(folder / f"{name} {number}.npz", outputs) for number, outputs in enumerate(expected))
            result = _summarise(model, name, times, error, standard, peaks)
            results.append(replace(result, memory_mib=turns[name][-1]["memory_mib"]))
        return results


def time_remotely(
    model: str,
    shapes: InputShapes | None,
    board: Board,
    options: dict[str, Any],
    rounds: int,
    allowance: Allowance | None = None,
) -> ModelResult:
    """`options` are arguments of `autotune.load`. The other engines need Python, so there it runs alone."""
    graph, session = read_model(model, shapes), load_remote(RunOptions(model, input_shapes=shapes, **options), board)
    standard, cpu = _Standard.of(graph, allowance), session.target.machine.cpu
    error = max(relative_error(session.run(inputs), expected) for inputs, expected in standard.samples)
    session.load([probes.peak_kernel(cpu)])
    peaks, turns = [], []
    for _ in range(rounds):
        turns.append(1e3 * np.median(session.times(TURN_SECONDS)))
        peaks.append(session.call(lambda: probes.measure_peak(session.target)) * cpu.threads)
    session.target.channel.close()
    result = _summarise(model, "autotune", {"autotune": np.array(turns)}, error, standard, peaks)
    return replace(result, ratio=None, ratio_low=None, ratio_high=None)
