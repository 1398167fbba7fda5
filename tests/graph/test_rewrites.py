import pytest
from networks import Net, random_network, worst_error

import autotune
from autotune.graph.rewrites import OPTIONAL, fuse, simplify
from autotune.graph.sites import Chooser, Fusions
from autotune.models import read_model
from autotune.planning.model import Model


def rewritten(graph, declined=()):
    """The fused graph's problems, once it is seen to compute the same."""
    fused, inputs = fuse(simplify(graph), Chooser(Fusions(declined))), graph.random_inputs()
    assert worst_error(fused.reference(inputs), graph.reference(inputs)) < 1e-6
    return [node.problem for node in fused.nodes]


def start(*shape):
    net = Net()
    return net, net.input("x", shape or (1, 8, 6, 6))


def tail(problem):
    return [link.operator.name for link in problem.post]


def test_constants_fold():
    net, x = start()
    scale = net.add("exp", net.add("transpose", net.random(1, 1, 1, 8), axes=(0, 3, 1, 2)))
    assert [problem.op for problem in rewritten(net.done(net.add("mul", scale, x)))] == ["mul"]


def test_norm_bias_residual_and_activation_fuse_into_the_convolution():
    net, x = start()
    (problem,) = rewritten(net.done(net.add("relu", net.add("add", x, net.norm(net.bias(net.conv(x, 8, 3)))))))
    assert problem.text == "conv2d 1x8x6x6 out_channels=8 kernel=3 padding=1 post=add:c,add:t,relu"


def test_a_shift_before_a_scale_keeps_its_order_where_no_weights_take_the_scale():
    net, x = start()
    (problem,) = rewritten(net.done(net.add("mul", net.add("sub", x, 1000.0), 1000.0)))
    assert (problem.op, tail(problem)) == ("add", ["mul"])


def test_a_tensor_that_others_read_is_not_fused_away():
    net, x = start()
    conv = net.conv(x, 8)
    assert [problem.op for problem in rewritten(net.done(net.norm(conv), conv))] == ["conv2d", "mul"]


def test_a_dense_layer_over_time_steps_is_one_product_with_its_tail():
    net, x = start(7, 2, 5)
    problems = rewritten(
        net.done(net.add("relu", net.add("add", net.add("matmul", x, net.random(5, 9)), net.random(9))))
    )
    assert [problem.text for problem in problems if problem.op != "reshape"] == ["matmul 14x5x9 post=add:c,relu"]


def test_a_scale_and_a_residual_fuse_across_the_transposes_around_a_dense_layer():
    net, x = start()
    mixed = net.add("matmul", net.add("transpose", x, axes=(0, 2, 3, 1)), net.random(8, 8))
    scaled = net.add("mul", net.add("transpose", mixed, axes=(0, 3, 1, 2)), net.random(8, 1, 1))
    problems = rewritten(net.done(net.add("add", x, scaled)))
    assert [p.text for p in problems if p.op not in ("reshape", "transpose")] == ["matmul 36x8x8 post=add:t"]


@pytest.mark.parametrize(
    ("name", "spell"),
    [
        ("silu", lambda n, x: n.add("mul", n.add("sigmoid", x), x)),
        ("hardswish", lambda n, x: n.add("mul", x, n.add("hardsigmoid", x))),
        (
            "hardswish",
            lambda n, x: n.add("div", n.add("mul", x, n.add("clip", n.add("add", x, 3.0), min=0, max=6)), 6.0),
        ),
        (
            "gelu",
            lambda n, x: n.add("mul", n.add("mul", x, n.add("add", n.add("erf", n.add("div", x, 2**0.5)), 1.0)), 0.5),
        ),
    ],
)
def test_spelled_out_activations_fuse(name, spell):
    net, x = start()
    (problem,) = rewritten(net.done(spell(net, net.conv(x, 8))))
    assert tail(problem) == [name]


