from dataclasses import replace

import numpy as np
import onnx
import pytest
from models.onnx_models import assert_matches_onnxruntime, model_of, relative_error, run_onnxruntime, saved
from models.test_quantised import qdq, weights

from autotune.errors import InputError
from autotune.graph import Graph
from autotune.graph.single import single_graph
from autotune.models import read_model, save_onnx
from autotune.models.onnx.writer import to_onnx
from autotune.ops import OPERATORS, make_problem
from autotune.ops.catalogue import parse_problem
from autotune.ops.operators.elementwise import ELEMENTWISE, TAIL_OPERATORS, Binary
from autotune.ops.operators.recurrent import STEPS
from autotune.tuning.measure.expected import random_operands

IMAGE = "2x6x7x9"
PROBLEMS = [
    *((op, f"{IMAGE} 1x6x1x1" if isinstance(operator, Binary) else IMAGE) for op, operator in ELEMENTWISE.items()),
    ("prelu", f"1x6x1x1 {IMAGE}"),
    ("clip", f"{IMAGE} min=-0.5 max=0.25"),
    ("hardsigmoid", f"{IMAGE} alpha=0.4 beta=0.3"),
    ("conv2d", f"{IMAGE} out_channels=4 kernel=3,2 stride=2,1 padding=0,1,2,0 dilation=1,2 groups=2"),
    ("max_pool2d", "1x2x12x12 kernel=3 stride=2 ceil_mode=1"),
    ("max_pool2d", f"{IMAGE} kernel=2 stride=1 dilation=2 padding=1"),
    ("avg_pool2d", "1x2x12x12 kernel=3 stride=2 padding=1 ceil_mode=1"),
    ("avg_pool2d", f"{IMAGE} kernel=3 stride=2 padding=1 count_include_pad=0"),
    ("avg_pool2d", f"{IMAGE} kernel=2 dilation=2"),
    ("matmul", "2x1x3x4 5x4x2"),
    ("dense", "3x4x5"),
    *(("lstm", f"4x2x3 hidden=5 direction={direction}") for direction in ("forward", "reverse", "bidirectional")),
    ("gru", "4x2x3 hidden=5 direction=bidirectional"),
    ("gru", "4x2x3 hidden=5 linear_before_reset=0"),
    ("rnn", "4x2x3 hidden=5 direction=bidirectional activation=relu"),
    ("gather", f"{IMAGE} 2x3 axis=2"),
    ("gather", "4x9 4x2 axis=1 elements=1"),
    ("cumsum", f"{IMAGE} axis=2 exclusive=1 reverse=1"),
    *(("layer_norm", f"{IMAGE} {options}") for options in ("axes=2,3", "axes=1 epsilon=0.1", "centred=0")),
    ("resize", f"{IMAGE} size=10,13 mode=cubic cubic_a=-0.5 exclude_outside=1"),
    ("resize", f"{IMAGE} size=3,4 antialias=1"),
    ("resize", f"{IMAGE} size=5,4 coordinates=tf_crop_and_resize region=0.1,0.2,0.9,0.7"),
    ("batch_norm", f"{IMAGE} epsilon=0.1"),
    ("reshape", f"{IMAGE} to=12,63"),
    ("reshape", f"{IMAGE} to=2,378"),
    ("expand", "3x1 to=2,3,4"),
    ("transpose", f"{IMAGE} axes=0,2,3,1"),
    ("slice", f"{IMAGE} axis=3 start=1 size=3 step=3"),
    ("slice", f"{IMAGE} axis=2 start=6 size=4 step=-2"),
    ("concat", f"{IMAGE} 2x6x1x9 axis=2"),
    ("shuffle", f"{IMAGE} groups=3"),
    ("pad", f"{IMAGE} before=0,1,2,0 after=0,0,1,3 value=2"),
    *(("pad", f"{IMAGE} before=0,0,2,0 after=0,0,1,3 mode={mode}") for mode in ("reflect", "edge", "wrap")),
    ("resize", f"{IMAGE} size=14,18 coordinates=align_corners"),
    ("resize", f"{IMAGE} size=10,4"),
    ("resize", f"{IMAGE} size=10,13 scales=1.5,1.5 mode=nearest coordinates=asymmetric"),
    *(
        ("reduce", f"{IMAGE} axes={axes} kind={kind}")
        for axes in ("1", "2,3")
        for kind in ("mean", "sum", "max", "min")
    ),
    ("softmax", f"{IMAGE} axis=1"),
]


