"""What an application meets: its start, a very large cache, and tuners that are killed.

python benchmarks/field.py start [--model espnetv2]
python benchmarks/field.py large
python benchmarks/field.py kills [--kills 100]
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
import timeit
from itertools import pairwise
from pathlib import Path
from statistics import median

import autotune
from autotune.backends.machine import find_machine
from autotune.cache import Key, Record, Store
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
TUNER = """
import itertools, sys, autotune
from autotune.cache import Store
from autotune.ops import make_problem
save = Store.save
def report(self, **tables):
    save(self, **tables)
    print("".join(f"{key.problem}\\n" for key in tables.get("records", ())), end="", flush=True)
Store.save = report
for size in itertools.count(int(sys.argv[2])):
    autotune.tune([make_problem("relu", (size, width)) for width in (16, 24)], "cpu", 2, sys.argv[1], threads=1)
"""


def start(folder: Path, model: str) -> None:
    import numpy as np

    cache, bundle, onnx, inputs = (str(folder / name) for name in ("tuned.atc", "app.atc", "model.onnx", "x.npz"))
    autotune.save_onnx(model, onnx)
    autotune.tune(onnx, "cpu", 10, cache, threads=2)
    run(["cache", "export", "--cache", cache, "--model", onnx, "--with-weights", "--output", bundle])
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
            opened, first, second = (1e3 * (b - a) for a, b in pairwise(marks))
            print(f"{path.name}: open and first hit {opened:.0f} ms, first miss {first:.0f} ms, next {second:.1f} ms")
        hits[count] = timeit.Timer("choose('matmul', (64, 64, 64))", globals={"choose": picker.choose})
    rounds = [[timer.timeit(100_000) * 10 for timer in hits.values()] for _ in range(21)]
    print(f"A hit: {median(r[1] for r in rounds):.2f} µs, {median(b / a for a, b in rounds):.2f} of the small cache's")


def kills(folder: Path, count: int) -> None:
    cache, generator, committed = folder / "shared.atc", random.Random(0), set()

    log = (folder / "errors.log").open("a")

    def tuner(number: int) -> subprocess.Popen[str]:
        command = [sys.executable, "-c", TUNER, str(cache), str(100 * number + 1)]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)

    tuners = [tuner(number) for number in range(4)]
    for number in range(count + 4):
        time.sleep(2 * generator.random())
        victim = tuners.pop(generator.randrange(len(tuners)))
        assert victim.poll() is None, (folder / "errors.log").read_text()[-3000:]
        victim.kill()
        committed |= set(victim.communicate()[0].splitlines())
        tuners += [tuner(number + 4)] if number < count else []
    held = {key.problem for key in Store(cache).read_whole().records}
    print(f"{count + 4} kills; {len(committed)} problems committed, {len(committed - held)} lost", *committed - held)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["start", "large", "kills"])
    parser.add_argument("--model", default="espnetv2")
    parser.add_argument("--kills", type=int, default=100)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        extra = {"start": [arguments.model], "large": [], "kills": [arguments.kills]}[arguments.what]
        {"start": start, "large": large, "kills": kills}[arguments.what](Path(name), *extra)
