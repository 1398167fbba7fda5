"""Single operators, each tuned from an empty cache and timed in turns with what it is compared to.

    python benchmarks/operators.py [pointwise] [dense] [clblast] [choose] [idle]

`dense` needs torch, and `clblast` Debian's libclblast1.
"""

import ctypes
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import autotune
from autotune.backends.machine import find_machine
from autotune.cache import Store
from autotune.graph.layers import lone_layer
from autotune.ops import Problem, make_problem
from autotune.runtime.builder import Builder
from autotune.selection.lookup import Knowledge
from autotune.tuning.measure import probes
from autotune.tuning.measure.harness import isolated
from autotune.tuning.measure.segments import harness_for
from autotune.tuning.measure.target import LocalTarget
from autotune.tuning.race import paired_ratio


def in_turns(*functions: Callable[[], Any], rounds: int = 21, pause: float = 0) -> np.ndarray:
    """Seconds as rounds × functions. `pause` lets one library's threads stop spinning before the other's turn."""
    samples = np.zeros((rounds, len(functions)))
    for number, column in np.ndindex(samples.shape):
        time.sleep(pause)
        functions[column]()
        samples[number, column] = np.median(timeit.repeat(functions[column], number=1, repeat=3))
    return samples


def ratio(slow: np.ndarray, fast: np.ndarray, digits: int = 2) -> str:
    return "{1:.{0}f} ({2:.{0}f} to {3:.{0}f})".format(digits, *paired_ratio(slow, fast))


def tuned_kernel(problem: Problem, backend: str, threads: int | None, budget: float, cache: Path) -> tuple[Any, Any]:
    """The winner's native plan on operands that stay where they are, and the engine."""
    autotune.tune(problem, backend, budget, cache, threads, placement=backend, shipped=False)
    machine, layer = find_machine(backend, threads), isolated(lone_layer(problem))
    device = machine.devices[backend]
    launch = Knowledge(Store(cache).read()).best(problem, device).pick.launch(layer, device)
    engine = Builder(machine, cache).engine([launch.kernel, probes.peak_kernel(machine.cpu)])
    return harness_for(LocalTarget(engine, machine), layer, backend).timer([launch]).plans[0], engine


def pointwise(cache: Path) -> None:
    problem = make_problem("conv2d", (1, 128, 14, 14), out_channels=192, kernel=1)
    steps, engine = tuned_kernel(problem, "cpu", 1, 15, cache)
    peak, flops = probes.peak_steps(LocalTarget(engine, find_machine("cpu", 1)))
    samples = in_turns(lambda: steps.time(10), lambda: peak.time(4), rounds=1001)
    ours, roof = 10 * problem.flops / samples[:, 0], 4 * flops / samples[:, 1]
    print(f"{problem}: {np.median(ours) / 1e9:.0f} of {np.median(roof) / 1e9:.0f} GFLOP/s, share {ratio(ours, roof)}")


def dense(cache: Path) -> None:
    import torch

    torch.set_num_threads(2)
    autotune.tune(make_problem("matmul", (67, 512, 8691)), "cpu", 20, cache, threads=2, shipped=False)
    x, w = torch.randn(67, 512), torch.randn(512, 8691)
    stored_as_torch_does = w.T.contiguous()
    run, array = autotune.Picker(cache, "cpu", 2).choose("matmul", (67, 512, 8691)).bind(w.numpy()), x.numpy()
    np.testing.assert_allclose(run(array), x @ w, atol=1e-3)
    samples = in_turns(
        lambda: run(array),
        lambda: torch.mm(x, w),
        lambda: torch.mm(x, stored_as_torch_does.T),
        lambda: [torch.mv(stored_as_torch_does, row) for row in x],
        pause=0.1,
    )
    ours, whole, rows = samples[:, 0], samples[:, 1:3].min(axis=1), samples[:, 3]
    print(f"dense: {1e3 * np.median(ours):.2f} ms, {ratio(whole, ours)} × torch.mm, {ratio(rows, ours)} × row by row")


def clblast(cache: Path) -> None:
    import pyopencl as cl

    platform, index = find_machine("opencl").beside.position
    queue = cl.CommandQueue(cl.Context([cl.get_platforms()[platform].get_devices()[index]]))
    sgemm, size, pointer = ctypes.CDLL("libclblast.so.1").CLBlastSgemm, ctypes.c_size_t, ctypes.c_void_p
    matrix = [pointer, size, size]
    sgemm.argtypes = [
        *[ctypes.c_int] * 3,
        *[size] * 3,
        ctypes.c_float,
        *matrix * 2,
        ctypes.c_float,
        *matrix,
        pointer,
        pointer,
    ]
    row_major, as_stored, handle = 101, 111, pointer(queue.int_ptr)
    for m, k, n in ((784, 128, 192), (67, 512, 8691), (1024, 1024, 1024)):
        steps, _ = tuned_kernel(make_problem("matmul", (m, k, n)), "opencl", None, 30, cache)
        arrays = [np.random.default_rng(0).random(shape, np.float32) for shape in ((m, k), (k, n), (m, n))]
        a, b, c = (cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=array) for array in arrays)
        arguments = (m, n, k, 1, a.int_ptr, 0, k, b.int_ptr, 0, n, 0, c.int_ptr, 0, n, ctypes.byref(handle), None)

        def theirs(arguments: tuple[Any, ...] = arguments) -> None:
            assert sgemm(row_major, as_stored, as_stored, *arguments) == 0
            queue.finish()

        samples = in_turns(steps.run, theirs, rounds=9)
        cl.enqueue_copy(queue, arrays[2], c)
        np.testing.assert_allclose(arrays[2], arrays[0] @ arrays[1], rtol=1e-4)
        rates = 2e-9 * m * k * n / np.median(samples, axis=0)
        print(f"{m}x{k}x{n}: {rates[0]:.0f} against {rates[1]:.1f} GFLOP/s, {ratio(*samples.T[::-1])} × CLBlast")


def choose(cache: Path) -> None:
    picker = autotune.Picker(cache, "cpu")
    calls = {
        "a tuple": lambda: picker.choose("matmul", (67, 512, 8691)),
        "keywords": lambda: picker.choose("conv2d", (1, 64, 56, 56), out_channels=128, kernel=3, padding=1),
        "text": lambda: picker.choose("conv2d", "1x64x56x56 out_channels=128 kernel=3 padding=1"),
    }
    for name, call in calls.items():
        print(f"a hit with {name}: {1e6 * np.median(timeit.repeat(call, number=10_000, repeat=21)) / 10_000:.2f} µs")


def idle(cache: Path) -> None:
    session, burnt = autotune.load("espnetv2", cache, "cpu"), []
    inputs = {"input": np.zeros(session.inputs["input"], np.float32)}
    for _ in range(41):
        session.run(inputs)
        used = time.process_time()
        time.sleep(0.05)
        burnt.append(time.process_time() - used)
    print(f"processor time in the 50 ms after a run: {1e3 * np.median(burnt):.2f} ms")


if __name__ == "__main__":
    benchmarks = {function.__name__: function for function in (pointwise, dense, clblast, choose, idle)}
    for chosen in sys.argv[1:] or benchmarks:
        with tempfile.TemporaryDirectory() as folder:
            benchmarks[chosen](Path(folder, "empty.atc"))
