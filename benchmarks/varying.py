"""Times trained models whose sizes vary beside ONNX Runtime and OpenVINO: text, OCR, speech and generation.

    python benchmarks/sequences.py FOLDER && python benchmarks/trained.py FOLDER
    python benchmarks/varying.py FOLDER --budget 30s [JOB ...]

Each engine has a process of its own, and they take turns at a pass over the job's inputs. Before its first pass an
engine has run once, at a size that the pass does not have.
"""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from folders import measured

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

ENGINES = ("autotune", "onnxruntime", "openvino")
TOKENS, STARTS, PASSES, TOLERANCE = 64, 3, 2, 0.05
Feeds = dict[str, np.ndarray]
Run = Callable[[Feeds], Feeds]


def text(ids: np.ndarray) -> Feeds:
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def stored(folder: Path, name: str) -> list[np.ndarray]:
    return list(np.load(folder / f"{name}.npz").values())


def words(folder: Path, length: int) -> Feeds:
    return text(np.resize(np.hstack(stored(folder, "minilm")), (1, length)))


def speech(ids: np.ndarray) -> Feeds:
    """With no noise, so that the engines can be compared."""
    return {"input": ids, "input_lengths": np.array([ids.shape[1]]), "scales": np.float32([0, 1, 0])}


def generate(run: Run, prompt: np.ndarray, heads: int, layers: int, count: int) -> Iterator[tuple[Feeds, Feeds]]:
    """Greedily, from an empty cache."""
    parts = [f"{layer}.{part}" for layer in range(layers) for part in ("key", "value")]
    past, ids, seen = [np.zeros((1, heads, 0, 64), np.float32)] * len(parts), prompt, 0
    for _ in range(count):
        positions = np.arange(seen, seen := seen + ids.shape[1])[None]
        feeds = {"input_ids": ids, "attention_mask": np.ones((1, seen), np.int64), "position_ids": positions}
        made = run(feeds := feeds | {f"past_key_values.{part}": x for part, x in zip(parts, past, strict=True)})
        yield feeds, made
        past, ids = [made[f"present.{part}"] for part in parts], made["logits"][:, -1:].argmax(-1)


class Job(NamedTuple):
    file: str
    axes: dict[str, Any] | None
    inputs: Callable[[Path], list[Feeds]] | None = None
    """The first is only to warm up with."""
    decoder: tuple[int, int] | None = None
    """Its heads and layers."""
    precision: str = "fp32"


SENTENCES, STEPS = {"sequence_length": "8..128"}, {"sequence_length": "1,16", "past_sequence_length": "48,0"}
JOBS = {
    "minilm, 40 lengths": Job("minilm", SENTENCES, lambda at: [words(at, 128), *map(text, stored(at, "minilm"))]),
    "minilm int8, 200 lengths": Job("minilm.int8", SENTENCES, lambda at: [words(at, n) for n in (201, *range(1, 201))]),
    "ppocr, 40 widths": Job(
        "ppocr",
        {"x:2": 48, "p2o.DynamicDimension.1": "96..640"},
        lambda _: [{"x": noise(1, 3, 48, width)} for width in (640, *range(97, 617, 13))],
    ),
    "piper, 10 lengths": Job(
        "piper", {"phonemes": 128}, lambda at: list(map(speech, [stored(at, "piper")[0][:, :9], *stored(at, "piper")]))
    ),
    "minilm, 128 tokens": Job("minilm", SENTENCES, lambda at: [words(at, 128)] * 21),
    "vit": Job("vit", None, lambda _: [{"input": noise(1, 3, 224, 224)}] * 3),
    "whisper's encoder": Job("whisper_encoder", None, lambda _: [{"input_features": noise(1, 80, 3000)}] * 3),
    "distilgpt2": Job("distilgpt2", STEPS, decoder=(12, 6)),
    "smollm2": Job("smollm2", STEPS, decoder=(3, 30)),
    "distilgpt2, auto": Job("distilgpt2", STEPS, decoder=(12, 6), precision="auto"),
    "smollm2, auto": Job("smollm2", STEPS, decoder=(3, 30), precision="auto"),
}


def settings(job: Job, folder: Path, threads: int) -> dict[str, Any]:
    cache = folder / f"{job.file}.{job.precision}.atc"
    return {"cache": cache, "device": "cpu", "threads": threads, "precision": job.precision, "shipped": False}


def loader(engine: str, job: Job, folder: Path, threads: int) -> Callable[[], Run]:
    path = folder / f"{job.file}.onnx"
    if engine == "autotune":
        import autotune

        return lambda: autotune.load(path, **settings(job, folder, threads)).run
    if engine == "onnxruntime":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3

        def load() -> Run:
            session = onnxruntime.InferenceSession(path, options)
            names = [output.name for output in session.get_outputs()]
            return lambda feeds: dict(zip(names, session.run(None, feeds), strict=True))

        return load
    sys.modules["openvino_telemetry"] = None  # it then uses its own silent stand-in
    import openvino

    core, config = openvino.Core(), {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}

    def compiled() -> Run:
        model = core.read_model(path)
        if job.inputs and len({str([x.shape for x in feeds.values()]) for feeds in job.inputs(folder)}) == 1:
            model.reshape({name: x.shape for name, x in job.inputs(folder)[0].items()})
        request = core.compile_model(model, "CPU", config).create_infer_request()
        return lambda feeds: {port.any_name: y for port, y in request.infer(feeds, share_inputs=True).items()}

    return compiled


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) / 256


