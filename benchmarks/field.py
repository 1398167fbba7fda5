"""What an application meets: its start, a very large cache, and tuners that are killed.

python benchmarks/field.py start [--model espnetv2] [--packed-weights]
python benchmarks/field.py large
python benchmarks/field.py kills [--kills 1000]
"""

import argparse
import itertools
import json
import multiprocessing
import random
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Iterator
from contextlib import closing
from multiprocessing.process import BaseProcess
from pathlib import Path
from statistics import median
from typing import Any

import autotune
from autotune.backends.machine import find_machine
from autotune.cache import Key, Record, Store, Trial
from autotune.cache.codecs import TABLES, config_text
from autotune.cache.contents import row_key
from autotune.cache.store import get_rows
from autotune.cli.app import run
from autotune.families import default_pick
from autotune.ops import make_problem

# Each process has imported its package and made its input. All that `load` imports besides is on the clock.
STARTS = {
    "autotune": ("import autotune", "autotune.load(sys.argv[1], threads=2).run(inputs)"),
    "onnxruntime": (
        "import onnxruntime as ort; options = ort.SessionOptions(); options.intra_op_num_threads = 2",
        "ort.InferenceSession(sys.argv[2], options).run(None, inputs)",
    ),
}
START = """
import os, sys, time, numpy
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
inputs, before = dict(numpy.load(sys.argv[3])), time.perf_counter()
{}
started = time.perf_counter()
{}
print(time.perf_counter() - started, time.perf_counter() - before)
"""


def start(folder: Path, model: str, *options: str) -> None:
    import numpy as np

    cache, bundle, onnx, inputs = (str(folder / name) for name in ("tuned.atc", "app.atc", "model.onnx", "x.npz"))
    autotune.save_onnx(model, onnx)
    autotune.tune(onnx, "cpu", 10, cache, threads=2)
    run(["cache", "export", "--cache", cache, "--model", onnx, "--with-weights", *options, "--output", bundle])
    np.savez(inputs, **autotune.load(bundle).random_inputs())
    times: dict[str, list[list[float]]] = {engine: [] for engine in STARTS}
    for _ in range(15):
        for engine, lines in STARTS.items():
            command = [sys.executable, "-c", START.format(*lines), bundle, onnx, inputs]
            times[engine].append(list(map(float, subprocess.check_output(command).split())))
    for column, what in enumerate(("From creation to the first output", "With the package's own import")):
        ours, theirs = ([sample[column] for sample in samples] for samples in times.values())
        ratio = median(a / b for a, b in zip(ours, theirs, strict=True))
        print(f"{what}: {1e3 * median(ours):.0f} ms, onnxruntime {1e3 * median(theirs):.0f} ms, ratio {ratio:.2f}")


def large(folder: Path) -> None:
    cpu, generator = find_machine("cpu").cpu, random.Random(0)
    pick = default_pick(make_problem("matmul", (64, 64, 64)), cpu)
    ranking = [
        Record("pointwise", pick.config | {"block_kib": kib}, 1, 0, pick.family.source_digest(cpu))
        for kib in (16, 64, 256, 1024)
    ]
    hits = {}
    for count in (10, 100_000):
        shapes = {(64, 64, 64)}
        while len(shapes) < count:
            shapes.add(tuple(generator.randrange(16, 2048) for _ in range(3)))
        cache, bundle = folder / f"{count}.atc", folder / f"{count}-bundle.atc"
        Store(cache).open_for_tuning({cpu.key: cpu.description})
        Store(cache).save(records={Key(cpu.key, cpu.core_set, "matmul {}x{}x{}".format(*s)): ranking for s in shapes})
        run(["cache", "export", "--cache", str(cache), "--no-binaries", "--output", str(bundle)])
        for path in (bundle, cache):
            marks = [time.perf_counter()]
            picker = autotune.Picker(path, "cpu")
            for shape in ((64, 64, 64), (7, 7, 7), (9, 3000, 9)):
                origin = picker.choose("matmul", shape).origin
                assert origin == ("exact" if shape[0] == 64 else "near-shape")
                marks.append(time.perf_counter())
            opened, first, second = (1e3 * (b - a) for a, b in itertools.pairwise(marks))
            print(f"{path.name}: open and first hit {opened:.0f} ms, first miss {first:.0f} ms, next {second:.1f} ms")
        hits[count] = timeit.Timer("choose('matmul', (64, 64, 64))", globals={"choose": picker.choose})
    rounds = [[timer.timeit(100_000) * 10 for timer in hits.values()] for _ in range(21)]
    print(f"A hit: {median(r[1] for r in rounds):.2f} µs, {median(b / a for a, b in rounds):.2f} of the small cache's")


