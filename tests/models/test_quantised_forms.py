"""Every form of quantised ONNX file runs on our kernels, and a wrong scale or zero point is refused by name."""

import importlib.util

import numpy as np
import onnx
import pytest
from ml_dtypes import float8_e4m3fn, int4, uint4
from models.onnx_models import model_of, relative_error, run_onnxruntime, saved
from models.test_bad_input import refusal
from models.test_quantised import qdq

import autotune
from autotune.models import read_model, save_onnx
from autotune.planning.model import Model

MS = "com.microsoft."
IMAGE = "2,6,5,7"


def values(dtype, *shape, reach=(-64, 64)):
    """By default of 7 bits, so that onnxruntime's sums do not saturate without VNNI."""
    return np.random.default_rng(sum(shape)).integers(*reach, shape).astype(dtype)


def steps(*shape):
    return np.random.default_rng(2).uniform(0.002, 0.004, shape)


def compared(model, folder, **inputs):
    """Our result, onnxruntime's node by node, and the problems that ran, of which none fell back."""
    graph = read_model(path := saved(model, folder))
    for name in set(graph.inputs) - inputs.keys():
        shape, dtype = graph.shapes[name], np.dtype(graph.types.get(name, "f4"))
        noise = np.random.default_rng(list(name.encode())).standard_normal(shape)
        inputs[name] = noise > 0 if dtype.kind == "b" else (noise if dtype.kind == "f" else (noise * 999).astype(int))
        inputs[name] = inputs[name].astype(dtype)
    problems = [layer.problem for layer in Model(graph).network().layers]
    assert not graph.notes and not any(problem.falls_back for problem in problems)
    found = autotune.load(graph, folder / "none.atc", device="cpu").run(inputs)["y"]
    expected = run_onnxruntime(path, inputs, False)["y"]
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    return found.astype(float), expected.astype(float), problems


def assert_within_a_step(found, expected, step=1):
    difference = np.abs(found - expected) / step
    assert len(np.unique(expected)) > 4
    assert difference.max() < 1.01 and (difference > 0.1).mean() < 0.03


def on_bytes(problems):
    products = [problem for problem in problems if problem.op in ("conv2d", "matmul")]
    return bool(products) and all(problem.dtype.is_byte for problem in products)


OPERATORS = {
    "QLinearConv<pads=[1,0,1,2]>(x, s, z, w, ws, wz, t, v, b)": (IMAGE, (4, 6, 3, 3), 0),
    "QLinearConv<strides=[2], group=2>(x, s, z, w, ws, wz, t, v)": ("2,6,19", (4, 3, 3), 0),
    MS + "QLinearConv<channels_last=1>(x, s, z, w, ws, wz, t, v, b)": (IMAGE, (4, 7, 3, 3), 0),
    "QLinearMatMul(x, s, z, w, ws, wz, t, v)": (IMAGE, (7, 4), 1),
    MS + "QGemm<transB=1, alpha=0.7>(x, s, z, w, ws, wz, b, t, v)": ("9,13", (4, 13), 0),
    MS + "QGemm<transA=1>(x, s, z, w, ws, wz, b, t, v)": ("13,9", (13, 4), 1),
    "QLinearMatMul(x, s, z, u, s, z, t, v)": ("2,9,9",),
    MS + "QLinearAdd(x, s, z, u, t, v, t, v)": (IMAGE,),
    MS + "QLinearMul(x, s, z, u, s, z, t, v)": (IMAGE,),
    MS + "QLinearAveragePool<kernel_shape=[2,3], pads=[0,1,0,1], channels_last=1>(x, s, z, t, v)": (IMAGE,),
    MS + "QLinearGlobalAveragePool(x, s, z, t, v)": (IMAGE,),
    MS + "QLinearConcat<axis=1>(t, v, x, s, z, u, t, v)": (IMAGE,),
    MS + "QLinearSigmoid(x, s, z, t, v)": (IMAGE,),
    MS + "QLinearLeakyRelu<alpha=0.2>(x, s, z, t, v)": (IMAGE,),
    MS + "QLinearSoftmax<axis=2, opset=11>(x, s, z, fine, v)": (IMAGE,),
    MS + "QLinearWhere(c, x, s, z, u, t, v, t, v)": (IMAGE,),
}