def test_zero_padding_joins_the_convolution_and_other_padding_does_not():
    for value, ops in ((0, ["conv2d"]), (1, ["pad", "conv2d"])):
        net, x = start()
        padded = net.add("pad", x, before=(0, 0, 0, 1), after=(0, 0, 2, 0), value=value)
        assert [problem.op for problem in rewritten(net.done(net.conv(padded, 4, 3)))] == ops


@pytest.mark.parametrize("cumulative", [False, True])
def test_sibling_depthwise_branches_become_one_layer(cumulative):
    net, x = start()
    branches = []
    for dilation in (1, 2, 2):
        branch = net.depthwise(x, dilation=dilation, stride=2)
        branches.append(net.add("add", branch, branches[-1]) if cumulative and branches else branch)
    net.done(net.add("relu", net.norm(net.add("concat", *branches))))
    (problem,) = rewritten(net)
    assert (problem.op, problem["dilations"], problem["cumulative"]) == ("depthwise_branches", (1, 2, 2), cumulative)
    assert [problem.op for problem in rewritten(net, OPTIONAL)].count("conv2d") == 3


def test_sibling_pointwise_convolutions_become_one():
    net, x = start()
    a, b, c = (net.add("relu", net.bias(net.conv(x, width))) for width in (3, 5, 2))
    net.done(net.add("concat", net.depthwise(a), net.depthwise(b), c))
    widths = [p["out_channels"] for p in rewritten(net) if p.op == "conv2d" and p["kernel"] == (1, 1)]
    assert widths == [8, 2]


@pytest.mark.parametrize("groups", [2, 3])
def test_a_shuffle_before_a_convolution_moves_its_weights(groups):
    net, x = start(1, 12, 4, 4)
    net.done(net.depthwise(net.conv(net.add("shuffle", net.depthwise(x), groups=groups), 5)))
    assert {problem.op for problem in rewritten(net)} <= {"conv2d", "slice", "concat"}
    assert [layer.problem.op for layer in Model(net).network().layers[1:-1]] == ["conv2d"] * 3


@pytest.mark.parametrize(("half", "units"), [(8, 3), (5, 4), (18, 1)])
def test_a_stage_of_shuffle_units_copies_nothing(half, units, cache):
    net, x = start(1, 4, 6, 6)
    left, right = (net.conv(x, half) for _ in range(2))
    for _ in range(units + 1):
        mixed = net.add("shuffle", net.add("concat", left, right), groups=2)
        left, right = (net.add("slice", mixed, start=start, size=half) for start in (0, half))
        right = net.add("relu", net.conv(net.depthwise(net.bias(net.conv(right, half))), half))
    last = net.conv(net.add("relu", net.norm(net.depthwise(mixed, stride=2))), 8)
    net.done(net.add("reduce", net.add("add", last, net.conv(net.conv(mixed, 8), 8, stride=2)), axes=(2, 3)))
    session, inputs = autotune.load(net, cache, device="cpu"), net.random_inputs()
    assert {layer.op for layer in session.layers} == {"conv2d", "selected_conv2d", "reduce"}
    assert worst_error(session.run(inputs), net.reference(inputs)) < 1e-5


def test_an_average_and_a_pointwise_convolution_take_the_cheaper_order():
    net, x = start()
    assert [p.op for p in rewritten(net.done(net.add("avg_pool2d", net.conv(x, 4), kernel=2)))] == [
        "avg_pool2d",
        "conv2d",
    ]
    net, x = start()
    smooth = net.add("avg_pool2d", x, kernel=3, stride=1, padding=1)
    assert [p.op for p in rewritten(net.done(net.bias(net.conv(smooth, 4))))] == ["conv2d", "avg_pool2d"]


