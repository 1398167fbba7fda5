"""Quantised files run in integers, within a step of what they define."""

import numpy as np
import pytest
from models.onnx_models import model_of, run_onnxruntime, saved

import autotune
from autotune.graph.sites import kind_of
from autotune.models import read_model
from autotune.planning.model import Model

STEP = 0.05


def qdq(name, source, scale="s", zero="z"):
    return f" q{name} = QuantizeLinear({source}, {scale}, {zero})  {name} = DequantizeLinear(q{name}, {scale}, {zero}) "


def weights(*shape, axis=0):
    generator, count = np.random.default_rng(1), shape[axis]
    scales = generator.uniform(0.5, 1.5, count) / 70 / (np.prod(shape) / count) ** 0.5
    return {"w": generator.integers(-128, 128, shape).astype("i1"), "ws": scales, "wz": np.zeros(count, "i1")}


def layers_within_a_step(model, folder):
    """The problems that ran, once a session has matched the file run node by node."""
    path = saved(model, folder)
    graph = read_model(path)
    inputs = graph.random_inputs()
    found, expected = (
        autotune.load(path, folder / "none.atc", device="cpu").run(inputs),
        run_onnxruntime(path, inputs, False),
    )
    difference = np.abs(found["y"] - expected["y"])
    assert len(np.unique(expected["y"])) > 5
    assert difference.max() < 1.01 * STEP and (difference > 1e-5).mean() < 0.02
    return [layer.problem for layer in Model(graph).network().layers]


LAYERS = {
    "window": ("Conv<pads=[1,1,1,1]>(a, f, bias)", (12, 12, 3, 3)),
    "strided": ("Conv<pads=[2,0,1,3], strides=[2,3], dilations=[2,1]>(a, f)", (20, 12, 3, 5)),
    "pointwise": ("Conv(a, f, bias)", (12, 12, 1, 1)),
    "groups": ("Conv<group=4, pads=[0,1,0,1]>(a, f, bias)", (12, 3, 1, 3)),
    "depthwise": ("Conv<group=12, pads=[1,1,1,1]>(a, f, bias)", (12, 1, 3, 3)),
}


@pytest.mark.parametrize("zero", [np.uint8(119), np.int8(-7)], ids=str)
@pytest.mark.parametrize("name", LAYERS)
def test_a_convolution_reads_and_writes_bytes(name, zero, tmp_path):
    line, shape = LAYERS[name]
    body = f"{qdq('a', 'x')} f = DequantizeLinear<axis=0>(w, ws, wz) c = {line} r = Relu(c) {qdq('y', 'r')}"
    model = model_of(f"(float[2,12,9,11] x) => (float[] y) {{ {body} }}", s=STEP, z=zero, bias=(12,), **weights(*shape))
    (convolution,) = (problem for problem in layers_within_a_step(model, tmp_path) if problem.op == "conv2d")
    assert convolution.dtype.is_byte and "saturate" in convolution.text


@pytest.mark.parametrize(
    "line",
    [
        "MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(a)",
        "AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(a)",
        "AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(a)",
        "GlobalAveragePool(a)",
        "Add(a, b)",
        "Mul(a, b)",
        "Concat<axis=1>(a, b)",
        "Sigmoid(a)",
    ],
)
def test_a_layer_between_quantised_tensors(line, tmp_path):
    body = f"{qdq('a', 'x', 'r')} {qdq('b', 'u', 't', 'v')} c = {line} {qdq('y', 'c')}"
    text = f"(float[1,70,4,5] x, float[1,70,4,5] u) => (float[] y) {{ {body} }}"
    model = model_of(text, s=STEP, z=np.uint8(100), r=0.0413, t=0.0317, v=np.int8(5))
    assert "fallback" not in [problem.op for problem in layers_within_a_step(model, tmp_path)]


def test_a_residual_sum_joins_its_product(tmp_path):
    body = f"{qdq('a', 'x')} f = DequantizeLinear<axis=1>(w, ws, wz) m = MatMul(a, f) {qdq('b', 'm')} c = Add(b, a)"
    text = f"(float[3,7,37] x) => (float[] y) {{ {body} {qdq('y', 'c')} }}"
    problems = layers_within_a_step(model_of(text, s=STEP, z=np.uint8(131), **weights(37, 37, axis=1)), tmp_path)
    assert [problem.op for problem in problems] == ["round_div", "matmul"]


@pytest.mark.parametrize("line", ["Relu(n)", "LeakyRelu<alpha=0.3>(n)", "PRelu(n, slope)"])
def test_shared_parts_of_a_concat_are_rescaled_with_what_follows(line, tmp_path):
    body = f"{qdq('a', 'x')} {qdq('b', 'u', 't', 'v')} c = Concat<axis=1>(a, b, a) {qdq('d', 'c', 'r')}"
    body += f"n = BatchNormalization(d, gain, bias, mean, variance) e = {line} {qdq('y', 'e')}"
    text = f"(float[1,7,4,5] x, float[1,7,4,5] u) => (float[] y) {{ {body} }}"
    norm = {"gain": (21,), "bias": (21,), "mean": (21,), "variance": np.linspace(1, 2, 21), "slope": (21, 1, 1)}
    model = model_of(text, s=STEP, z=np.uint8(100), r=0.0413, t=0.0317, v=np.uint8(140), **norm)
    assert [problem.op for problem in layers_within_a_step(model, tmp_path)].count("cast") == 1