@pytest.mark.parametrize("line", OPERATORS)
def test_an_operator_on_integers(line, tmp_path):
    shape, *weights = OPERATORS[line]
    name, zero = ("uint8", np.uint8(120)) if list(OPERATORS).index(line) % 2 else ("int8", np.int8(-9))
    inputs = [f"{kind}[{shape}] {x}" for kind, x in ((name, "x"), (name, "u"), ("bool", "c")) if f"{x}, " in line]
    given = {"s": 0.0213, "t": 0.0371, "fine": 1 / 256, "z": zero, "v": zero - 3}
    if weights:
        given |= {"w": values("i1", *weights[0]), "ws": steps(4), "wz": np.zeros(4, "i1"), "b": values("i4", 4) * 99}
    model = model_of(f"({', '.join(inputs)}) => ({name}[] y) {{ y = {line} }}", **given)
    found, expected, problems = compared(model, tmp_path)
    assert_within_a_step(found, expected)
    assert not weights or on_bytes(problems)


@pytest.mark.parametrize("kind", ["uint8", "int8"])
def test_a_pool_of_integers_reads_bytes(kind, tmp_path):
    text = f"({kind}[{IMAGE}] x) => ({kind}[] y) {{ y = MaxPool<kernel_shape=[2,3], pads=[1,1,0,1]>(x) }}"
    found, expected, problems = compared(model_of(text), tmp_path)
    np.testing.assert_array_equal(found, expected)
    assert [problem.dtype.is_byte for problem in problems if problem.op == "max_pool2d"] == [True]


WEIGHTS = {
    "f = DequantizeLinear<axis=0>(w, ws, wz) g = Transpose(f) c = MatMul(a, g)": (4, 7),
    "f = DequantizeLinear<axis=0>(w, ws, wz) g = Reshape(f, to) c = Conv(a, g)": (4, 6),
    "q = QuantizeLinear<axis=0>(real, ws, wz) f = DequantizeLinear<axis=0>(q, ws, wz) c = Conv(a, f)": (4, 6, 1, 3),
    "f = DequantizeLinear(w, ws, wz) c = ConvTranspose<strides=[2,2], group=2>(a, f, bias)": (6, 4, 3, 3),
    "f = DequantizeLinear<axis=0>(w, ws, wz) r = Flatten(a) c = Gemm<transB=1, alpha=-0.5>(r, f)": (4, 210),
}


@pytest.mark.parametrize("body", WEIGHTS)
def test_weights_reach_their_product_as_bytes(body, tmp_path):
    text = f"(float[{IMAGE}] x) => (float[] y) {{ {qdq('a', 'x')} {body} {qdq('y', 'c', 't')} }}"
    given = {"w": values("i1", *WEIGHTS[body]), "real": WEIGHTS[body], "ws": steps(4), "wz": np.zeros(4, "i1")}
    model = model_of(text, s=0.03, t=0.02, z=np.uint8(125), to=[4, 6, 1, 1], bias=(8,), **given)
    found, expected, problems = compared(model, tmp_path)
    assert_within_a_step(found, expected, 0.02)
    assert on_bytes(problems)


