"""TFLite's branches and loops, and sizes that the data decide, against LiteRT."""

import sys

import numpy as np
import pytest
from models.test_bad_input import refusal
from models.tflite_models import Network, assert_same, check, in_litert, noise

import autotune
from autotune.graph.lowering import lower
from autotune.models import read_model

ZERO, ONE = np.int32(0), np.int32(1)


def is_below(net, x, limit):
    return net.add("LESS", [x, limit], net.tensor((), "bool"), "Less")


def largest(net, x):
    return net.add("REDUCE_MAX", [x, [0, 1]], net.tensor(), "Reducer")


def looping(net, first, test, turn):
    """`test` and `turn` take a subgraph and its inputs, which are like the tensors `first`."""
    like, numbers = [net.graph.tensors[x] for x in first], []
    for make in (lambda *given: [test(*given)], turn):
        numbers.append(len(net.model.subgraphs))
        part = Network(net)
        part.graph.outputs = make(part, *(part.input(x.shape, type=x.type) for x in like))
    outputs = [net.tensor(x.shape, type=x.type) for x in like]
    return net.add("WHILE", first, outputs, "While", condSubgraphIndex=numbers[0], bodySubgraphIndex=numbers[1])


def recurrent_network(steps=5, by_slices=True):
    """As TensorFlow converts a Keras RNN, with either of its spellings of a list."""

    def turn(net, step, state, states, xs):
        after = net.add("ADD", [step, ONE], None, "Add")
        total = net.add("FULLY_CONNECTED", [state, noise(3, 3), -1], None, "FullyConnected")
        state = net.add("TANH", [net.add("ADD", [total, net.add("GATHER", [xs, step], None, "Gather")], None, "Add")])
        row, pack = net.add("RESHAPE", [state, [1, 1, 3]]), {"options": "Pack", "valuesCount": 3}

        def place(first, rest):
            return net.add("PACK", [first, np.int32(rest), np.int32(rest)], net.tensor((3,), "int32"), **pack)

        if not by_slices:
            return [after, state, net.add("DYNAMIC_UPDATE_SLICE", [states, row, place(step, 0)]), xs]
        bounds = ([0, 0, 0], place(step, -1)), (place(after, 0), [-1, -1, -1])
        ends = [net.add("SLICE", [states, *own], net.tensor((1, 1, 3), shapeSignature=[-1, 1, 3])) for own in bounds]
        return [after, state, net.add("CONCATENATION", [ends[0], row, ends[1]], None, "Concatenation"), xs]

    net = Network()
    first = [net.constant(x) for x in (ZERO, np.zeros((1, 3), "f4"), np.zeros((steps, 1, 3), "f4"))]
    made = looping(
        net, [*first, net.input((steps, 1, 3))], lambda net, step, *_: is_below(net, step, np.int32(steps)), turn
    )
    net.graph.outputs = made[:3]
    return net


@pytest.mark.parametrize("by_slices", [True, False])
def test_a_loop_of_known_turns_is_unrolled_and_copies_neither_lists_nor_weights(tmp_path, by_slices):
    network = lower(check(recurrent_network(9, by_slices), tmp_path))
    assert all(np.prod(layer.problem.result) <= 3 for layer in network.layers)
    assert sum(values.shape == (3, 3) for values in network.constants.values()) == 1


def branching_network():
    net = Network()
    for kind in ("TANH", "EXP"):
        part = Network(net)
        x, other = part.input((2, 3)), part.input((2, 3))
        part.graph.outputs = [
            part.add(kind, [x]),
            other if kind == "TANH" else part.add("SLICE", [other, [0, 1], [1, 2]], part.tensor((1, 2))),
        ]
    x = net.input((2, 3), name="x")
    inputs = [is_below(net, largest(net, x), np.float32(1)), x, net.add("NEG", [x])]
    net.add("IF", inputs, [net.tensor((2, 3)) for _ in range(2)], "If", thenSubgraphIndex=1, elseSubgraphIndex=2)
    return net


def growing_network():
    def turn(net, count, x, factor):
        x = net.add("MUL", [net.add("ABS", [x]), factor], None, "Mul")
        return [net.add("ADD", [count, ONE], None, "Add"), x, factor]

    net = Network()
    first = [net.constant(ZERO), net.input((2, 3), name="x"), net.constant(np.float32(1.5))]
    net.graph.outputs = looping(net, first, lambda net, _, x, __: is_below(net, largest(net, x), np.float32(9)), turn)[
        :2
    ]
    return net


def masking_network():
    net = Network()
    x = net.input((2, 3), name="x")
    places = net.add("WHERE", [net.add("RELU", [x])], net.tensor((1, 2), "int64"))
    values = net.add("GATHER_ND", [x, places], net.tensor((1,)))
    count = net.add(
        "CAST", [net.add("RELU", [net.add("SUM", [x, [0, 1]], net.tensor(), "Reducer")])], net.tensor((), "int32")
    )
    count = net.add("RESHAPE", [net.add("MAXIMUM", [net.add("MINIMUM", [count, np.int32(3)]), ONE]), [1]])
    net.graph.outputs = [
        places,
        values,
        net.add("SLICE", [np.float32([4, 5, 6]), [0], count], net.tensor((1,), shapeSignature=[-1])),
    ]
    return net


SAMPLES = [{"x": np.float32(x)} for x in (noise(2, 3) / 9, abs(noise(2, 3)) * 30, np.eye(2, 3) * 2 - 0.5)]


@pytest.mark.parametrize("make", [branching_network, growing_network, masking_network])
def test_what_the_data_decide_needs_no_litert(tmp_path, cache, monkeypatch, make):
    path = make().saved(tmp_path)
    expected = [in_litert(path, inputs) for inputs in SAMPLES]
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    session = autotune.load(path, cache, device="cpu")
    for inputs, outputs in zip(SAMPLES, expected, strict=True):
        assert_same(session.run(inputs), outputs)
    assert not session.notes


@pytest.mark.slow
def test_a_long_loop_stays_one(tmp_path, cache):
    session = autotune.load(path := recurrent_network(300, by_slices=False).saved(tmp_path), cache, device="cpu")
    inputs = session.random_inputs()
    assert len(session.layers) < 100
    assert_same(session.run(inputs), in_litert(path, inputs), error=1e-3)


def test_at_fixed_sizes_litert_stands_for_such_a_model(tmp_path):
    graph = read_model(path := branching_network().saved(tmp_path))
    assert {"tanh", "exp"} <= {node.op for node in graph.nodes}
    assert_same(graph.head.open(1)(graph.reference(SAMPLES[0])), in_litert(path, SAMPLES[0]))


def test_a_known_condition_picks_its_branch(tmp_path):
    net = branching_network()
    net.graph.operators[-1].inputs[0] = net.constant(np.array(False))
    assert "tanh" not in {node.op for node in check(net, tmp_path).nodes}


def test_a_layer_that_is_not_read_is_named_inside_a_subgraph(tmp_path):
    net = branching_network()
    net.model.operatorCodes[0].builtinCode = net.model.operatorCodes[0].deprecatedBuiltinCode = 103
    assert "UNIQUE" in refusal(net.saved(tmp_path))


def test_a_subgraph_that_calls_itself_is_refused(tmp_path):
    net = growing_network()
    net.model.subgraphs[2].operators.append(net.graph.operators[0])
    net.graph.operators[0].builtinOptions.bodySubgraphIndex = 0
    net.graph.outputs, net.graph.inputs = net.graph.operators[0].outputs, net.graph.operators[0].inputs
    assert "deep" in refusal(net.saved(tmp_path))