def graph_of(problem):
    graph, generator, operands = Graph("one"), np.random.default_rng(0), []
    for index, shape in enumerate(problem.operands):
        if index in problem.operator.weights:
            operands.append(generator.uniform(0 if problem.op == "batch_norm" else -1, 1, shape))
        else:
            operands.append(graph.input(f"x{index}", shape))
    if problem.op in ("log", "sqrt", "pow", "rpow"):
        operands = [graph.add("abs", operand) for operand in operands]
    graph.outputs["y"] = graph.add(problem.op, *operands, **dict(problem.attributes))
    return graph


def check(graph, folder):
    """The file is valid, and onnxruntime and our reader both find the graph's meaning in it."""
    path = folder / "model.onnx"
    save_onnx(graph, path)
    onnx.checker.check_model(path, full_check=True)
    assert_matches_onnxruntime(graph, path)
    inputs = graph.random_inputs()
    again = read_model(path).reference(inputs)
    assert all(relative_error(again[name], value) < 1e-6 for name, value in graph.reference(inputs).items())
    return [node.op_type for node in onnx.load(path).graph.node]


@pytest.mark.parametrize(("op", "text"), PROBLEMS)
def test_operator(op, text, tmp_path):
    check(graph_of(make_problem(op, text)), tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        f"quantize {IMAGE} scalar scalar to=int8",
        f"quantize {IMAGE} 6x1x1 scalar to=uint16",
        f"quantize {IMAGE} 6x1x9 6x1x9",
        f"dequantize {IMAGE} 7x1 7x1 dtype=uint8,fp32,fp32",
        f"dequantize {IMAGE} scalar scalar dtype=int32,fp32,fp32",
        f"round_div {IMAGE} 1x6x1x1",
        f"byte_range {IMAGE}",
        f"byte_range {IMAGE} apart=2",
        f"saturate {IMAGE} to=int8",
        f"mul {IMAGE} dtype=fp32,uint8",
        f"conv2d {IMAGE} out_channels=4 kernel=3 padding=1 groups=2 dtype=uint8,uint8,uint8",
        "matmul 3x4x5 dtype=uint8",
        "dense 3x4x5 dtype=uint8,int16,uint8",
        f"avg_pool2d {IMAGE} kernel=2 dtype=int8",
        f"max_pool2d {IMAGE} kernel=2 dtype=uint8",
    ],
)
def test_a_quantised_operator(text, tmp_path):
    problem, path = parse_problem(text), tmp_path / "model.onnx"
    x, *others = random_operands(problem)
    if problem.op.endswith("quantize"):
        others = [np.abs(others[0]) / 50, np.rint(np.abs(others[1]) * 9)]
    graph, inputs = single_graph(problem, dict(enumerate(others, 1))), {"operand0": x}
    save_onnx(graph, path)
    onnx.checker.check_model(path, full_check=True)
    expected = graph.reference(inputs)["result"]
    for found in (run_onnxruntime(path, inputs, False), read_model(path).reference(inputs)):
        np.testing.assert_allclose(found["result"], expected, rtol=1e-6)


def test_a_qdq_file_is_saved_in_that_form(tmp_path):
    body = f"{qdq('a', 'x')} f = DequantizeLinear<axis=0>(w, ws, wz) c = Conv(a, f, bias) {qdq('y', 'c')}"
    text = f"(float[1,6,5,5] x) => (float[] y) {{ {body} }}"
    model = model_of(text, s=0.05, z=np.uint8(119), bias=(4,), **weights(4, 6, 3, 3))
    graph, again = read_model(path := saved(model, tmp_path)), tmp_path / "again.onnx"
    save_onnx(graph, again)
    assert sorted(n.op_type for n in onnx.load(again).graph.node) == sorted(n.op_type for n in model.graph.node)
    np.testing.assert_array_equal(*(run_onnxruntime(file, graph.random_inputs(), False)["y"] for file in (again, path)))


