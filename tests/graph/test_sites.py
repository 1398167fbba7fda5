"""A decision stays with its site through changes elsewhere, and reaches no other."""

from dataclasses import replace
from itertools import product

import pytest
from networks import Net, worst_error

from autotune.cache import Contents
from autotune.graph.rewrites import OPTIONAL, fuse, simplify
from autotune.graph.sites import FUSED, SEPARATE, Chooser, Fusions, kind_of
from autotune.planning.model import Model
from autotune.planning.plan import Decisions, Planned
from autotune.planning.planner import decide, stored_plan
from autotune.selection.lookup import Knowledge


def siblings(net, x):
    return net.add("concat", *(net.depthwise(net.conv(x, width)) for width in (3, 5)))


def depthwise_branches(net, x):
    return net.add("concat", net.depthwise(x), net.depthwise(x, dilation=2))


def preactivation(net, x):
    return net.depthwise(net.conv(net.add("relu", net.norm(x)), 8))


def shuffles(net, x):
    mixed = net.add("shuffle", net.add("concat", net.conv(x, 4, 3), net.conv(x, 4, 5)), groups=2)
    return net.add("add", *(net.conv(net.add("slice", mixed, start=start, size=4), 8) for start in (0, 4)))


def attention(net, x):
    return net.add("matmul", net.add("softmax", net.add("matmul", x, net.add("transpose", x, axes=(0, 1, 3, 2)))), x)


def rotary(net, x):
    a, b = (net.add("slice", x, axis=3, start=start, size=3) for start in (0, 3))
    turned = net.add("concat", net.add("neg", b), a, axis=3)
    return net.add("add", net.add("mul", x, net.add("tanh", x)), net.add("mul", turned, net.add("sigmoid", x)))


def bands(net, x):
    return net.conv(net.add("relu", net.conv(x, 512, 3)), 4)


def residual_bands(net, x):
    x = net.conv(x, 128)
    return net.add("add", net.depthwise(net.depthwise(x)), x)


def ends(net, x):
    return net.conv(x, 4)


def side_by_side(*blocks, seed=0):
    """Each block has an input of its own, of the width that goes with it."""
    net = Net(seed=seed)
    return net.done(*(block(net, net.input(f"x{i}", (1, width, 12, 6))) for i, (block, width) in enumerate(blocks)))


def knowing(model, machine, stored):
    contents = Contents()
    contents.plans[model.key(machine, "cpu")] = stored
    return Knowledge(contents, shipped=False)


def plan_of(model, machine, fusions=None):
    """Each layer has a configuration that no default has, and that those near it do not have either."""
    network, picks = model.network(fusions), []
    for index, layer in enumerate(network.layers):
        usual = Knowledge(Contents(), shipped=False).best(layer.problem, machine.cpu).pick
        points = usual.family.points(layer.problem, machine.cpu)
        others = [points.config(i) for i in range(min(len(points), 20)) if points.config(i) != usual.config]
        picks.append(usual.family.pick(layer.problem, machine.cpu, others[index % len(others)]))
    decisions = Decisions(tuple(picks), ("exact",) * len(picks), fusions or Fusions(), machine.cpu.core_set)
    return Planned(network, machine, decisions)


@pytest.fixture
def machine(cpu_machine):
    return cpu_machine.core_sets()[0]


@pytest.mark.parametrize("kind", OPTIONAL)
def test_each_site_is_decided_by_itself_and_keeps_the_results(kind, monkeypatch):
    for name, value in (
        ("WIDE_BYTES", 20_000),
        ("BAND_BYTES", 30_000),
        ("RESIDUAL_BYTES", 20_000),
        ("MOST_REPEATED", 3),
    ):
        monkeypatch.setattr(f"autotune.graph.rewrites.bands.{name}", value)
    net = side_by_side((globals()[kind], 4), (globals()[kind], 4))
    inputs, forms = net.random_inputs(), set()
    sites = [site for site in Model(net).network().fusions if kind_of(site.id) == kind]
    assert [site.alternatives for site in sites] == [(FUSED, SEPARATE)] * 2
    for choices in product((FUSED, SEPARATE), repeat=2):
        chooser = Chooser(Fusions.of((), {site.id: choice for site, choice in zip(sites, choices, strict=True)}))
        fused = fuse(simplify(net), chooser)
        assert tuple(chooser.chosen[site] for site in sites) == choices
        assert worst_error(fused.reference(inputs), net.reference(inputs)) < 1e-6
        forms.add(tuple((node.problem, node.name in fused.writing_planes) for node in fused.nodes))
    assert len(forms) == 4