@pytest.mark.parametrize(
    ("domain", "attributes", "scale", "zero"),
    [
        ("", "", np.float32(1e-4), np.uint16(30000)),
        (MS, "<axis=2>", steps(5) / 20, values("i2", 5)),
        ("", "", np.float32(0.2), np.array(-2, int4)),
        ("", "<axis=-1, block_size=3>", steps(2, 6, 5, 3) * 5, values("i1", 2, 6, 5, 3)),
        ("", "", np.float16(0.03125), np.int8(3)),
    ],
    ids=["16 bits", "contrib", "4 bits", "blocks", "fp16"],
)
def test_other_widths_and_scales(domain, attributes, scale, zero, tmp_path):
    body = f"q = {domain}QuantizeLinear{attributes}(x, s, z)  y = {domain}DequantizeLinear{attributes}(q, s, z)"
    kind = "float16" if scale.dtype == "f2" else "float"
    model = model_of(f"({kind}[{IMAGE}] x) => ({kind}[] y) {{ {body} }}", 21, s=scale, z=zero)
    assert_within_a_step(*compared(model, tmp_path)[:2], float(scale.max()))


def test_sums_that_int32_cannot_hold(tmp_path):
    text = (
        "(uint8[1,70000] x) => (float[] y) { a = DequantizeLinear(x, s) f = DequantizeLinear(w, s) y = MatMul(a, f) }"
    )
    model = model_of(text, s=1.0, w=np.full((70000, 2), -128, "i1"))
    found, *_ = compared(model, tmp_path, x=np.full((1, 70000), 255, "u1"))
    np.testing.assert_allclose(found, -70000 * 255 * 128, rtol=1e-3)


@pytest.mark.parametrize(
    ("line", "x", "w", "zeros"),
    [
        ("MatMulInteger(x, w, z, v)", "uint8[2,3,700]", values("u1", 700, 5, reach=(0, 256)), values("u1", 5)),
        ("MatMulInteger(x, w, z, v)", "uint8[2,3,700]", values("u1", 2, 700, 5, reach=(0, 256)), np.uint8(1)),
        ("ConvInteger<pads=[2,1]>(x, w, z, v)", "uint8[2,6,9]", values("u1", 4, 6, 3, reach=(0, 256)), np.uint8(178)),
    ],
    ids=["matrix", "batch", "convolution"],
)
def test_integer_sums_are_exact(line, x, w, zeros, tmp_path):
    found, expected, _ = compared(
        model_of(f"({x} x) => (int32[] y) {{ y = {line} }}", w=w, z=np.uint8(3), v=zeros), tmp_path
    )
    np.testing.assert_array_equal(found, expected)


DYNAMIC = "q, s, z = DynamicQuantizeLinear(x) "
SCALED = " f = Cast<to=1>(sums)  both = Mul(s, ws)  g = Mul(f, both) "


@pytest.mark.parametrize(
    "body",
    [
        f"{DYNAMIC} sums = MatMulInteger(q, w, z) {SCALED} y = Add(b, g)",
        f"{DYNAMIC} c = ConvInteger<pads=[1,1,1,1]>(q, k, z) sums = Add(c, whole) {SCALED} y = Relu(g)",
        f'{DYNAMIC} y = {MS}MatMulIntegerToFloat(q, w, s, ws, z, "", b)',
        f'y = {MS}DynamicQuantizeMatMul(x, w, ws, "", b)',
    ],
    ids=["MatMulInteger", "ConvInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul"],
)
def test_a_dynamic_product_has_its_scale_and_bias_in_its_tail(body, tmp_path):
    given = {"w": values("i1", 7, 7), "k": values("i1", 4, 6, 3, 3), "whole": values("i4", 4, 1, 1)}
    model = model_of(f"(float[{IMAGE}] x) => (float[] y) {{ {body} }}", ws=steps(7), b=(7,), **given)
    found, expected, problems = compared(model, tmp_path)
    assert relative_error(found, expected) < 1e-6
    *ahead, product = (problem for problem in problems if problem.op != "copy")
    assert on_bytes([product]) and len(ahead) <= 5


