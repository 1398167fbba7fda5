"""The TNN reader: shapes by TNN's rules, values against numpy, and keys against ONNX and ncnn."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper, save
from text_models import cache_keys, fingerprint, write_param, write_proto

from autotune.errors import InputError
from autotune.models import read_model

SHAPES = {
    "Convolution 1 4 6 3 2 2 1 1 0 1 -1 1 1 2": (1, 6, 5, 9),
    "Convolution 2 1 6 3 3 2 2 9 9 0 0 2 2": (1, 6, 5, 5),
    "Convolution 1 4 6 3 3 2 2 9 9 0 1 1 1 256": (1, 6, 4, 4),
    "Convolution 1 4 6 1 1 5 5 0 0 0 0": (1, 6, 2, 2),
    "Deconvolution 1 4 6 4 4 2 2 1 1 1 -1 1 1 1": (1, 6, 18, 20),
    "Deconvolution 2 2 6 3 3 2 2 0 0 1 0 1 1": (1, 6, 18, 20),
    "Deconvolution 1 4 6 3 3 2 2 0 0 1 1 1 1": (1, 6, 19, 21),
    "Deconvolution 1 4 6 3 3 2 2 0 0 1 2 1 1": (1, 6, 15, 17),
    "Deconvolution 1 4 6 3 3 2 2 1 1 1 3 1 1": (1, 6, 18, 20),
    "Pooling 0 3 3 2 2 0 0 -1 -1 -1 0": (1, 4, 4, 4),
    "Pooling 0 3 3 2 2 0 0 -1 -1 -1 1": (1, 4, 4, 5),
    "Pooling 0 1 1 2 2 0 0 -1 -1 -1 1": (1, 4, 5, 6),
    "Pooling 1 3 3 2 2 0 0 -1 -1 0 1": (1, 4, 5, 5),
    "Pooling 1 3 3 2 2 1 1 -1 -1 1 1": (1, 4, 4, 4),
    "Pooling 1 0 1 1 1 0 0 -1 -1 -1 0": (1, 4, 1, 10),
    "Pooling 1 1 1 1 1 0 0 -1 2 -1 0": (1, 4, 9, 2),
    "Pooling 1 0 0 1 1 0 0 -1 -1 -1 0 1 2 3": (1, 4, 2, 3),
    "Upsample 2 1.5 0.75 0": (1, 4, 14, 8),
    "Upsample 3 0 0 1 7 6": (1, 4, 7, 6),
    "InnerProduct 5 1 0 1": (1, 5),
    "InnerProduct 5 0 0 3": (1, 4, 9, 5),
    "Reshape 1 3 2 0 -1": (1, 4, 90),
    "Flatten 2": (4, 90),
    "Unsqueeze 1 -1": (1, 4, 9, 10, 1),
    "PixelShuffle 2": (1, 1, 18, 20),
    "Reorg 2 1 0 0": (1, 1, 18, 20),
    "Tile 1 2 1 1": (1, 8, 9, 10),
    **dict.fromkeys(
        ("BatchNormCxx", "Scale 1 1 1", "PReLU 0 0", "Add", "Div 1", "Sub 0", "LayerNorm 2"), (1, 4, 9, 10)
    ),
    **dict.fromkeys(("GroupNorm 2 1e-5", "InstBatchNormCxx 4 1e-5", "LRN 0.1 0.75 1 3", "GELU"), (1, 4, 9, 10)),
}


def one_layer(folder, text):
    kind, _, settings = text.partition(" ")
    return read_model(write_proto(folder, f"{kind} layer 1 1 x y {settings}"))


@pytest.mark.parametrize(("text", "shape"), SHAPES.items())
def test_shapes_follow_the_rules_of_tnn(tmp_path, text, shape):
    graph = one_layer(tmp_path, text)
    y = graph.reference(graph.random_inputs())["y"]
    assert y.shape == shape and np.isfinite(y).all()


VALUES = {
    "Clip -0.5 1": lambda x: x.clip(-0.5, 1),
    "HardSigmoid 0.2 0.5": lambda x: (0.2 * x + 0.5).clip(0, 1),
    "HardSwish 0.166667 0.5": lambda x: x * (x / 6 + 0.5).clip(0, 1),
    "Power 2 3 1": lambda x: (3 * x + 1) ** 2,
    "Power 0 1 0": np.ones_like,
    "Cast 3": np.trunc,
    "SignedMul 0 1 2": lambda x: (x > 0) * (x[:, :1] > 0) * 1.0,
    "Softmax": lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True),
    "LogSoftmax -1": lambda x: x - np.log(np.exp(x).sum(3, keepdims=True)),
    "Normalize 0 1e-12 1 1 2": lambda x: x / np.linalg.norm(x, axis=1, keepdims=True),
    "ReduceMean 0 2 3": lambda x: x.mean((2, 3)),
    "ReduceL1 1 -1": lambda x: abs(x).sum(3, keepdims=True),
    "Pooling 0 0 0 1 1 0 0 -1 -1 -1 0": lambda x: x.max((2, 3), keepdims=True),
    "Pooling 1 11 12 1 1 1 1 -1 -1 -1 0": lambda x: x.mean((2, 3), keepdims=True),
    "Upsample 1 2 3 0": lambda x: x.repeat(2, 2).repeat(3, 3),
    "Pad 0 0 1 2 3 0 0 1 0 0.5": lambda x: np.pad(x, [(0, 0), (0, 1), (1, 2), (3, 0)], constant_values=0.5),
    "Pad 0 0 1 2 3 0 0 0 1 0": lambda x: np.pad(x, [(0, 0), (0, 0), (1, 2), (3, 0)], "reflect"),
    "PadV2 4 0 0 1 0 0 0 0 2 2 0": lambda x: np.pad(x, [(0, 0), (0, 0), (1, 0), (0, 2)], "edge"),
    "Permute 4 0 2 3 1": lambda x: x.transpose(0, 2, 3, 1),
    "Reshape 0 4 4 0 -1 1 1 1": lambda x: x.transpose(0, 2, 3, 1).reshape(1, -1, 1, 1),
    "ShuffleChannel 2": lambda x: x[:, [0, 2, 1, 3]],
    "StridedSlice 4 0 1 0 2 4 0 3 0 -1 4 1 1 2 1": lambda x: x[:, 1:3, ::2, 2:-1],
    "StridedSliceV2 1 1 1 2147483647 1 3 1 2": lambda x: x[..., 1::2],
    "ArgMaxOrMin 1 1 1 0": lambda x: x.argmax(1, keepdims=True) * 1.0,
    "ArgMaxOrMin 0 -1 0 1": lambda x: x.argmin(3) * 1.0,
    "Squeeze 1 0": lambda x: x[0],
}


@pytest.mark.parametrize("text", VALUES)
def test_layers_without_weights_match_numpy(tmp_path, text):
    graph = one_layer(tmp_path, text)
    x = graph.random_inputs()["x"].astype(float)
    np.testing.assert_allclose(graph.reference({"x": x})["y"], VALUES[text](x), atol=1e-6, strict=True)
    assert graph.notes == []


def test_a_stored_index_is_guessed_and_told(tmp_path):
    graph = one_layer(tmp_path, "Gather 2 0 1")
    assert graph.output_shapes == {"y": (1, 4, 10)} and "index 0" in graph.notes[0]


def test_random_filters_sum_a_constant_image_exactly(tmp_path):
    """Or a comparison after them would differ between fp32 and float64 wherever it is close."""
    graph = read_model(write_proto(tmp_path, "Power p 1 1 x p 0 1 0\nConvolution c 1 1 p y 1 4 2 9 9 1 1 0 0 0 -1"))
    (weights,) = graph.constants.values()
    y = graph.reference(graph.random_inputs())["y"]
    assert y.all() and (y[0, :, 0, 0] == weights.sum((1, 2, 3))).all()


def test_version_two_has_several_typed_inputs(tmp_path):
    inputs = "a:0 2 3 4 0 : b 2 3 1 3"
    graph = read_model(write_proto(tmp_path, "Greater g 2 1 a:0 b y 1", inputs=inputs, magic=4206624772))
    assert (graph.input_shapes, graph.types) == ({"a:0": (3, 4), "b": (3, 1)}, {"b": "int32"})


def test_int8_is_read_as_float_and_weights_are_said_to_be_random(tmp_path):
    plain, int8 = (one_layer(tmp_path, f"{prefix}Convolution 1 4 6 3 3 1 1 1 1 1 -1") for prefix in ("", "Quantized"))
    assert fingerprint(plain) == fingerprint(int8)
    assert "random" in plain.notes[0] and "int8" in int8.notes[1]


def test_a_detection_head_is_cut_off(tmp_path):
    lines = "ReLU r 1 1 x r\nPriorBox p 2 1 r x p 1 30 0 0 1 0 0 0 0 0 0 0.5\nDetectionOutput nms 2 1 r p y 21"
    graph = read_model(write_proto(tmp_path, lines))
    assert list(graph.outputs) == ["r"] and "DetectionOutput 'nms'" in graph.notes[0]


def test_an_ocr_head_needs_none_of_the_constants_in_the_tnnmodel(tmp_path):
    lines = """
        Convolution1D c 1 1 x c 1 4 8 3 2 1 1 1 -1 1 1
        Permute p 1 1 c p 3 2 0 1
        Shape s 1 1 p s
        Gather g 1 1 s g 0 0 1
        Concat size 3 1 two g hidden size 0
        ConstantOfShape zeros 1 1 size zeros
        LSTMONNX l 6 3 p W R B zeros zeros l h cell 0 6 2
        Reshape r 2 1 l size r 0 2 2 -1 12 0
        InnerProduct d 1 1 r d 7 1 0 1
        Mul m 2 1 factor d y 1"""
    assert read_model(write_proto(tmp_path, lines, inputs="x 1 4 20")).output_shapes == {"y": (10, 7)}


def test_a_size_taken_from_another_blob_is_followed(tmp_path):
    lines = """
        Shape s 1 1 x s
        Pooling p 1 1 x p 0 2 2 2 2 0 0 -1 -1 -1 0
        Upsample u 2 1 p s u 2 0 0 0
        SplitV v 1 2 u y z 1 2 1 3"""
    assert read_model(write_proto(tmp_path, lines)).output_shapes == {"y": (1, 1, 9, 10)}


def test_all_unsupported_layers_are_listed_at_once(tmp_path):
    lines = "MatMul m 1 1 x m 1\nTopK t 1 1 x t\nEinsum e 2 1 m t y"
    with pytest.raises(InputError, match=r"unsupported layers: Einsum, MatMul with weights .*, TopK;"):
        read_model(write_proto(tmp_path, lines))


def test_one_network_has_the_same_keys_in_three_formats(tmp_path):
    tnn = """
        Convolution a 1 1 x a 1 4 8 3 3 2 2 0 0 1 0 1 1 2
        Pooling b 1 1 a b 0 3 3 2 2 0 0 -1 -1 -1 1
        Convolution c 1 1 b c 8 1 8 3 3 1 1 1 1 0 -1 1 1
        BatchNormCxx d 1 1 c d
        HardSwish e 1 1 d e 0.166667 0.5
        Add f 2 1 e b f
        Upsample g 1 1 f g 1 2 2 0
        Pooling h 1 1 g h 1 3 3 1 1 1 1 -1 -1 -1 0
        Pooling i 1 1 h i 1 0 0 1 1 0 0 -1 -1 -1 0
        InnerProduct j 1 1 i j 5 1 0 1
        Softmax y 1 1 j y 1"""
    ncnn = """
        Input x 0 1 x 0=20 1=20 2=4
        Convolution a 1 1 x a 0=8 1=3 3=2 4=-233 5=1 6=288 9=3 -23310=2,0.0,6.0
        Pooling b 1 1 a b 1=3 2=2
        Split s 1 2 b b0 b1
        ConvolutionDepthWise c 1 1 b0 c 0=8 1=3 4=1 6=72 7=8
        BatchNorm d 1 1 c d 0=8
        HardSwish e 1 1 d e 0=1.666667e-01
        Eltwise f 2 1 e b1 f 0=1
        Interp g 1 1 f g 0=1 1=2.0 2=2.0
        Pooling h 1 1 g h 0=1 1=3 3=1 5=1
        Pooling i 1 1 h i 0=1 4=1
        InnerProduct j 1 1 i j 0=5 1=1 2=40
        Softmax y 1 1 j y"""
    shapes = {"wa": (8, 4, 3, 3), "wc": (8, 1, 3, 3), "wj": (5, 8), "bj": (5,), "v": (8,)}
    constants = {name: np.random.default_rng(0).uniform(1, 2, shape) for name, shape in shapes.items()}
    constants |= {"low": 0, "high": 6, "scales": [1, 1, 2, 2]}
    nodes = [
        ("Conv", "x wa v", "a0", {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ("Clip", "a0 low high", "a", {}),
        ("MaxPool", "a", "b", {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}),
        ("Conv", "b wc", "c", {"pads": [1] * 4, "group": 8}),
        ("BatchNormalization", "c v v v v", "d", {}),
        ("HardSwish", "d", "e", {}),
        ("Add", "e b", "f", {}),
        ("Resize", "f  scales", "g", {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}),
        ("AveragePool", "g", "h", {"kernel_shape": [3, 3], "pads": [1] * 4}),
        ("GlobalAveragePool", "h", "i0", {}),
        ("Flatten", "i0", "i", {}),
        ("Gemm", "i wj bj", "j", {"transB": 1}),
        ("Softmax", "j", "y", {}),
    ]
    graph = helper.make_graph(
        [helper.make_node(op, reads.split(" "), [name], **attributes) for op, reads, name, attributes in nodes],
        "net",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, (1, 4, 20, 20))],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, (1, 5))],
        [numpy_helper.from_array(np.asarray(value, np.float32), name) for name, value in constants.items()],
    )
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), tmp_path / "model.onnx")
    expected = cache_keys(read_model(tmp_path / "model.onnx"))
    assert cache_keys(read_model(write_proto(tmp_path, tnn, inputs="x 1 4 20 20"))) == expected
    assert cache_keys(read_model(write_param(tmp_path, ncnn))) == expected


def test_every_published_file_is_read_with_no_flag(shared_data):
    paths = sorted((shared_data / "tnn").glob("*.tnnproto"))
    assert paths and all(read_model(path).flops > 1e7 for path in paths)


def test_published_squeezenet_has_the_keys_of_the_zoo(shared_data):
    ours = cache_keys(read_model(shared_data / "tnn" / "squeezenet_v1.1.tnnproto", {None: "1x3x223x223"}))
    assert ours == cache_keys(read_model("squeezenet", {None: "1x3x223x223"}))
