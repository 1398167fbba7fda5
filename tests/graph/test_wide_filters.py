import numpy as np
import pytest

from autotune.graph import Graph
from autotune.graph.rewrites import fuse, simplify
from autotune.models.builder import Builder
from autotune.models.windows import conv_transpose
from autotune.planning.model import Model


@pytest.mark.parametrize(("step", "width"), [(1, 37), (2, 37), (2, 46), (2, 47)])
def test_a_wide_filter_of_one_channel_becomes_one_of_sixteen(step, width):
    graph = Graph("blur")
    weights = np.random.default_rng(0).standard_normal((1, 1, 11, 21))
    x = graph.input("x", (2, 1, 13, width))
    graph.outputs["y"] = graph.add("conv2d", x, weights, stride=(1, step), padding=(1, 2, 3, 4))
    simplified, inputs = fuse(simplify(graph)), graph.random_inputs()
    assert [node.problem["out_channels"] for node in simplified.nodes if node.op == "conv2d"] == [16]
    np.testing.assert_allclose(simplified.reference(inputs)["y"], graph.reference(inputs)["y"], atol=1e-9)


def test_a_line_of_one_channel_is_made_eight_columns_at_a_time():
    graph, weights = Graph("sound"), np.random.default_rng(0).standard_normal((1, 9, 1, 7))
    graph.outputs["y"] = graph.add("conv2d", graph.input("x", (2, 9, 1, 25)), weights, padding=(0, 1, 0, 4))
    simplified, inputs = fuse(simplify(graph)), graph.random_inputs()
    assert [node.problem["out_channels"] for node in simplified.nodes if node.op == "conv2d"] == [8]
    np.testing.assert_allclose(simplified.reference(inputs)["y"], graph.reference(inputs)["y"], atol=1e-9)


def test_the_phases_of_a_transposed_convolution_along_a_line_are_not_moved():
    build, weights = Builder("upsampling"), np.random.default_rng(0).standard_normal((6, 8, 1, 8))
    how = {"stride": (1, 4), "dilation": (1, 1), "groups": 1, "crop": (0, 2), "size": (1, 40)}
    y = conv_transpose(build, build.input("x", (2, 6, 1, 10)), weights, np.arange(8.0), **how)
    graph = build.finish({"y": build.add("conv2d", y, weights[:, :, :, :3])})
    inputs, layers = graph.random_inputs(), Model(graph).network().layers
    assert [layer.problem.op for layer in layers] == ["copy", "conv2d", "conv2d", "copy"]  # to and from channels last
    np.testing.assert_allclose(simplify(graph).reference(inputs)["y"], graph.reference(inputs)["y"], atol=1e-9)