@pytest.mark.parametrize("x", [[0, 0, 0, 0], [1, 2, 3, 4.5], [-1, -2, -3, -4.5], [2, -3, -2.5, 0.5]], ids=str)
def test_a_dynamic_range_includes_zero(x, tmp_path):
    body = DYNAMIC + "a = Cast<to=1>(q)  b = Cast<to=1>(z)  c = Mul(a, s)  d = Add(b, s)  y = Add(c, d)"
    found, expected, _ = compared(model_of(f"(float[4] x) => (float[] y) {{ {body} }}"), tmp_path, x=np.float32(x))
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_an_activation_ahead_of_a_dynamic_range_is_still_recognised(tmp_path):
    body = "g = Sigmoid(u)  x = Mul(u, g)" + f" {DYNAMIC} y = Cast<to=1>(q)"
    graph = read_model(saved(model_of(f"(float[40] u) => (float[] y) {{ {body} }}"), tmp_path))
    assert Model(graph).network().layers[0].problem.op == "silu"


@pytest.mark.parametrize(("scales", "kind"), [((2,), "i1"), ((2, 32), "i1"), ((2,), "u1")], ids=str)
def test_a_dynamic_lstm(scales, kind, tmp_path):
    line = f'{MS}DynamicQuantizeLSTM<hidden_size=8, direction="bidirectional">(x, w, r, b, "", "", "", "", s, z, s, z)'
    reach, z = ((-64, 64), 0) if kind == "i1" else ((0, 200), 60)
    given = {name: values(kind, 2, depth, 32, reach=reach) for name, depth in (("w", 6), ("r", 8))}
    text = f"(float[5,3,6] x) => (float[] y) {{ y = {line} }}"
    model = model_of(text, b=(2, 64), s=steps(*scales), z=np.full(scales, z, kind), **given)
    found, expected, problems = compared(model, tmp_path)
    assert relative_error(found, expected) < 4e-3  # onnxruntime rounds the state too
    assert on_bytes(problems)
    assert [bool(problem.dtypes) for problem in problems if problem.op == "lstm_steps"] == [kind == "i1"]
    assert_saved_and_run_by_torch(model, tmp_path)


def assert_saved_and_run_by_torch(model, folder):
    inputs = (graph := read_model(saved(model, folder))).random_inputs()
    expected = graph.reference(inputs)["y"]
    save_onnx(graph, again := folder / "again.onnx")
    for found in (run_onnxruntime(again, inputs, False), Model(graph).graph.reference(inputs)):
        assert relative_error(found["y"], expected) < 1e-5
    if importlib.util.find_spec("torch"):
        from autotune.comparison.eager import eager_runner

        assert relative_error(eager_runner(graph, 1)(inputs)[0], expected) < 1e-5


NBITS = MS + "MatMulNBits<K=40, N=5, block_size=16, bits={}>(x, w, s{})"
BY_ROW, BY_COLUMN = "y = MatMul(x, f) f = DequantizeLinear", "y = Gemm<transB=1>(r, f) f = DequantizeLinear"
NARROW = {
    "4 bits": (f"y = {NBITS.format(4, '')}", 4, {"w": values("u1", 5, 3, 8)}),
    "8 bits": (f"y = {NBITS.format(8, ', z')}", 8, {"w": values("u1", 5, 3, 16), "z": values("u1", 5, 3)}),
    "2 bits": (f"y = {NBITS.format(2, '')}", 2, {"w": values("u1", 5, 3, 4)}),
    "packed zero points": (
        "y = " + NBITS.format(4, ', z, "", b'),
        4,
        {"w": values("u1", 5, 3, 8), "z": values("u1", 10), "b": (5,)},
    ),
    "real zero points": (f"y = {NBITS.format(4, ', z')}", 4, {"w": values("u1", 5, 3, 8), "z": steps(5, 3) * 2000}),
    "blocks of rows": (f"{BY_COLUMN}<block_size=16>(w, s)", 4, {"w": values(uint4, 5, 40, reach=(0, 16))}),
    "blocks of columns": (
        f"{BY_ROW}<axis=0, block_size=32>(w, s, z)",
        4,
        {"w": values(int4, 40, 5, reach=(-8, 8)), "s": (2, 5), "z": values(int4, 2, 5, reach=(-8, 8))},
    ),
    "one block": (f"{BY_ROW}<axis=0, block_size=40>(w, s)", 8, {"w": values("i1", 40, 5), "s": steps(1, 5)}),
    "columns": (f"{BY_ROW}(w, s, z)", 8, {"w": values("u1", 40, 5), "s": steps(5), "z": values("u1", 5)}),
    "rows": (f"{BY_COLUMN}<axis=0>(w, s)", 8, {"w": values("i1", 5, 40), "s": steps(5)}),
    "tensor": (f"{BY_ROW}(w, s)", 8, {"w": values("i1", 40, 5), "s": 0.01}),
    "scales along the depth": (f"{BY_ROW}<axis=0>(w, s)", None, {"w": values("i1", 40, 5), "s": steps(40)}),
    "blocks of outputs": (f"{BY_ROW}<block_size=16>(w, s)", None, {"w": values("i1", 40, 40), "s": steps(40, 3)}),
    "short blocks": (f"{BY_COLUMN}<block_size=8>(w, s)", None, {"w": values("i1", 5, 40), "s": steps(5, 5)}),
}


