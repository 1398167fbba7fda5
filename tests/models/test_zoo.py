import subprocess
import sys

import numpy as np
import onnx
import pytest
from marks import slow
from models.onnx_models import relative_error, run_onnxruntime

from autotune.errors import InputError
from autotune.models import ZOO, read_model, save_onnx

# Parameters and G multiply-adds as torchvision lists them.
TORCHVISION = {
    "shufflenet_v2": (2_278_604, 0.145),
    "squeezenet": (1_235_496, 0.349),
    "mobilenet_v2": (3_504_872, 0.301),
    "resnet18": (11_689_512, 1.814),
    "resnet34": (21_797_672, 3.664),
    "resnet50": (25_557_032, 4.089),
    "resnet101": (44_549_160, 7.801),
    "resnet152": (60_192_808, 11.514),
    "densenet121": (7_978_856, 2.834),
    "densenet161": (28_681_000, 7.728),
    "densenet169": (14_149_480, 3.360),
    "densenet201": (20_013_928, 4.291),
    "inception_v3": (27_161_264 - 3_326_696, 5.713),  # less the auxiliary classifier, which only training runs
}
SMALL = {"espnetv2_seg": "1x3x160x160", "inception_v3": "1x3x107x107", "crnn": "2x3x32x40"}
# These repeat the blocks of a smaller relative, and take seconds to write and load.
HEAVY = {"resnet34", "resnet101", "resnet152", "densenet161", "densenet169", "densenet201"}


def small(name):
    return read_model(name, {None: SMALL.get(name, "1x3x64x64")})


def parameters(graph):
    return sum(value.size for name, value in graph.constants.items() if ".running_" not in name)


def multiply_adds(graph, *ops):
    return sum(node.problem.flops for node in graph.nodes if node.op in ops) // 2


def every_tensor(graph, inputs):
    """In fp32, which is quicker."""
    values = {**graph.constants, **inputs}
    for node in graph.nodes:
        values[node.name] = node.problem.reference(*(values[t] for t in node.inputs)).astype(np.float32)
    return values


@pytest.mark.parametrize("name", TORCHVISION)
def test_counts_are_torchvisions(name):
    graph = read_model(name)
    assert (parameters(graph), round(graph.flops / 2e9, 3)) == TORCHVISION[name]
    assert (graph.inputs, graph.output_shapes) == (["input"], {"output": (1, 1000)})


def test_counts_of_espnetv2():
    graph = read_model("espnetv2")
    unused_shortcut = (3 * 3 * 9 + 3 * 3) + (3 * 512 + 2 * 512)  # published with level 5, and never run
    assert round((parameters(graph) + unused_shortcut) / 1e6, 2) == 1.67
    assert round(multiply_adds(graph, "conv2d") / 1e6, 2) == 85.72


def test_espnetv2_dilations():
    graph = read_model("espnetv2")
    dilation = {node.name: node.problem["dilation"][0] for node in graph.nodes if node.op == "conv2d"}
    expected = {"3.2": [1, 2, 3, 4], "4.down": [1, 2, 3, 4], "4.6": [1, 1, 2, 3], "5.down": [1, 1, 2, 3]}
    for block, dilations in (expected | {"5.2": [1, 1, 1, 2]}).items():
        assert [dilation[f"level{block}.branch{index}"] for index in range(4)] == dilations


def test_segmentation_gives_two_probabilities_for_each_pixel():
    assert read_model("espnetv2_seg").output_shapes == {"output": (1, 2, 256, 256)}
    graph = read_model("espnetv2_seg", {"input": (2, 3, 50, 70)})
    output = graph.reference(graph.random_inputs())["output"]
    np.testing.assert_allclose(output.sum(axis=1), np.ones((2, 50, 70)))


def test_counts_of_crnn():
    graph = read_model("crnn")
    assert graph.output_shapes == {"output": (67, 1, 8691)}
    assert round(2 * multiply_adds(graph, "conv2d", "dense") / 1e9, 2) == 4.08
    assert multiply_adds(graph, "lstm") == 2 * 67 * 2 * 4 * 256 * (512 + 256)


@pytest.mark.parametrize("name", [slow(name) if name in HEAVY else name for name in ZOO])
def test_signals_neither_die_nor_explode(name):
    graph = small(name)
    values = every_tensor(graph, graph.random_inputs())
    for node in graph.nodes:
        assert 0.02 < values[node.name].std() < 5, node.name
        if node.op == "relu":
            assert 0.01 < (values[node.name] == 0).mean() < 0.9, node.name
    output = graph.outputs["output"]
    assert relative_error(every_tensor(graph, graph.random_inputs(1))[output], values[output]) > 0.05


@pytest.mark.parametrize("name", [name for name in ZOO if name not in HEAVY])
def test_onnxruntime_agrees_and_the_file_reads_back(name, tmp_path):
    graph, path = small(name), tmp_path / "model.onnx"
    save_onnx(graph, path)
    onnx.checker.check_model(path, full_check=True)
    inputs = graph.random_inputs()
    assert relative_error(run_onnxruntime(path, inputs)["output"], graph.reference(inputs)["output"]) < 1e-5

    def layers(graph):
        return [node.problem for node in graph.nodes if node.op not in ("shuffle", "reshape", "transpose")]

    assert layers(read_model(path)) == layers(graph)
    path.unlink()


@pytest.mark.parametrize("name", ["espnetv2", "mobilenet_v2"])
def test_weights_are_the_same_at_every_size(name):
    usual, other = read_model(name), read_model(name, {"input": "[4, 3, 96, 128]"})
    assert other.output_shapes == {"output": (4, 1000)}
    assert usual.constants.keys() == other.constants.keys()
    assert all(np.array_equal(value, other.constants[key]) for key, value in usual.constants.items())


def test_normalisations_and_slopes_differ_by_channel():
    graph = read_model("espnetv2")
    for node in graph.nodes:
        if node.op in ("batch_norm", "prelu") and node.problem.result[1] >= 16:
            assert all(np.ptp(graph.constants[tensor]) > 0.03 for tensor in node.inputs[1:]), node.name


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("resnet18", "1x1x224x224", "takes 3 channels"),
        ("resnet18", "3x224x224", "has 4 axes.*--input-shape input=1x3x224x224"),
        ("inception_v3", "1x3x32x32", "does not fit"),
        ("crnn", "1x3x48x280", "32 pixels high"),
        ("resnet18", "1x3x99999x99999", "past the limit"),
    ],
)
def test_a_shape_that_does_not_fit(name, shape, message):
    with pytest.raises(InputError, match=message):
        read_model(name, {None: shape})


def test_the_zoo_does_not_import_onnx():
    code = "import sys, autotune.models as m; m.read_model('espnetv2'); sys.exit('onnx' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
