"""Attention and rotary embeddings are recognised in each spelling, and compute what was spelled."""

from dataclasses import replace

import numpy as np
import pytest
from networks import Net

from autotune.families import default_pick
from autotune.graph.outline import from_outline, to_outline
from autotune.graph.rewrites import ATTENTION, ROTARY, fuse
from autotune.graph.sites import Fusions
from autotune.ops import make_problem
from autotune.planning.model import Model, fusions_of
from autotune.planning.plan import Decisions, Planned
from autotune.runtime.picker import Picker

BATCH, HEADS, LENGTH, COUNT, DEPTH = 2, 4, 3, 5, 8
LOWEST = np.finfo(np.float32).min
SEEN = np.array([[0, 0, 0, 0, 0], [1, 1, 0, 1, 0], [1, 1, 1, 1, 1]], np.float32)


def by_head(net, name, length, heads=HEADS):
    return net.add("transpose", net.input(name, (BATCH, length, heads, DEPTH)), axes=(0, 2, 1, 3))


def merged(net, x):
    return net.add("reshape", x, to=(BATCH * HEADS, *net.shapes[x][2:]))


def apart(net, x):
    return net.add("reshape", x, to=(BATCH, HEADS, *net.shapes[x][1:]))


def turned(net, x):
    return net.add("transpose", x, axes=(0, 2, 1) if len(net.shapes[x]) == 3 else (0, 1, 3, 2))


def repeated(net, name):
    x = net.add("reshape", by_head(net, name, COUNT, 2), to=(BATCH, 2, 1, COUNT, DEPTH))
    return net.add("reshape", net.add("expand", x, to=(2, 1, 1)), to=(BATCH, HEADS, COUNT, DEPTH))


def operands(net):
    return by_head(net, "q", LENGTH), by_head(net, "k", COUNT), by_head(net, "v", COUNT)


def with_two_masks(net):
    q, k, v = operands(net)
    scores = net.add("div", net.add("matmul", q, turned(net, k)), 3.0)
    scores = net.add("add", net.input("bias", (HEADS, LENGTH, COUNT)), scores)
    return net.add("matmul", net.add("softmax", net.add("sub", scores, net.input("mask", (BATCH, 1, 1, COUNT)))), v)


def with_a_choice(net):
    """A filler that a score would show through, if it were added."""
    q, k, v = operands(net)
    scores = net.add("add", net.add("matmul", net.add("mul", q, 0.3), turned(net, k)), net.input("mask", (COUNT,)))
    scores = net.add("add", net.add("keep_if", scores, SEEN), (SEEN - 1) * 4)
    return net.add("matmul", net.add("softmax", net.add("max", scores, LOWEST)), v)


def grouped_and_guarded(net):
    q, k, v = by_head(net, "q", LENGTH), repeated(net, "k"), repeated(net, "v")
    k = apart(net, turned(net, merged(net, k)))
    scores = net.add("matmul", net.add("mul", q, 0.6), net.add("mul", k, 0.6))
    weights = net.add("softmax", net.add("add", scores, np.where(SEEN, 0, -np.inf)))
    is_nan = net.add("equal", net.add("less_equal", weights, np.inf), 0)
    return net.add("matmul", net.add("keep_unless", weights, is_nan), v)


def with_heads_in_the_batch(net):
    q, k, v = (merged(net, x) for x in operands(net))
    scores = net.add("add", net.add("matmul", q, turned(net, k)), net.input("bias", (BATCH * HEADS, 1, COUNT)))
    scores = merged(net, net.add("add", apart(net, scores), net.input("mask", (BATCH, 1, LENGTH, COUNT))))
    return apart(net, net.add("matmul", net.add("softmax", scores), v))


def model_of(spelling):
    net = Net()
    y = net.add("transpose", spelling(net), axes=(0, 2, 1, 3))
    return Model(net.done(net.add("softmax", net.add("reshape", y, to=(BATCH * LENGTH, HEADS * DEPTH)))))


def assert_fuses_alike(model):
    inputs = model.graph.random_inputs()
    (found,), (expected,) = (graph.reference(inputs).values() for graph in (fuse(model.graph), model.graph))
    np.testing.assert_allclose(found, expected, rtol=1e-5, equal_nan=False)