def serve(pipe: Any, engine: str, name: str, folder: Path, threads: int) -> None:
    """Answers each message with the seconds of each run of a pass, a part of its results, and the memory."""
    load, started = loader(engine, job := JOBS[name], folder, threads), time.perf_counter()
    run, seconds = load(), time.perf_counter() - started
    if job.decoder:
        (prompt,) = stored(folder, job.file)
        list(generate(run, prompt[:, :2], *job.decoder, 2))
    else:
        first, *inputs = job.inputs(folder)
        run(first)
    pipe.send(seconds)
    while pipe.recv():
        steps = generate(run, prompt, *job.decoder, TOKENS) if job.decoder else ((x, run(x)) for x in inputs)
        times, results, started = [], [], time.perf_counter()
        for _, made in steps:
            times.append(time.perf_counter() - started)
            results += [next(iter(made.values())).ravel()[-50_000:].copy()] * (len(results) < 3)
            started = time.perf_counter()
        pipe.send((times, results, resident_mib()))


def race(name: str, folder: Path, threads: int) -> dict[str, dict[str, Any]]:
    context, pipes, figures = multiprocessing.get_context("spawn"), {}, {}
    for engine in ENGINES:
        pipes[engine], other = context.Pipe()
        context.Process(target=serve, args=(other, engine, name, folder, threads), daemon=True).start()
        other.close()
        figures[engine] = {"load": pipes[engine].recv(), "passes": [], "memory": []}
    results = {}
    for engine in ENGINES * PASSES:
        time.sleep(0.2)  # for the last one's threads to stop spinning
        pipes[engine].send(True)
        times, results[engine], memory = pipes[engine].recv()
        figures[engine]["passes"].append(times)
        figures[engine]["memory"].append(memory)
    for engine, pipe in pipes.items():
        pipe.send(False)
        pairs = zip(results[engine], results["onnxruntime"], strict=True)
        figures[engine]["error"] = max(float(np.linalg.norm(a - b) / np.linalg.norm(b)) for a, b in pairs)
    return figures


def two_threads(job: Job, folder: Path) -> float:
    """The throughput of two threads on a session of one thread, over that of one."""
    run, inputs = loader("autotune", job, folder, 1)(), job.inputs(folder)

    def seconds(count: int) -> float:
        with ThreadPoolExecutor(count) as pool:
            started = time.perf_counter()
            list(pool.map(run, inputs))
            return time.perf_counter() - started

    return median(seconds(1) / seconds(2) for _ in range(5))


def tune(job: Job, folder: Path, threads: int, budget: str) -> None:
    import autotune

    more: dict[str, Any] = {}
    if job.precision != "fp32":  # on what follows half of the prompt
        (prompt,), peer = stored(folder, job.file), loader("onnxruntime", job, folder, threads)()
        steps = list(generate(peer, prompt[:, : prompt.shape[1] // 2], *job.decoder, 49))
        more = {"tolerance": TOLERANCE, "inputs": [feeds for feeds, _ in steps[:: len(steps) // 8]]}
        del peer, steps
    autotune.tune(folder / f"{job.file}.onnx", budget=budget, axes=job.axes, **settings(job, folder, threads), **more)
    loader("autotune", job, folder, threads)()  # which builds its kernels


def measure(name: str, folder: Path, threads: int, budget: str) -> dict[str, Any]:
    tune(job := JOBS[name], folder, threads, budget)
    races = [race(name, folder, threads) for _ in range(STARTS)]
    return {"races": races, "two_threads": two_threads(job, folder) if name == "minilm, 40 lengths" else None}


def markdown(by_job: dict[str, dict[str, Any]]) -> str:
    from autotune.reports.tables import table

    rows, remarks = [], []
    for name, figures in by_job.items():

        def middle(figure: Callable[[dict[str, Any]], float], races: Any = figures["races"]) -> float:
            return median(map(figure, races))

        def gain(race: dict[str, Any], turn: int) -> float:
            ours, *peers = (sum(race[engine]["passes"][turn]) for engine in ENGINES)
            return min(peers) / ours

        seconds = [middle(lambda race, engine=engine: sum(race[engine]["passes"][0])) for engine in ENGINES]
        extra = middle(lambda race: median(np.subtract(*race["autotune"]["passes"][:2])))
        memory, load = (
            middle(lambda r, f=f: f(r["autotune"]) / f(r["onnxruntime"]))
            for f in (lambda x: x["memory"][-1], lambda x: x["load"])
        )
        gains = [f"{middle(partial(gain, turn=turn)):.2f}" for turn in (0, -1)]
        error = figures["races"][0]["autotune"]["error"]
        rows.append(
            [
                name,
                *(f"{1e3 * s:,.0f}" for s in seconds),
                *gains,
                f"{1e3 * extra:.2f}",
                f"{memory:.2f}",
                f"{load:.1f}",
                f"{error:.0e}",
            ]
        )
        remarks += [f"Two threads over one: {figures['two_threads']:.2f}"] if figures["two_threads"] else []
    headers = [
        "Job",
        "Ours, ms",
        "ONNX Runtime",
        "OpenVINO",
        "Speed-up",
        "Again",
        "First run's extra, ms",
        "Memory",
        "Load",
        "Error",
    ]
    return "\n\n".join([table(headers, rows, range(1, len(headers)), "pipe"), *remarks])


if __name__ == "__main__":
    print(markdown(measured(__doc__, list(JOBS), measure, "30s")))
