import numpy as np
import pytest
from networks import Net, worst_error

import autotune
from autotune.errors import InputError
from autotune.ops.fallback import Subgraph


class Sorted(Subgraph):
    framework, operators, result = "numpy", ("Sort",), (1, 16, 6, 6)

    def open(self, threads):
        return sort_channels


def sort_channels(x, bias):
    if np.isnan(x).any():
        raise InputError("cannot sort NaN")
    return np.sort(x, axis=1) + bias


def network():
    net = Net()
    x = net.conv(net.input("x", (1, 3, 6, 6)), 16, 3)
    return net.done(net.conv(net.add("relu", net.add("fallback", x, net.random(16, 1, 1), runs=Sorted())), 8))


@pytest.mark.parametrize("backend", ["cpu", "opencl"])
def test_a_layer_of_another_framework_runs_between_ours(backend, request, cache):
    request.getfixturevalue(f"{backend}_machine")
    graph = network()
    inputs = graph.random_inputs()
    session = autotune.load(graph, cache, device=backend, placement=backend)
    assert worst_error(session.run(inputs), graph.reference(inputs)) < 1e-5
    assert [layer.backend for layer in session.layers if layer.op == "fallback"] == ["cpu"]


def test_its_error_reaches_the_caller_and_the_session_goes_on(cache):
    graph = network()
    inputs, session = graph.random_inputs(), autotune.load(graph, cache, device="cpu")
    with pytest.raises(InputError, match="cannot sort NaN"):
        session.run({"x": np.full((1, 3, 6, 6), np.nan)})
    assert worst_error(session.run(inputs), graph.reference(inputs)) < 1e-5


def test_number_formats_are_chosen_around_it(cache):
    report = autotune.tune(network(), device="cpu", budget=3, cache=cache, precision="auto", only_retime=True)
    assert report.max_error < 0.01 and report.fallback
    session, inputs = autotune.load(network(), cache, "cpu", precision="auto"), network().random_inputs()
    assert worst_error(session.run(inputs), network().reference(inputs)) < 0.01


def test_the_other_layers_are_tuned(cache):
    report = autotune.tune(network(), device="cpu", budget=3, cache=cache)
    assert report.max_error < 1e-5
    assert {layer.origin for layer in autotune.load(network(), cache, device="cpu").layers} == {"exact"}