def test_a_shuffle_interleaves_bytes(tmp_path):
    body = f"{qdq('a', 'x')} {qdq('b', 'u')} c = Concat<axis=1>(a, b) {qdq('d', 'c')} e = Reshape(d, split)"
    body += f"f = Transpose<perm=[0,2,1,3,4]>(e) g = Reshape(f, whole) {qdq('y', 'g')}"
    text = f"(float[1,29,4,5] x, float[1,29,4,5] u) => (float[] y) {{ {body} }}"
    model = model_of(text, s=STEP, z=np.uint8(100), split=[1, 2, 29, 4, 5], whole=[1, 58, 4, 5])
    assert any(
        problem.op == "interleave" and problem.dtype.is_byte for problem in layers_within_a_step(model, tmp_path)
    )


@pytest.mark.parametrize("count", [1, 2], ids=["bands", "siblings"])
def test_fusions_keep_the_type_of_a_cast_result(count, tmp_path):
    lines = ["a = Conv(x, w) b = Conv(a, v)", "b = Conv(x, w)  d = Conv(x, u) e = Cast<to=6>(d) z = Neg(e)"][count - 1]
    text = (
        f"(float[1,8,200,200] x) => (int32[] y{', int32[] z' * (count - 1)}) {{ {lines} c = Cast<to=6>(b) y = Neg(c) }}"
    )
    generator = np.random.default_rng(0)
    shapes = {"w": (16, 8, 1, 1), "u": (16, 8, 1, 1), "v": (4, 16, 3, 3)}
    path = saved(
        model_of(text, **{name: generator.integers(-3, 4, shape) * 1.0 for name, shape in shapes.items()}), tmp_path
    )
    inputs = {"x": generator.integers(-9, 9, (1, 8, 200, 200)).astype("f4")}
    graph = read_model(path)
    assert ["bands", "siblings"][count - 1] in [kind_of(site.id) for site in Model(graph).network().fusions]
    found = autotune.load(path, tmp_path / "none.atc", device="cpu").run(inputs)
    for name, values in run_onnxruntime(path, inputs).items():
        np.testing.assert_allclose(found[name], values, atol=1)


@pytest.mark.parametrize(
    "lines",
    [
        "n = BatchNormalization(a, faint, bias, bias, ones) r = LeakyRelu(n) m = Neg(r)" + qdq("y", "m"),
        "n = BatchNormalization(a, faint, bias, bias, ones) r = Add(n, a)" + qdq("y", "r"),
        "n = BatchNormalization(a, faint, bias, bias, ones) r = Add(a, n)" + qdq("y", "r"),
        "m = Mul(a, huge)" + qdq("y", "m"),
        "y = QuantizeLinear(a, fine, z)",
        "m = Mul(a, steps) y = Floor(m)",
        "m = Div(a, s) y = Ceil(m)",
        "m = Add(a, b) y = Sqrt(m)",
    ],
    ids=["dead rectifier", "dead first term", "dead second term", "huge factor", "fine steps", "floor", "ceil", "root"],
)
def test_scales_are_not_combined_where_that_changes_the_answer(lines, tmp_path):
    body = f"b = DequantizeLinear(x, t, z) a = DequantizeLinear(x, s, z) {lines}"
    values = {"faint": [1e-42, 1.0], "bias": [0.52, 0.31], "ones": [1.0, 1.0], "huge": 3e38, "steps": 1 / 0.0413}
    result = "uint8" if lines.startswith("y") else "float"
    model = model_of(
        f"(uint8[1,2,256] x) => ({result}[] y) {{ {body} }}", s=0.0413, t=0.0317, fine=7e-9, z=np.uint8(119), **values
    )
    path, inputs = saved(model, tmp_path), {"x": np.arange(512).astype("u1").reshape(1, 2, 256)}
    found = autotune.load(path, tmp_path / "none.atc", device="cpu").run(inputs)
    np.testing.assert_allclose(found["y"], run_onnxruntime(path, inputs, False)["y"], atol=1e-5)


def test_a_large_zero_point_is_taken_off_before_finer_steps(tmp_path):
    text = "(uint16[64] x) => (int16[] y) { a = DequantizeLinear(x, s, z) y = QuantizeLinear(a, t, v) }"
    path = saved(model_of(text, opset=21, s=0.0413, z=np.uint16(65003), t=4.177e-5, v=np.int16(3)), tmp_path)
    inputs = {"x": np.arange(64970, 65034, dtype="u2")}
    found = autotune.load(path, tmp_path / "none.atc", device="cpu").run(inputs)
    np.testing.assert_array_equal(found["y"], run_onnxruntime(path, inputs, False)["y"])