@pytest.mark.parametrize("form", NARROW)
def test_weights_alone_stay_packed(form, tmp_path):
    body, bits, given = NARROW[form]
    text = f"(float[2,3,40] x) => (float[] y) {{ r = Flatten<axis=2>(x) {body} }}"
    found, expected, problems = compared(model := model_of(text, 21, **{"s": (5, 3)} | given), tmp_path)
    assert relative_error(found, expected) < 1e-5
    assert [dict(problem.attributes).get("bits") for problem in problems] == [bits]
    assert_saved_and_run_by_torch(model, tmp_path)


def test_products_share_their_packed_weights(tmp_path):
    text = "(float[3,40] x) => (float[] y) { f = DequantizeLinear(w, s) h = MatMul(x, f) y = MatMul(h, f) }"
    graph = Model(read_model(saved(model_of(text, w=values("i1", 40, 40), s=0.01), tmp_path))).graph
    assert [node.op for node in graph.nodes] == ["matmul_nbits"] * 2
    assert len(graph.constants) == 2


@pytest.mark.parametrize(
    ("bits", "w", "z"),
    [
        (4, values(int4, 9, 40, reach=(-8, 8)), None),
        (4, values(int4, 9, 40, reach=(-8, 8)), values(int4, 9, 3, reach=(-8, 8))),
        (4, values(uint4, 9, 48, reach=(0, 16)), None),
        (4, values("u1", 9, 20), None),
        (4, values("u1", 9, 24), values("u1", 9, 2)),
        (8, values("u1", 9, 40), values("u1", 9, 3)),
        (2, values("u1", 9, 12), None),
    ],
)
def test_a_table_of_blocks_stays_packed(bits, w, z, tmp_path):
    line = f"{MS}GatherBlockQuantized<block_size=16, bits={bits}>(w, i, s{', z' * (z is not None)})"
    model = model_of(f"(int64[2,3] i) => (float[] y) {{ y = {line} }}", 21, w=w, s=(9, 3), z=0 if z is None else z)
    found, expected, problems = compared(model, tmp_path, i=np.array([[0, 8, -1], [3, -9, 3]]))
    np.testing.assert_array_equal(found, expected)
    assert f"gather 9x{6 * bits} 6 dtype=uint8,int64" in {str(problem.bare) for problem in problems}
    assert_saved_and_run_by_torch(model, tmp_path)