def test_ids_outlive_new_weights_a_new_order_and_an_edit_elsewhere():
    blocks = [(siblings, 4), (depthwise_branches, 6), (preactivation, 8), (shuffles, 10)]
    before = Model(side_by_side(*blocks)).network()
    after = Model(side_by_side((siblings, 12), *reversed(blocks), seed=1)).network()
    assert len(before.fusions) == 4 and before.fusions.keys() < after.fusions.keys()
    problems = [dict(zip(n.kernel_sites, (a.problem for a in n.layers), strict=True)) for n in (before, after)]
    assert len(problems[0]) == len(before.layers) and problems[0].items() < problems[1].items()


def test_an_edited_model_keeps_the_fusions_that_were_decided(machine):
    tuned = Model(side_by_side((siblings, 4), (siblings, 3), (preactivation, 8)))
    joined = max((site for site in tuned.network().fusions if kind_of(site.id) == "siblings"), key=lambda site: site.id)
    stored = plan_of(tuned, machine, Fusions.of(OPTIONAL, {joined.id: FUSED})).stored()
    edited = Model(side_by_side((preactivation, 10), (preactivation, 8), (siblings, 3), (siblings, 4)))
    taken = decide(edited, machine, "cpu", knowing(tuned, machine, stored)).network.fusions
    assert {site.id: taken.pop(site) for site in tuned.network().fusions} == stored.fusions
    assert list(taken.values()) == [FUSED]  # the new site, as in a model that was never tuned


def test_equal_sites_that_were_decided_differently_say_nothing_of_an_edited_model(machine):
    tuned = Model(side_by_side((siblings, 4), (siblings, 4)))
    first, _ = tuned.network().fusions
    stored = plan_of(tuned, machine, Fusions.of(OPTIONAL, {first.id: FUSED})).stored()
    edited = Model(side_by_side((siblings, 4)))  # which of the two is left?
    assert decide(edited, machine, "cpu", knowing(tuned, machine, stored)).network.fusions == {first: SEPARATE}


def two_equal_layers():
    net = Net()
    x, y = (net.conv(net.input(name, (1, 8, 12, 12)), 8, 3) for name in "xy")
    return Model(net.done(net.conv(x, 16, 3), net.conv(y, 24, 3)))


def test_a_plan_serves_whichever_order_its_layers_had(machine):
    planned = plan_of(model := two_equal_layers(), machine)
    stored = planned.stored()
    first, second = next(at for problem, at in planned.network.distinct.items() if problem.op == "conv2d")
    assert planned.decisions.picks[first] != planned.decisions.picks[second]
    knowledge = knowing(model, machine, replace(stored, layers=stored.layers[::-1]))
    assert stored_plan(model, machine, "cpu", knowledge).decisions == planned.deciding(flush_period=0).decisions


def test_a_layer_that_a_plan_lacks_is_looked_up_and_the_others_keep_their_kernels(machine):
    planned = plan_of(model := two_equal_layers(), machine)
    stored = planned.stored()
    knowledge = knowing(model, machine, replace(stored, layers=stored.layers[1:]))
    found = decide(model, machine, "cpu", knowledge).decisions
    assert found.picks[1:] == planned.decisions.picks[1:] and set(found.reasons[1:]) == {"exact"}
    assert found.reasons[0] == "default" and stored_plan(model, machine, "cpu", knowledge) is None