def test_every_operator_of_an_unfused_graph_is_tested():
    beyond_networks = {op for op, operator in OPERATORS.items() if operator.plain}
    made_by_rewrites = {op for op, operator in OPERATORS.items() if "fused" in type(operator).__module__}
    typed = TAIL_OPERATORS.keys() - ELEMENTWISE.keys() | {"byte_range"}  # written above, or in test_element_types.py
    typed |= {"scatter", "nonzero", "top_k", "suppress"}  # in test_scans.py; a model that suppresses has a head
    assert {op for op, _ in PROBLEMS} >= OPERATORS.keys() - typed - made_by_rewrites - STEPS.keys() - beyond_networks


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "shufflenet_v2",
            "Conv BatchNormalization Relu MaxPool Split Concat Reshape Transpose GlobalAveragePool Flatten Gemm",
        ),
        ("squeezenet", "Conv Relu MaxPool Concat GlobalAveragePool Flatten"),
        ("crnn", "Conv BatchNormalization Relu MaxPool Reshape Transpose LSTM Gemm"),
    ],
)
def test_forms_are_an_exporters(name, expected):
    model = to_onnx(read_model(name))
    assert {node.op_type for node in model.graph.node} == set(expected.split())
    assert (model.ir_version, model.opset_import[0].version) == (8, 17)


def test_a_bias_stays_apart_when_the_bare_result_is_needed(tmp_path):
    graph = Graph("bias")
    y = graph.add("conv2d", graph.input("x", (1, 2, 3, 3)), np.ones((3, 2, 1, 1)))
    graph.outputs = {"biased": graph.add("add", y, np.arange(3).reshape(3, 1, 1))}
    assert check(graph, tmp_path) == ["Conv"]
    graph.outputs["bare"] = y
    assert check(graph, tmp_path) == ["Conv", "Add"]


def test_a_constant_along_the_width_is_no_bias(tmp_path):
    graph = Graph("width")
    y = graph.add("conv2d", graph.input("x", (1, 2, 3, 3)), np.ones((3, 2, 1, 1)))
    graph.outputs["y"] = graph.add("add", y, np.arange(3))
    assert check(graph, tmp_path) == ["Conv", "Add"]


@pytest.mark.parametrize(("second_start", "expected"), [(2, ["Split"]), (1, ["Slice", "Slice"])])
def test_only_slices_that_tile_an_axis_are_a_split(second_start, expected, tmp_path):
    graph = Graph("split")
    x = graph.input("x", (1, 5))
    graph.outputs = {"b": graph.add("slice", x, start=second_start, size=3), "a": graph.add("slice", x, size=2)}
    assert check(graph, tmp_path) == expected


def test_outputs_that_are_inputs_constants_repeats_or_another_tensors_name(tmp_path):
    graph = Graph("outputs")
    x = graph.input("x", (2, 3))
    y = graph.add("exp", graph.add("relu", x))
    graph.outputs = {"relu": y, "again": y, "same": x, "fixed": graph.constant([1, 2])}
    check(graph, tmp_path)


def test_a_fused_graph_is_refused(tmp_path):
    graph = graph_of(make_problem("exp", "4"))
    graph.nodes[0] = replace(graph.nodes[0], problem=make_problem("exp", "4 post=relu"))
    with pytest.raises(InputError, match="no form in ONNX"):
        save_onnx(graph, tmp_path / "model.onnx")


def test_a_path_that_cannot_be_written(tmp_path):
    with pytest.raises(InputError, match="cannot write"):
        save_onnx(graph_of(make_problem("exp", "4")), tmp_path / "absent" / "model.onnx")
