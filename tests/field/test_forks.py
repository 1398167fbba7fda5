"""A process forks while its other threads load, plan and run."""

import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from disturbances import in_a_child, in_a_thread
from networks import PythonLayer, worst_error

import autotune
from autotune import locks
from autotune.cache import database
from autotune.memo import cached_property

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


class Stop:
    """Holds every thread but the main one, until the block ends."""

    def __init__(self):
        self.reached, self.left, self.pool = threading.Event(), threading.Event(), ThreadPoolExecutor(1)

    def __call__(self):
        if threading.current_thread() is not threading.main_thread():
            self.reached.set()
            self.left.wait()

    def during(self, work, check):
        future = self.pool.submit(work)
        try:
            assert self.reached.wait(60)
            return in_a_child(check)
        finally:
            self.left.set()
            future.result()


def program(text, *arguments):
    """Its last statement's child has to end as any process does."""
    prelude = """
import os, signal, sys, threading, numpy as np, autotune
def in_a_child(check):
    if not (child := os.fork()):
        signal.alarm(60)
        sys.exit(not check())
    sys.exit(os.waitpid(child, 0)[1] != 0)
"""
    command = [sys.executable, "-c", prelude + textwrap.dedent(text), *map(str, arguments)]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=180, check=False)
    assert finished.returncode == 0, finished.stderr


def test_a_thread_is_inside_a_cached_property():
    stop = Stop()

    class Slow:
        @cached_property
        def value(self):
            return stop() or 3

    assert stop.during(lambda: Slow().value, lambda: Slow().value == 3)


def test_a_thread_is_inside_a_fallback_layer(cache):
    layer = PythonLayer()
    session, layer.before = autotune.load(layer.graph, cache, "cpu"), (stop := Stop())
    first, second = map(layer.graph.random_inputs, (1, 2))
    expected = layer.graph.reference(second)
    assert stop.during(lambda: session.run(first), lambda: worst_error(session.run(second), expected) < 1e-5)


def test_a_fork_waits_for_a_transaction_so_that_the_child_can_write(cache):
    inside = threading.Event()

    def write(pause=0):
        with database.writing(cache, patience=0):
            inside.set()
            threading.Event().wait(pause)
        return True

    with ThreadPoolExecutor(1) as pool:
        pool.submit(write, 0.2)
        inside.wait()
        assert in_a_child(write)


def test_a_fork_does_not_wait_for_ever(monkeypatch):
    monkeypatch.setattr(locks, "FORK_PATIENCE", 0.01)
    work = locks.delays_forks(lambda: True)
    assert (stop := Stop()).during(locks.delays_forks(stop), lambda: work() and in_a_thread(work))


def test_a_child_may_leave_the_block_that_it_was_forked_in():
    lock = locks.ForkSafeLock()
    with lock:
        assert in_a_child(lambda: lock.release() or in_a_thread(lock.acquire))


def test_a_thread_is_importing_for_its_first_load(tuned):
    program(
        """
        importing = threading.Event()
        def note(event, arguments):
            if event == "import" and arguments[0].startswith("autotune.models.onnx."):
                importing.set()
        sys.addaudithook(note)
        load = lambda: autotune.load(sys.argv[1], sys.argv[2], "cpu")
        threading.Thread(target=load).start()
        importing.wait()
        in_a_child(load)
        """,
        tuned.model,
        tuned.cache,
    )


def test_a_child_runs_drops_and_outlives_sessions_of_onnxruntime(tmp_path):
    program(
        """
        import gc, onnx, time
        text = '<ir_version: 9, opset_import: ["": 17]> g (float[64,512] x) => (float[64,512] y, int64[2,n] z) {'
        onnx.save(onnx.parser.parse_model(text + "a = Hardmax(x) y = Neg(a) z = NonZero(y)}"), sys.argv[1])
        sessions = [autotune.load(sys.argv[1], device="cpu", threads=2) for _ in range(3)]
        expected = sessions[0].run(x := sessions[0].random_inputs())
        time.sleep(0.5)  # its threads go to sleep
        def check():
            sessions.pop(), gc.collect()
            return all(np.array_equal(y, expected[name]) for name, y in sessions[0].run(x).items())
        in_a_child(check)
        """,
        tmp_path / "m.onnx",
    )


def test_a_child_runs_a_layer_of_torch_whose_threads_it_lacks(cache):
    torch = pytest.importorskip("torch", reason="the torch extra is not installed")
    x = np.random.default_rng(0).standard_normal((512, 512), np.float32)

    class Sorting(torch.nn.Module):
        def forward(self, x):
            return torch.sort(x.relu()).values + 1

    session = autotune.load(Sorting().eval(), cache, "cpu", example_inputs=(torch.from_numpy(x),))
    assert "fallback" in [layer.op for layer in session.layers]

    def is_right():
        (y,) = session.run({"x": x}).values()
        return np.array_equal(y, np.sort(x.clip(0)) + 1)

    assert is_right() and in_a_child(is_right)


def test_a_child_is_refused_a_driver_that_its_parent_has_only_listed(opencl_machine):
    program(
        """
        choice = autotune.Picker(device="opencl", placement="opencl").choose("relu", (64,))
        def is_refused():
            try:
                choice(np.ones(64))
            except autotune.AutotuneError as error:
                return "forked child" in str(error)
        in_a_child(is_refused)
        """
    )
