"""Each finding on a model that calls for it. The remedies are really built and run; the clock is then replaced."""

from dataclasses import astuple, replace

import numpy as np
import pytest
from networks import Net

import autotune
from autotune.explanation import roofs, sides
from autotune.explanation.explanation import explain
from autotune.explanation.findings import batches, finding, reshaping
from autotune.explanation.subject import Subject
from autotune.explanation.timer import PlanTimer
from autotune.explanation.verdict import Side, Split
from autotune.ops import make_problem
from autotune.ops.fallback import Subgraph
from autotune.runtime.run_options import RunOptions
from autotune.tuning.stages.threads import threads_of


class Sorted(Subgraph):
    framework, operators, result = "numpy", ("Sort",), (1, 16, 6, 6)

    def open(self, threads):
        return lambda x: np.sort(x, axis=1)


@pytest.fixture
def findings(monkeypatch, cache):
    """`alone(problem)` and `whole(planned)` give the milliseconds that remedies are found to take."""
    monkeypatch.setattr(sides, "SECONDS", 0.05)
    monkeypatch.setattr(roofs, "SIZES", roofs.SIZES[3:5])
    monkeypatch.setattr(finding, "TRIAL_SECONDS", 0)
    time, time_alone = PlanTimer.time, PlanTimer.time_alone

    def findings(model, alone=lambda problem: 1, whole=lambda planned: 1, device="cpu", **request):
        def fixed(self, runners, seconds):
            return 0 * time(self, runners, 0) + [whole(runner.planned) for runner in runners]

        def fixed_alone(self, layers, planned, seconds=0):
            return 0 * time_alone(self, layers, planned, 0) + [alone(problem) for problem, _ in layers]

        monkeypatch.setattr(PlanTimer, "time", fixed)
        monkeypatch.setattr(PlanTimer, "time_alone", fixed_alone)
        subject = Subject(RunOptions(model, str(cache), device=device, shipped=False, **request))
        found = explain(subject, subject.model.graph.random_inputs())
        assert not [note for note in found.notes if "could not" in note]
        return {one.kind: one for one in found.findings}

    return findings


def one_convolution(channels, size=40):
    net = Net()
    y = net.conv(net.input("x", (1, 3, size, size)), channels, 5)
    return net.done(net.add("transpose", y, axes=(0, 2, 3, 1)))


def test_a_dense_layer_applied_row_by_row(findings):
    net = Net()
    weights = net.constant(net.random(128, 512))
    graph = net.done(*(net.add("matmul", net.input(f"x{step}", (1, 128)), weights) for step in range(5)))
    found = findings(graph, alone=lambda problem: 1 + problem.shapes[0][0] / 4)["one row at a time"]
    assert "applies it 5 times" in found.remedy
    assert (found.gain.before_ms, found.gain.after_ms, found.gain.measured) == (6.25, pytest.approx(2.25), True)


def test_a_dominant_layer_whose_channels_waste_lanes(findings, cpu_machine):
    lanes = cpu_machine.cpu.lanes
    found = findings(one_convolution(lanes + 1), alone=lambda problem: -(-problem["out_channels"] // lanes))
    assert f"cut it to {lanes}" in found["wasted lanes"].remedy
    assert f"{lanes // 2} output channels in place of {lanes + 1}" in found["dominant layer"].remedy
    assert found["dominant layer"].remedy.startswith("Its kernel has not been searched")
    assert found["wasted lanes"].gain.saved_ms == found["dominant layer"].gain.saved_ms == 1


def test_a_smaller_layer_is_not_advised_where_it_is_no_faster(findings):
    assert "saves nothing" in findings(one_convolution(16), alone=lambda problem: 1)["dominant layer"].remedy


def test_a_dominant_change_of_layout(findings):
    net = Net()
    graph = net.done(net.add("transpose", net.input("x", (1, 32, 16, 16)), axes=(0, 2, 3, 1)))
    found = findings(graph, alone=lambda problem: 3 if problem.layout else 1)["dominant layer"]
    assert "only changes the layout" in found.remedy
    assert found.gain.saved_ms == 2


@pytest.mark.parametrize("pays", [False, True])
def test_threads_that_do_not_pay(findings, cpu_machine, pays):
    if cpu_machine.cpu.threads < 2:
        pytest.skip("there is only one core")
    found = findings(
        one_convolution(16, 96), whole=lambda planned: threads_of(planned.decisions.picks[0]) ** (-1 if pays else 1)
    )
    assert "wasted lanes" not in found
    assert ("threads" not in found) if pays else ("--threads 1" in found["threads"].remedy)


def test_an_operator_that_falls_back(findings):
    net = Net()
    graph = net.done(net.add("fallback", net.input("x", (1, 16, 6, 6)), runs=Sorted()))
    found = findings(graph, alone=lambda problem: 0)["fallback"]
    assert "Sort falls back to numpy" in found.problem
    assert (found.gain.saved_ms, found.gain.measured) == (found.gain.before_ms, False)


def test_a_batch_that_cannot_be_measured_is_called_an_estimate(findings, opencl_machine, monkeypatch):
    def costs(name, *rest):
        split = Split(compute=1, launch=0) if name == "cpu" else Split(compute=0.1, launch=5)
        return replace(measured(name, *rest), side=Side(name, sum(astuple(split)), split, samples_ms=[1]))

    measured, net = sides._measured, Net()
    monkeypatch.setattr(sides, "_measured", costs)
    monkeypatch.setattr(batches, "ALLOWED_SECONDS", 1000)
    graph = net.done(net.add("max_pool2d", net.input("x", (1, 16, 1, 4)), kernel=(1, 2)))
    found = findings(graph, alone=lambda problem: 0, device="opencl")["batch"]
    assert "an estimate from the split and from" in found.problem
    assert "cannot be read at another batch size" in found.problem
    assert (found.remedy, found.gain.measured) == ("Stay on the CPU.", False)


def test_the_batch_at_which_opencl_starts_to_win(findings, opencl_machine, tmp_path, monkeypatch):
    def whole(planned):
        batch = planned.network.layers[0].problem.shapes[0][0]
        return 10 + batch if planned.decisions.picks[0].backend == "opencl" else 3 * batch

    def cpu_first(name, runner, wall, *rest):
        return measured(name, runner, whole(runner.planned), *rest)

    measured, net = sides._measured, Net()
    monkeypatch.setattr(sides, "_measured", cpu_first)
    monkeypatch.setattr(batches, "ALLOWED_SECONDS", 1000)
    autotune.save_onnx(net.done(net.add("relu", net.input("x", (1, 64)))), tmp_path / "m.onnx")
    found = findings(str(tmp_path / "m.onnx"), whole=whole, device="opencl")["batch"]
    assert "OpenCL starts to win at a batch of 8" in found.problem
    assert (found.gain.before_ms, found.gain.after_ms) == (24, pytest.approx(18))


@pytest.mark.parametrize(
    ("text", "channels", "wider"),
    [
        ("conv2d 1x8x4x4 out_channels=8 kernel=1 groups=4 post=add:c", 2, (1, 64, 4, 4)),
        ("conv2d 1x6x4x4 out_channels=6 kernel=3 groups=6", 6, (1, 16, 2, 2)),
        ("matmul 3x8x5", 5, (3, 16)),
        ("avg_pool2d 1x3x4x4 kernel=2 stride=2", 3, (1, 16, 2, 2)),
    ],
)
def test_a_layer_with_other_channels(text, channels, wider):
    problem = make_problem(*text.split(" ", 1))
    assert (reshaping.vector_channels(problem), reshaping.with_channels(problem, 16).result) == (channels, wider)
