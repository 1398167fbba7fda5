"""Operator sets, local functions, external data, constants, and sizes that values set."""

import numpy as np
import onnx
import pytest
from models.onnx_models import model_of, ops, read_checked, run_onnxruntime, saved
from onnx import helper, numpy_helper, parser

import autotune
from autotune.errors import InputError
from autotune.models import read_model


def with_functions(body, *functions, imports='"": 17, "own": 1', inner=17):
    header = f'<domain: "own", opset_import: ["": {inner}, "own": 1]>'
    main = f"<ir_version: 10, opset_import: [{imports}]> main (float[2, 9] x) => (float[2, 9] y) {{ {body} }}"
    return parser.parse_model(main + "".join(header + function for function in functions))


LEAK = "Leak <slope: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"
OUTER = "Outer <given> (a) => (b) { c = own.Leak<slope: float = @given>(a)  b = own.Leak(c) }"


@pytest.mark.parametrize(
    ("body", "slope"),
    [
        ("y = own.Leak(x)", 0.5),
        ("y = own.Leak<slope = 0.125>(x)", 0.125),
        ("y = own.Outer(x)", 0.25),
        ("h = own.Outer<given = 0.25>(x)  y = own.Leak(h)", 0.0625),
    ],
)
def test_a_function_has_its_default_attributes(tmp_path, body, slope):
    graph = read_model(saved(with_functions(body, LEAK, OUTER), tmp_path))
    assert (graph.reference({"x": -np.ones((2, 9))})["y"] == -slope).all()


@pytest.mark.parametrize(("imports", "inner"), [('"": 17, "own": 1', 16), ('"": 16, "own": 1', 18), ('"own": 1', 16)])
def test_a_function_may_state_another_opset(tmp_path, imports, inner):
    model = with_functions("y = own.Leak(x)", LEAK, imports=imports, inner=inner)
    assert ops(read_checked(model, tmp_path)) == ["leaky_relu"]


def test_a_function_that_calls_itself_is_refused(tmp_path):
    with pytest.raises(InputError, match="functions that cannot be expanded"):
        read_model(saved(with_functions("y = own.Again(x)", "Again (a) => (b) { b = own.Again(a) }"), tmp_path))


@pytest.mark.parametrize("imports", [[("", 11), ("", 13)], [("", 13), ("ai.onnx", 11)], [("ai.onnx", 13)]])
def test_the_last_entry_for_a_domain_counts(tmp_path, imports):
    model = model_of("(float[2, 3, 4] x) => (float[2, 3, 4] y) { y = Softmax(x) }")
    del model.opset_import[:]
    model.opset_import.extend(helper.make_opsetid(*entry) for entry in imports)
    read_checked(model, tmp_path)


def test_a_model_needs_no_standard_opset(tmp_path):
    model = model_of("(float[2, 3] x) => (float[2, 3] y) { y = ai.onnx.ml.Scaler<offset=[1.0], scale=[2.0]>(x) }", 1)
    model.opset_import[0].domain = "ai.onnx.ml"
    assert ops(read_checked(model, tmp_path)) == ["fallback"]


def test_external_data_needs_no_length(tmp_path):
    text = "(float[2, 5] x) => (float[2, 5] y) { s = DequantizeLinear(q, unit)  h = Mul(x, s)  y = Gemm(h, w, b) }"
    model = model_of(text, 21, unit=np.float32(0.5), w=(5, 5), b=(5,))
    model.graph.initializer.insert(0, helper.make_tensor("q", onnx.TensorProto.INT4, [5], b"\x21\xf3\x07", raw=True))
    x = {"x": np.ones((2, 5))}
    expected = read_model(saved(model, tmp_path)).reference(x)
    with (tmp_path / "data").open("wb") as file:
        for tensor in model.graph.initializer:
            tensor.external_data.add(key="location", value="data")
            tensor.external_data.add(key="offset", value=str(file.tell()))
            file.write(tensor.raw_data)
            tensor.ClearField("raw_data")
            tensor.data_location = onnx.TensorProto.EXTERNAL
    (path := tmp_path / "apart.onnx").write_bytes(model.SerializeToString())
    np.testing.assert_equal(read_model(path).reference(x), expected)


CUT = "Slice(x, n, end, zero, two)"
BRANCH = f"g () => (float[k] r) {{ r = {CUT} }}"


@pytest.mark.parametrize(
    "body",
    [
        f"h = {CUT}",
        "k = Max(n, two)  h = Tile(x, k)",
        f"c = Greater(n, zero)  h = If<then_branch = {BRANCH}, else_branch = {BRANCH}>(c)",
    ],
)
def test_a_size_that_a_value_sets_may_change_from_run_to_run(tmp_path, body):
    text = f"(float[8] x, int64[1] n) => (float[k] y) {{ {body}  y = Relu(h) }}"
    path = saved(model_of(text, end=[99], zero=[0], two=[2]), tmp_path)
    session = autotune.load(path, device="cpu", threads=1)
    for n in (1, 4, 7):
        inputs = {"x": np.arange(8, dtype=np.float32), "n": np.array([n])}
        np.testing.assert_equal(session.run(inputs), run_onnxruntime(path, inputs))


@pytest.mark.parametrize("kind", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (11, "a = Softmax(k)"),
        (11, "a = LogSoftmax<axis=2>(k)"),
        (11, "a = Hardmax(k)"),
        (9, 'a = Upsample<mode="linear">(k, scales)'),
        (13, "a = ConvTranspose<group=2, strides=[2,2]>(k, k)"),
        (14, "a = CumSum(k, axis)"),
    ],
)
def test_constants_of_every_type_fold_at_the_files_opset(tmp_path, kind, opset, body):
    text = f"(float[1] x) => (float[a,b,c,d] y) {{ {body}  b = Cast<to=1>(a)  y = Add(x, b) }}"
    k, inputs = np.cos(np.arange(36)).reshape(2, 2, 3, 3).astype(np.float16), {"x": np.zeros(1, np.float32)}
    model = model_of(text, opset, scales=[1.0, 1, 2, 2], axis=[1], k=k.astype(np.float32))
    expected = run_onnxruntime(saved(model, tmp_path), inputs)["y"]
    model.graph.initializer[-1].CopyFrom(numpy_helper.from_array(k.astype(kind), "k"))
    graph = read_model(saved(model, tmp_path))
    assert ops(graph) == ["add"]
    np.testing.assert_allclose(graph.reference(inputs)["y"], expected, atol=2e-3)


def test_half_constants_stay_wide_between_nodes_and_half_outside(tmp_path):
    body = "s = Mul(k, k)  t = Transpose(s)  r = Sqrt(t)  y = Add(x, r)  w = Mod<fmod=1>(x, r)"
    text = f"(float16[2] x) => (float16[2] y, float16[2] r, float16[2] w) {{ {body} }}"
    path = saved(model_of(text, k=np.array([300, 400], np.float16)), tmp_path)
    found = autotune.load(path, device="cpu", threads=1).run({"x": np.array([1, 402], np.float16)})
    assert {name: (y.dtype.name, y.tolist()) for name, y in found.items()} == {
        "y": ("float16", [301, 802]),
        "r": ("float16", [300, 400]),
        "w": ("float16", [1, 2]),
    }
