"""A layer's time holds neither the wait for the device nor its idle clock."""

from types import SimpleNamespace

import numpy as np
import pytest

from autotune.tuning.budget import Clock
from autotune.tuning.measure.executor import Executor
from autotune.tuning.measure.harness import LaunchTimer
from autotune.tuning.measure.thermostat import RISE_SECONDS, GpuThermostat

WAIT = 600e-6


class WaitingTarget:
    """A plan is its seconds, and the repeats of a sample share one wait."""

    def __init__(self, wait):
        self.wait = wait

    def time(self, plans, repeats, rounds):
        return np.tile(np.add(plans, self.wait / np.array(repeats)), (rounds, 1))

    def probe(self, plans, sample_seconds, tries):
        repeats = np.ones(len(plans), int)
        for _ in range(tries):
            (seconds,) = self.time(plans, repeats, 1)
            repeats = np.minimum(sample_seconds // seconds + 1, 1000).astype(int)
        return seconds, repeats


@pytest.mark.parametrize(("actual", "error"), [(WAIT, 1e-9), (0.7 * WAIT, 0.05), (1.3 * WAIT, 0.05)])
def test_layers_of_any_length_are_timed_without_the_wait(actual, error):
    layers = [13e-6, 20e-6, 400e-6, 5e-3, 50e-3]
    timer = LaunchTimer(WaitingTarget(actual), layers, 600e-6, WAIT)
    assert timer([4, 0, 1, 2, 3], 1)[0] == pytest.approx(np.roll(layers, 1), rel=error)
    assert timer.first_seconds == pytest.approx(layers, rel=0.1)


def test_plans_that_wait_by_themselves_lose_that_wait_at_each_repeat():
    timer = LaunchTimer(WaitingTarget(0), [8 * 5e-6 + 20e-6], 600e-6, 20e-6, batch=8)
    assert timer([0], 1) == pytest.approx(5e-6)


def test_a_whole_plan_pays_its_wait_at_each_run():
    target = SimpleNamespace(probe=WaitingTarget(0).probe, time=lambda plans, repeats, rounds: repeats)
    target.room = lambda weights: 1
    executor = Executor(target, 0)
    for name, slots in (("host", ()), ("device", (64,))):
        executor._plans[name] = SimpleNamespace(steps=50e-6, program=SimpleNamespace(slots=slots))
    on_host, on_device = executor.time_plans(["host", "device"], 1, 0)
    assert (on_host > 10, on_device) == (True, 1)


class Governed(Clock):
    """A GPU whose clock rises by a fifth after each 50 ms of work, up to what its heat allows."""

    elapsed = 0.0

    def __init__(self):
        super().__init__()
        self.allowed, self.worked, self.most, self.naps, self.notes = 1000, 0, 100, 0, []
        self.sleep, self.thermostat = self.idle, GpuThermostat(self.read, self, self.notes.append)

    @property
    def speed(self):
        return min(20 + 20 * (self.worked // 0.05), self.most)

    def idle(self, seconds):
        self.elapsed, self.worked, self.naps = self.elapsed + seconds, 0, self.naps + seconds

    def read(self, seconds):
        speed, self.elapsed, self.worked = self.speed, self.elapsed + seconds, self.worked + seconds
        return speed

    def warm(self):
        started = self.elapsed
        self.thermostat.wait(1000)
        return self.elapsed - started


def test_a_gpu_is_warmed_for_as_long_as_it_needs():
    gpu = Governed()
    for _ in range(20):
        gpu.idle(1)
        seconds = gpu.warm()
        assert (gpu.speed, gpu.thermostat.has_held()) == (100, True)
    assert 0.2 <= seconds < 0.3
    assert gpu.warm() < 0.02
    assert not gpu.notes


def test_a_gpu_that_loses_its_boost_is_not_waited_for_again():
    gpu = Governed()
    gpu.warm()
    gpu.most = 85
    assert gpu.warm() >= RISE_SECONDS
    assert (gpu.warm() < 0.02, gpu.naps) == (True, 0)


def test_a_gpu_that_throttles_is_noticed_and_waited_for_once():
    gpu = Governed()
    gpu.warm()
    gpu.most = 50
    assert not gpu.thermostat.has_held()
    assert 20 < gpu.warm() < 32
    assert gpu.warm() < 0.02
    assert ["the GPU is throttling" in gpu.notes[0], "stays at 50%" in gpu.notes[1]] == [True, True]


@pytest.mark.slow
def test_a_small_layer_on_a_driver_that_waits_and_idles(mock_driver):
    """With the wait it would be 30 times as long, and at the idle clock 3 times."""
    settings = {"wait_us": 3000, "launch_us": 100, "ramp_ms": 150, "extensions": "cl_qcom_perf_hint"}
    code = "from mock_driver import recorded_seconds; print(recorded_seconds())"
    assert 70e-6 < float(mock_driver.python("-c", code, **settings).stdout) < 200e-6
    assert "property 0x40c2 0x40c3" in mock_driver.events()


TRACE = """
import os, autotune
from networks import small_network
session = autotune.load(graph := small_network(), placement="opencl", shipped=False)
outputs = session.run(inputs := graph.random_inputs())  # the plan keeps pointing at both
os.environ["MOCK_CL_LOG_WAITS"] = "1"
session._runner.bound.steps.trace()
del os.environ["MOCK_CL_LOG_WAITS"]
"""


@pytest.mark.slow
def test_a_traced_run_waits_once_as_any_other_does(mock_driver):
    mock_driver.python("-c", TRACE)
    assert mock_driver.events().count("wait") == 1