def identities(records: Any = (), trials: Any = (), **tables: Any) -> Iterator[str]:
    """Of what one save holds. No two writers have a problem in common, so none can cover up another's loss."""
    yield from (repr((name, *row_key(key))) for name, keys in {"records": records, **tables}.items() for key in keys)
    yield from (repr(("trials", *key, f"{trial.family} {config_text(trial.config)}")) for key, trial in trials)


def write_until_killed(cache: Path, number: int, tunes: bool) -> None:
    """Real tunes, or made-up results, which spend far more of their time inside a transaction."""
    save, log = Store.save, cache.with_name(f"{number}.log").open("a", buffering=1)

    def acknowledging(store: Store, **tables: Any) -> None:
        save(store, **tables)
        log.write(json.dumps(list(identities(**tables))) + "\n")

    Store.save = acknowledging
    for turn in itertools.count(1):
        if tunes:
            autotune.tune([make_problem("relu", (number + 1, turn, 16))], "cpu", 2, cache, threads=1)
            continue
        key = Key("cpu-made-up", "1", f"relu {number + 1}x{turn}")
        trials = [(key, Trial("elementwise", {"grain": grain}, 1.0, "", "-")) for grain in range(4)]
        Store(cache).save(records={key: [Record("elementwise", {}, 1, 0, "-")]}, trials=trials)
        time.sleep(0.005)


def kills(folder: Path, count: int) -> None:
    """Four writers share a cache. They are forked, since starting Python would take most of their lives."""
    cache, generator, numbers = folder / "shared.atc", random.Random(0), itertools.count()

    def writer(lane: int) -> BaseProcess:
        arguments = (cache, next(numbers), lane == 0)
        (process := multiprocessing.get_context("fork").Process(target=write_until_killed, args=arguments)).start()
        return process

    writers, lanes = list(map(writer, range(4))), generator.choices(range(4), (1, 16, 16, 16), k=count)
    journals = 0
    try:
        for lane in lanes:
            time.sleep(0.2 * generator.random())
            writers[lane].kill()
            writers[lane].join()
            assert writers[lane].exitcode == -signal.SIGKILL, "a writer failed by itself"
            journals += cache.with_name(f"{cache.name}-journal").exists()
            writers[lane] = writer(lane)
    finally:
        for process in writers:
            process.kill()
            process.join()
    lines = [line for log in folder.glob("*.log") for line in log.read_text().split("\n")[:-1]]  # the last may be cut
    acknowledged = {identity for line in lines for identity in json.loads(line)}
    Store(cache).read_whole()
    with closing(sqlite3.connect(cache)) as db:
        (integrity,) = db.execute("PRAGMA integrity_check").fetchone()
        held = {repr((name, *key)) for name in (*TABLES, "trials") for key in get_rows(db, name)}
    lost, tuned = acknowledged - held, sum("made-up" not in identity for identity in acknowledged)
    print(f"{count:,} kills, {lanes.count(0)} of them of tunes and {journals} while a transaction was open")
    print(f"{len(acknowledged):,} results acknowledged, {tuned} of them by tunes; {len(lost)} lost", *sorted(lost)[:9])
    print(f"SQLite's integrity check: {integrity}")
    sys.exit(bool(lost) or integrity != "ok")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["start", "large", "kills"])
    parser.add_argument("--model", default="espnetv2")
    parser.add_argument("--packed-weights", action="store_true")
    parser.add_argument("--kills", type=int, default=1000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        options = ["--packed-weights"] * arguments.packed_weights
        extra = {"start": [arguments.model, *options], "large": [], "kills": [arguments.kills]}[arguments.what]
        {"start": start, "large": large, "kills": kills}[arguments.what](Path(name), *extra)