def ops(model, fusions=None):
    return [layer.problem.op for layer in model.network(fusions).layers]


@pytest.mark.parametrize("spelling", [with_two_masks, with_a_choice, grouped_and_guarded, with_heads_in_the_batch])
def test_attention_is_one_layer_with_no_copy_around_it(spelling):
    assert_fuses_alike(model := model_of(spelling))
    assert ops(model)[-2:] == ["attention", "softmax"] and not {"copy", "matmul"} & set(ops(model))
    assert ops(model, Fusions((ATTENTION,))).count("matmul") == 2
    outlined = Model(from_outline(to_outline(model.graph)), simplified=True)
    assert list(outlined.network().distinct) == list(model.network().distinct)


def test_weights_that_are_read_elsewhere_stay():
    q, k, v = operands(net := Net())
    weights = net.add("softmax", net.add("matmul", q, turned(net, k)))
    assert "attention" not in ops(Model(net.done(net.add("matmul", weights, v), weights)))


def test_a_plan_from_before_the_site_keeps_the_parts(cpu_machine):
    network = (model := model_of(with_two_masks)).network(Fusions((ATTENTION,)))
    picks = tuple(default_pick(layer.problem, cpu_machine.cpu) for layer in network.layers)
    stored = Planned(network, cpu_machine, Decisions(picks, ("exact",) * len(picks), Fusions(), "")).stored()
    assert model.network(fusions_of(replace(stored, fusions={}))).layers == network.layers


@pytest.mark.parametrize("form", ["turned copy", "halves", "the other way"])
@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_embeddings(form, interleaved):
    net, half = Net(), DEPTH // 2
    x, shape = by_head(net, "x", LENGTH), (BATCH, HEADS, LENGTH, half)
    a, b = (
        net.add("slice", x, axis=3, start=i if interleaved else i * half, size=half, step=1 + interleaved)
        for i in (0, 1)
    )
    cos, sin = (net.input(name, (LENGTH, half if form == "halves" else DEPTH)) for name in ("cos", "sin"))

    def joined(*parts):
        parts = [net.add("reshape", part, to=(*shape, 1)) for part in parts] if interleaved else parts
        return net.add("reshape", net.add("concat", *parts, axis=-1), to=net.shapes[x])

    def blend(op, first, second):
        return net.add(op, net.add("mul", first, cos), net.add("mul", sin, second))

    if form == "halves":
        y = joined(blend("sub", a, b), blend("add", b, a))
    else:
        y = blend("add", x, joined(net.add("neg", b), a) if form == "turned copy" else joined(b, net.add("neg", a)))
    assert_fuses_alike(model := Model(net.done(y)))
    assert (ops(model) == ["rotary"]) == (form != "the other way")
    assert "rotary" not in ops(model, Fusions((ROTARY,)))


@pytest.mark.parametrize("device", ["cpu", pytest.param("opencl", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("length", "guarded"), [(4, True), (40, False)])
def test_hidden_keys_and_queries_that_see_none(device, length, guarded, request, cache):
    """The masks hide whole blocks of keys: before those that are seen, after them, and all of them."""
    request.getfixturevalue(f"{device}_machine")
    shapes = [(1, 4, length, 8), (1, 2, 300, 8), (1, 2, 300, 8), (1,), (4, length, 300)]
    generator = np.random.default_rng(0)
    q, k, v, _, mask = (generator.standard_normal(shape, np.float32) for shape in shapes)
    mask[0, :, :290], mask[1, :, 10:], mask[2], mask[3, 1], mask[3, 2, 1:] = -np.inf, LOWEST, LOWEST, -np.inf, -np.inf
    given = q, k, v, np.full((1, 1, 1, 1), 0.5, np.float32), mask[None]
    expected = make_problem("attention", shapes, guarded=guarded).reference(*given)
    assert np.isnan(expected[0, 3, 1]).all() != guarded and np.isfinite(expected[0, :3]).all()
    found = Picker(cache, device).choose("attention", shapes, guarded=guarded)(*given)
    np.testing.assert_allclose(found, expected, atol=1e-5)