@pytest.mark.parametrize(
    ("body", "zero"),
    [
        (qdq("y", "x"), np.zeros((), float8_e4m3fn)),
        (f"{qdq('a', 'x')} f = DequantizeLinear(w, s) c = Conv(a, f) {qdq('y', 'c')}", np.uint8(128)),
        (
            "q = QuantizeLinear(x, s, z) c = QLinearConv(q, s, z, w, s, v, s, z) y = DequantizeLinear(c, s, z)",
            np.uint8(128),
        ),
    ],
    ids=["8-bit floats", "QDQ in 3 dimensions", "QLinearConv in 3 dimensions"],
)
def test_other_forms_run_and_only_8_bit_floats_fall_back(body, zero, tmp_path):
    given = {"s": 0.031, "z": zero, "v": np.int8(0), "w": values("i1", 2, 2, 2, 2, 2, reach=(-9, 9))}
    path = saved(model_of(f"(float[1,2,3,4,5] x) => (float[] y) {{ {body} }}", 21, **given), tmp_path)
    inputs = (graph := read_model(path)).random_inputs()
    found = autotune.load(graph, tmp_path / "none.atc", device="cpu").run(inputs)["y"]
    assert ["onnxruntime runs 1 layer" in note for note in graph.notes] == [True] * (zero.dtype == float8_e4m3fn)
    assert_within_a_step(found, run_onnxruntime(path, inputs, False)["y"], 0.031)


WITH_SCALES = [
    "QuantizeLinear(r, scale, zero)",
    "DequantizeLinear(x, scale, zero)",
    "DequantizeLinear(w, scale, zero)",
    "QLinearMatMul(x, s, z, w, scale, zero, s, z)",
    "QLinearMatMul(x, s, z, w, s, z, scale, zero)",
    MS + "QGemm(x, scale, zero, w, s, z)",
    MS + "QLinearAdd(x, s, z, x, scale, zero, s, z)",
    MS + "DynamicQuantizeMatMul(r, w, scale, zero)",
    MS + "MatMulIntegerToFloat(x, w, s, scale, z, zero)",
]


@pytest.mark.parametrize("line", WITH_SCALES)
def test_a_wrong_scale_or_zero_point_is_refused_by_name(line, tmp_path):
    def message(scale=0.1, zero=None):
        zero = np.uint8(0) if zero is None else zero
        given = {"scale": scale, "zero": zero, "s": 0.1, "z": np.uint8(0), "w": values("u1", 4, 4)}
        return refusal(
            saved(model_of(f"(float[4,4] r, uint8[4,4] x) => (float[] y) {{ y = {line} }}", **given), tmp_path)
        )

    for scale in (0.0, -0.1, np.inf, np.nan, [0.1] * 3, np.ones((2, 2))):
        assert "the scale 'scale' of tensor '" in message(scale)
    for zero in (np.int32(300), np.zeros(3, "u1")):
        assert "the zero point 'zero' of tensor '" in message(zero=zero)


def test_a_zero_point_that_its_own_type_cannot_hold(tmp_path):
    model = model_of("(uint8[4] x) => (float[] y) { y = DequantizeLinear(x, s, zero) }", s=0.1)
    model.graph.initializer.append(onnx.TensorProto(name="zero", data_type=onnx.TensorProto.UINT8, int32_data=[300]))
    assert "tensor 'zero'" in refusal(saved(model, tmp_path))


@pytest.mark.parametrize("scales", [np.full(5, np.nan), np.ones(4)], ids=["not finite", "too few"])
def test_wrong_scales_of_packed_weights(scales, tmp_path):
    text = f"(float[3,16] x) => (float[] y) {{ y = {MS}MatMulNBits<K=16, N=5, block_size=16>(x, w, s) }}"
    assert "the scale 's' of tensor 'w'" in refusal(saved(model_of(text, w=values("u1", 5, 1, 8), s=scales), tmp_path))


def test_a_dynamic_model_serves_sizes_that_vary(tmp_path):
    text = f"(float[1,N,7] x) => (float[] y) {{ {DYNAMIC} sums = MatMulInteger(q, w, z) {SCALED} y = Relu(g) }}"
    path = saved(model_of(text, w=values("i1", 7, 5), ws=steps(5)), tmp_path)
    session = autotune.load(path, tmp_path / "none.atc", device="cpu", input_shapes={"x": "1x4..16x7"})
    inputs = {"x": np.random.default_rng(0).standard_normal((1, 11, 7), np.float32)}
    assert relative_error(session.run(inputs)["y"], run_onnxruntime(path, inputs, False)["y"]) < 1e-6
