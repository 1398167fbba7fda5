"""A 1×1 convolution at a model's end uses the caller's array as it is."""

from dataclasses import replace

import numpy as np
import pytest
from networks import Net

import autotune
from autotune.cache import Contents
from autotune.cache.migration import in_format_1
from autotune.families import default_pick
from autotune.graph.sites import ENDS, Fusions
from autotune.planning.model import Model
from autotune.planning.plan import Decisions, Planned


def alone(net, x):
    return net.add("relu", net.bias(net.conv(x, 5)))


def at_both_ends(net, x):
    return net.add("reshape", net.conv(net.depthwise(net.conv(x, 17)), 3), to=(2, 3, 63))


def with_a_residual(net, x):
    x = net.conv(x, 16)
    return net.add("add", net.conv(net.depthwise(x), 16), x)


def built(spelling):
    net = Net()
    return net.done(spelling(net, net.input("x", (2, 19, 7, 9))))


def copies(network):
    return sum(layer.problem.op == "copy" for layer in network.layers)


@pytest.mark.parametrize(("spelling", "left"), [(alone, 0), (at_both_ends, 0), (with_a_residual, 1)])
def test_ends_need_no_copy(spelling, left, cache):
    model = Model(net := built(spelling))
    assert (copies(model.network()), copies(model.network(Fusions((ENDS,))))) == (left, 2)
    inputs = net.random_inputs()
    found = autotune.load(net, device="cpu", cache=cache).run(inputs)["y"]
    np.testing.assert_allclose(found, net.reference(inputs)["y"], atol=1e-5)


@pytest.mark.parametrize("declined", [(), (ENDS,)])
def test_a_plan_has_its_copies_if_it_is_from_before_the_site(declined, cpu_machine):
    network = (model := Model(built(alone))).network(Fusions(declined))
    picks = tuple(default_pick(layer.problem, cpu_machine.cpu) for layer in network.layers)
    stored = Planned(network, cpu_machine, Decisions(picks, ("exact",) * len(picks), Fusions(), "")).stored()
    assert model.network(model.fusions_of(replace(stored, fusions={}) if declined else stored)).layers == network.layers
    (contents := Contents()).plans[model.key(cpu_machine, "cpu")] = replace(stored, declined=declined)
    assert len(in_format_1(contents).plans) == len(declined)  # the first release knows only the form with copies
