"""Candidates that misbehave, links that drop, hosts that die, and devices that throttle."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from boards import Phone, Sshd, wait_for
from marks import slow
from networks import small_network
from planted import FAULTS, plant_faulty

import autotune
from autotune.cache import Store
from autotune.errors import InputError
from autotune.families import all_families, default_pick
from autotune.families.catalogue import lowest_estimate
from autotune.graph.layers import lone_layer
from autotune.ops import make_problem
from autotune.remote import link, shell
from autotune.remote.board import reach_machine
from autotune.remote.memory import few_valued, read
from autotune.remote.target import RemoteTarget
from autotune.runtime.builder import Builder
from autotune.tuning.budget import Clock
from autotune.tuning.measure import measurer, thermostat
from autotune.tuning.measure.executor import Executor
from autotune.tuning.measure.harness import isolated
from autotune.tuning.report import Progress


class Notes(Progress):
    def __init__(self):
        self.said = ""

    def note(self, message):
        self.said += message


def sabotage(monkeypatch, method, *deeds):
    """Every other call of the executor's method is preceded by the next deed. The call after each is its repeat."""
    original, pending = getattr(Executor, method), [step for deed in deeds for step in (deed, None)]

    def sabotaged(*arguments):
        if pending and (deed := pending.pop(0)):
            deed()
        return original(*arguments)

    monkeypatch.setattr(Executor, method, sabotaged)


def tune(device, cache, budget, progress=None, model=None):
    return autotune.tune(model or small_network(), device, budget, cache, placement="cpu", progress=progress)


def test_each_faulty_candidate_is_blamed_and_the_tune_goes_on(attach, cache, tmp_path, monkeypatch, cpu_machine):
    plant_faulty(monkeypatch, tmp_path, "cpu", FAULTS)
    monkeypatch.setattr(measurer, "RUN_SECONDS", 0.5)
    default_pick.cache_clear()
    report = tune(attach().name, cache, 60, model=make_problem("relu", (64, 256)))
    default_pick.cache_clear()
    (trials,) = Store(cache).trials(cpu_machine.cpu.key, cpu_machine.cpu.core_set).values()
    failures = {trial.family: trial.failure for trial in trials if trial.failure}
    expected = {"wrong": "wrong values", "lazy": "not written", "overrun": "out of bounds", "underrun": "out of bounds"}
    expected |= {"crash": "SIGSEGV", "exit": "status 7", "hang": "hung", "typo": "compiler failed"}
    assert failures.keys() == expected.keys()
    assert all(words in failures[fault] for fault, words in expected.items())
    assert report.max_error < 1e-6


@pytest.mark.slow
def test_a_link_that_drops_or_falls_silent_and_a_killed_runner_cost_no_candidate(relay, cache, monkeypatch):
    monkeypatch.setattr(shell, "SILENT_SECONDS", 4)
    sabotage(monkeypatch, "race", relay.cut, lambda: os.kill(relay.board.runner(), signal.SIGKILL), relay.mute)
    sabotage(monkeypatch, "time_plans", relay.cut)
    report = tune(relay.name, cache, 0.1, notes := Notes())
    assert relay.connections >= 5
    assert (report.failed, report.max_error < 1e-5) == (0, True)
    assert "connecting again" in notes.said


@pytest.mark.slow
def test_a_link_that_stays_down_ends_in_one_line_and_the_same_tune_resumes(relay, cache, monkeypatch):
    monkeypatch.setattr(link, "RECONNECT_SECONDS", 1)
    sabotage(monkeypatch, "race", None, relay.close)
    with pytest.raises(InputError, match=r"link dropped.*the same command resumes"):
        tune(relay.name, cache, 0.1)
    assert len(Store(cache).read().records) == 2
    assert tune(relay.board.name, cache, 0.1, notes := Notes()).max_error < 1e-5
    assert "going on from" in notes.said