@pytest.mark.parametrize("kernel", [6, 1280])
def test_a_window_over_the_whole_image_is_a_reduction(kernel):
    net, x = start()
    pooled = net.add("avg_pool2d", x, kernel=kernel, ceil_mode=True)
    assert [node.op for node in simplify(net.done(pooled)).nodes] == ["reduce"]
    if kernel == 6:
        assert [problem.text for problem in rewritten(net)] == ["reduce 1x8x6x6 axes=2,3"]


def test_repeated_nodes_are_computed_once():
    net, x = start()
    first, second = (net.add("tanh", net.add("max_pool2d", x, kernel=2)) for _ in range(2))
    assert [problem.op for problem in rewritten(net.done(first, second))] == ["max_pool2d"]


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_keep_their_results(seed):
    graph = random_network(seed, 14)
    assert all(problem.op != "batch_norm" for problem in rewritten(graph))


@pytest.mark.parametrize("name", ["densenet121", "inception_v3", "squeezenet", "espnetv2"])
def test_concats_never_copy(name):
    copies = [layer for layer in Model(read_model(name)).network().layers if layer.problem.op == "copy"]
    assert copies == []


def test_the_digest_ignores_weights_and_names_but_not_shapes():
    def digest(seed, name, size):
        net = Net(name, seed)
        return Model(net.done(net.conv(net.input(name, (1, 4, size, size)), 4))).digest

    assert digest(0, "a", 6) == digest(1, "b", 6) != digest(0, "a", 7)


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("padding", [1, (2, 1, 0, 1), (0, 1, 2, 1)])
@pytest.mark.parametrize("is_read_outside", [False, True])
def test_residual_blocks_run_a_band_at_a_time(batch, padding, is_read_outside, monkeypatch):
    for name in ("WIDE_BYTES", "BAND_BYTES", "RESIDUAL_BYTES"):
        monkeypatch.setattr(f"autotune.graph.rewrites.bands.{name}", 20_000)
    monkeypatch.setattr("autotune.graph.rewrites.bands.MOST_REPEATED", 3)
    net, x = start(batch, 4, 61, 10)
    x = first = net.conv(x, 32, 3)
    for _ in range(2):
        x = net.add("add", net.conv(net.add("relu", net.conv(x, 16, 3, padding=padding)), 32, 3, padding=padding), x)
    net.done(net.conv(x, 4, 3, stride=2), *[first] * is_read_outside)
    assert len(rewritten(net)) > 4 * len(rewritten(net, ["bands", "residual_bands"]))
    banded = Model(net).network(Fusions(("bands",)))
    whole = [layer.problem.op for layer in banded.layers if layer.result.shape == net.shapes[x]]
    assert whole == ["conv2d", "copy"] * is_read_outside


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("pool", ["max_pool2d", "avg_pool2d"])
def test_wide_tensors_are_made_a_band_at_a_time(batch, pool, monkeypatch):
    for name, value in (("WIDE_BYTES", 20_000), ("BAND_BYTES", 20_000), ("MOST_REPEATED", 3)):
        monkeypatch.setattr(f"autotune.graph.rewrites.bands.{name}", value)
    net, x = start(batch, 4, 37, 10)
    wide = net.add("relu", net.bias(net.conv(x, 64, 3, padding=(2, 1, 0, 1))))
    wide = net.add("mul", net.depthwise(wide, dilation=2), net.input("gate", (37, 1)))
    wide = net.add(pool, wide, kernel=3, stride=(1, 2), padding=1, ceil_mode=pool == "max_pool2d")
    net.done(net.add("add", net.conv(wide, 4, stride=2), net.input("skip", (batch, 4, 19, 3))))
    assert len(rewritten(net)) > 4 * len(rewritten(net, ["bands"]))
    banded, whole = (Model(net).network(Fusions(declined)) for declined in ((), ("bands",)))
    assert max(banded.buffer_sizes.values()) < max(whole.buffer_sizes.values()) / 2
    assert sum(layer.problem.op == "copy" for layer in banded.layers) == 1  # to the output's own layout
