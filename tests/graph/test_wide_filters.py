import numpy as np

from autotune.graph import Graph
from autotune.graph.rewrites import simplify


def test_a_wide_filter_of_one_channel_becomes_one_of_sixteen():
    graph = Graph("blur")
    weights = np.random.default_rng(0).standard_normal((1, 1, 11, 21))
    graph.outputs["y"] = graph.add("conv2d", graph.input("x", (2, 1, 13, 37)), weights, padding=(1, 2, 3, 4))
    simplified, inputs = simplify(graph), graph.random_inputs()
    assert [node.problem["out_channels"] for node in simplified.nodes if node.op == "conv2d"] == [16]
    np.testing.assert_allclose(simplified.reference(inputs)["y"], graph.reference(inputs)["y"], atol=1e-9)