@pytest.mark.parametrize(
    ("kind", "ending"), [slow(Sshd, signal.SIGINT), slow(Sshd, signal.SIGKILL), (Phone, signal.SIGKILL)]
)
def test_the_device_is_left_clean_however_the_host_ends(kind, ending, attach, model, cache):
    device = attach(kind)
    options = ["--model", model, "--cache", cache, "--device", device.name]
    command = [sys.executable, "-m", "autotune", "tune", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as host:
        try:
            wait_for(lambda: cache.exists() and Store(cache).read().records and device.processes(), 120)
            time.sleep(0.5)  # into the OpenCL builds, where there is a driver
        finally:
            os.killpg(host.pid, ending)
        assert "Traceback" not in host.communicate()[1]
    assert host.returncode == (130 if ending == signal.SIGINT else -ending)
    assert wait_for(device.is_clean, 10)


def test_what_a_loss_of_power_left_is_removed_and_nothing_else(attach, call):
    board = attach()
    with subprocess.Popen(["true"]) as ended:
        (board.temporary / f"autotune-runner-{ended.pid}/pocl").mkdir(parents=True)
    others = [board.temporary / f"autotune-runner-{name}" for name in ("notes2", os.getpid())]
    for other in others:
        other.touch()
    call("devices", "--device", board.name)
    wait_for(lambda: set(board.temporary.iterdir()) == set(others))
    for other in others:
        other.unlink()


def test_plans_are_paced_by_the_devices_clock(attach, cache, monkeypatch):
    pace, waits = RemoteTarget.pace, []

    def watched(*arguments):
        started, seconds = time.monotonic(), pace(*arguments)
        waits.append((time.monotonic() - started) / seconds.size)
        return seconds

    monkeypatch.setattr(RemoteTarget, "pace", watched)
    report = autotune.tune(small_network(), attach().name, 0.1, cache, placement="cpu", interval="50ms")
    assert report.latency_ms["tuned"] > 0
    assert min(waits) >= 0.05


def test_a_batch_is_verified_in_one_exchange_and_no_result_comes_back(attach, cache):
    board, problem = reach_machine(attach().name, None, "cpu"), make_problem("matmul", (256, 256, 256))
    target, layer = RemoteTarget(board), isolated(lone_layer(problem))
    executor, launch, line = (
        Executor(target, 0),
        lowest_estimate(all_families()["cpu/pointwise"], problem, board.cpu)[1].launch(layer, board.cpu),
        target.channel.link,
    )
    for binary in Builder(board, cache).binaries(board.cpu, [launch.kernel]):
        executor.load("cpu", binary.content, binary.symbols)
    for bytes_per_value in (10, 0.1):  # at first 1 for the input, 2 for the weights, and 6 for what is expected
        requests, moved = line.requests, line.shell.bytes_moved
        assert executor.verify_until_failure([(layer, launch, 1)] * 10) == [""] * 10
        assert (line.requests - requests, line.shell.bytes_moved - moved < bytes_per_value * 256**2) == (1, True)
    assert "wrong values" in executor.verify(layer, launch, 1e-4)
    requests = line.requests
    executor.race(layer, [launch] * 6)
    assert line.requests - requests <= 4


def test_values_arrive_unchanged_in_each_encoding(attach):
    target, noise = RemoteTarget(reach_machine(attach().name, None, "cpu")), np.random.default_rng(0).random(5000, "f4")
    few = few_valued(noise, (0,))
    assert 200 < len(set(few)) < 256
    arrays = [noise, np.concatenate([few, np.zeros(9, "f4")]), np.full(3 << 20, 0.5, "f4"), noise[:3]]
    sent = target.channel.link.shell.bytes_moved
    memories = target.place(arrays, False)
    target.channel.flush()
    assert target.channel.link.shell.bytes_moved - sent < 5 * len(noise) + 2000
    assert all(read(target.channel, m)().tobytes() == a.tobytes() for m, a in zip(memories, arrays, strict=True))
    assert target.constants([noise], False) == target.constants([noise.copy()], False)


class Timeline(Clock):
    """A clock that only naps and readings move."""

    elapsed = 0.0

    def __init__(self, speed_at):
        super().__init__()
        self.allowed, self.naps, self.notes = 1000, 0, []
        self.sleep = self.nap
        self.thermostat = thermostat.Thermostat(lambda: self.read(speed_at), self, self.notes.append)

    def nap(self, seconds):
        self.elapsed, self.naps = self.elapsed + seconds, self.naps + seconds

    def read(self, speed_at):
        self.elapsed += 0.01
        return speed_at(self.elapsed)

    def work_until(self, end):
        while self.elapsed < end:
            self.thermostat.wait(1000)
            self.elapsed += 0.3


@pytest.mark.parametrize(
    ("speed_at", "least", "most", "notes"),
    [
        (lambda t: 50 if 10 < t < 20 else 100, 6, 10, 1),
        (lambda t: 50 if t > 10 else 100, 20, 30, 2),
        (lambda t: 30 if t % 0.08 < 0.04 else 100, 0, 0, 0),
        (lambda t: 85 if t > 10 else 100, 0, 0, 0),
    ],
    ids=["recovers", "stays slow", "spikes", "slightly slower"],
)
def test_pauses_follow_the_reference_kernel(speed_at, least, most, notes):
    timeline = Timeline(speed_at)
    timeline.work_until(200)
    assert least <= timeline.naps <= most
    assert len(timeline.notes) == notes


def test_a_tune_pauses_while_the_device_throttles(attach, cache, monkeypatch):
    readings, real = [], Executor.peak

    def peak(executor):
        readings.append(real(executor))
        return 1e12 if len(readings) < 4 else 1e11

    brisk = {"CHECK_SECONDS": 0, "CHECK_READINGS": 0, "WARM_SECONDS": 0, "FIRST_READINGS": 1, "NAP_SECONDS": 0.05}
    for name, value in (brisk | {"LONGEST_PAUSE": 0.5}).items():
        monkeypatch.setattr(thermostat, name, value)
    monkeypatch.setattr(Executor, "peak", peak)
    report = tune(attach().name, cache, 6, model=make_problem("relu", (64, 256)))
    assert report.phases["cooling"] >= 0.05
    assert any("throttling" in note for note in report.notes)
    assert min(readings) > 0
