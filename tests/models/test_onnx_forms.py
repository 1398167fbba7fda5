"""What exporters spell out in several nodes becomes one layer, and inputs and outputs keep their types."""

import numpy as np
import pytest
from models.onnx_models import model_of, read_checked, relative_error, run_onnxruntime, saved

import autotune
from autotune.backends.backend import unit_source
from autotune.families import default_pick
from autotune.models import read_model
from autotune.planning.model import Model

NUMBERS = {"one": 1.0, "two": 2.0, "three": 3.0, "half": 0.5, "tiny": 1e-5, "root": 2**0.5}
NUMBERS |= {"cubic": 0.044715, "slope": (2 / np.pi) ** 0.5}
CENTRED = "m = ReduceMean<axes=[-1]>(x)  d = Sub(x, m)"


def layers(text, folder, **weights):
    """The layers' texts, once the rewritten graph has given what onnxruntime gives."""
    path = saved(model_of(text, **NUMBERS, **weights), folder)
    model = Model(read_model(path))
    inputs = model.graph.random_inputs()
    assert relative_error(model.graph.reference(inputs)["y"], run_onnxruntime(path, inputs)["y"]) < 1e-5
    return [layer.problem.text for layer in model.network().layers]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            f"{CENTRED} p = Pow(d, two)  v = ReduceMean<axes=[-1]>(p)  e = Add(v, tiny)  s = Sqrt(e)  n = Div(d, s)"
            " k = Mul(n, g)  y = Add(k, b)",
            "layer_norm 2x5x8 axes=2 post=mul:c,add:c",
        ),
        (
            f"{CENTRED} p = Mul(d, d)  v = ReduceMean<axes=[-1]>(p)  e = Add(v, tiny)  s = Sqrt(e)  r = Reciprocal(s)"
            " k = Mul(r, g)  u = Mul(x, k)  o = Mul(m, k)  t = Sub(b, o)  y = Add(u, t)",
            "layer_norm 2x5x8 axes=2 post=mul:c,add:c",
        ),
        (
            "p = Pow(x, two)  v = ReduceMean<axes=[-1]>(p)  e = Add(v, tiny)  s = Sqrt(e)  r = Div(one, s)"
            " n = Mul(x, r)  y = Mul(g, n)",
            "layer_norm 2x5x8 axes=2 centred=0 post=mul:c",
        ),
        ("h = Mul(x, half)  d = Div(x, root)  e = Erf(d)  a = Add(e, one)  y = Mul(h, a)", "gelu 2x5x8"),
        (
            "h = Mul(half, x)  p = Pow(x, three)  c = Mul(p, cubic)  s = Add(x, c)  u = Mul(slope, s)  t = Tanh(u)"
            " a = Add(one, t)  y = Mul(h, a)",
            "gelu_tanh 2x5x8",
        ),
        ("s = Softplus(x)  t = Tanh(s)  y = Mul(x, t)", "mish 2x5x8"),
    ],
)
def test_a_spelled_out_operator_is_one_layer(body, expected, tmp_path):
    assert layers(f"(float[2,5,8] x) => (float[] y) {{ {body} }}", tmp_path, g=(8,), b=(8,)) == [expected]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            "t = ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(c, up, v)  n = BatchNormalization(t, v, v, v, positive)"
            " r = Relu(n)",
            ["conv2d", "depth_to_space"],
        ),
        (
            "f = Reshape(c, groups)  n = InstanceNormalization(f, ones, zeros)  u = Reshape(n, image)  m = Mul(u, k)"
            " r = Relu(m)",
            ["layer_norm"],
        ),
    ],
)
def test_channels_last_costs_no_copies(body, expected, tmp_path):
    text = f"""(float[1,6,6,8] x) => (float[] y) {{
        i = Transpose<perm=[0,3,1,2]>(x)  c = Conv(i, w)  {body}  o = Conv(r, w)  y = Transpose<perm=[0,2,3,1]>(o)
    }}"""
    weights = {"w": (8, 8, 1, 1), "up": (8, 8, 4, 4), "v": (8,), "k": (8, 1, 1), "positive": np.ones(8)}
    weights |= {"groups": [1, 2, -1], "image": [1, 8, 6, 6], "ones": np.ones(2), "zeros": np.zeros(2)}
    assert [layer.split()[0] for layer in layers(text, tmp_path, **weights)] == ["conv2d", *expected, "conv2d"]


def test_a_convolution_over_a_line_fuses_its_activation(tmp_path):
    text = "(float[1,2,9] x) => (float[] y) { c = Conv(x, w)  r = Relu(c)  y = Conv(r, w) }"
    assert "post=relu" in layers(text, tmp_path, w=(2, 2, 3))[0]


def test_a_layer_that_joins_another_keeps_its_own_tail(tmp_path, cache):
    """The product has a tail of its own by the time that its operand has only one reader."""
    text = """(float[1,8,4,4] x) => (float[] y) {
        c = Conv(x, w)  p = GlobalAveragePool(c)  m = Mul(c, p)  a = Add(c, m)
        u = MaxPool<kernel_shape=[1,1]>(x)  s = Add(a, u)  y = Relu(s)
    }"""
    path = saved(model_of(text, w=(8, 8, 1, 1)), tmp_path)
    inputs = read_model(path).random_inputs()
    found = autotune.load(path, cache, device="cpu").run(inputs)["y"]
    assert relative_error(found, run_onnxruntime(path, inputs)["y"]) < 1e-5


@pytest.mark.parametrize("equation", ["bhid,bhjd->bhij", "...id,...jd", "abcd,abed->ea", "bhid,bjid->dbjh"])
def test_einsum(equation, tmp_path):
    text = f'(float[2,3,4,5] x, float[2,3,4,5] z) => (float[] y) {{ y = Einsum<equation="{equation}">(x, z) }}'
    assert any(layer.startswith("matmul") for layer in layers(text, tmp_path))


@pytest.mark.parametrize("backend", ["cpu", "opencl"])
def test_inputs_and_outputs_of_other_types(backend, request, tmp_path, cache):
    request.getfixturevalue(f"{backend}_machine")
    text = """(int64[2,5] ids, bool[2,5] mask, uint8[2,5] pixels, double[5] d)
    => (int64[] best, bool[] low, int64[] quotient, int64[] rest, int64[] row, uint8[] wrapped, double[] twice) {
        e = Gather(table, ids)  m = Unsqueeze(mask, last)  masked = Where(m, e, never)
        best = ArgMax<axis=1, keepdims=0>(masked)  low = Less(ids, k)  quotient = Div(ids, k)  rest = Mod(ids, k)
        f = Cast<to=1>(ids)  q = Div(f, width)  row = Cast<to=7>(q)  wrapped = Add(pixels, pixels)  twice = Add(d, d)
    }"""
    path = saved(model_of(text, table=(200, 7), last=[-1], never=-np.inf, k=41, width=41.0), tmp_path)
    ids = np.array([[0, 41, 82, -41, 199], [-200, 164, -1, 40, 123]])
    inputs = {"ids": ids, "mask": ids > 0, "pixels": ids.astype("u1"), "d": np.arange(5.0)}
    session = autotune.load(path, cache, device=backend, placement=backend)
    assert "fallback" not in {layer.op for layer in session.layers}
    found = session.run(inputs)
    for name, expected in run_onnxruntime(path, inputs).items():
        np.testing.assert_array_equal(found[name], expected, name, strict=True)


def test_names_never_reach_source(tmp_path, cpu_machine):
    model = model_of(
        "(float[2,3] x) => (float[] y) { m = MatMul(x, w)  g = Gather(m, i)  y = Relu(g) }", w=(3, 4), i=[1, 1]
    )
    for holder in (model.graph, *model.graph.input, *model.graph.output, *model.graph.initializer, *model.graph.node):
        holder.name += "*/ marker"
    for node in model.graph.node:
        node.input[:], node.output[:] = ([f"{name}*/ marker" for name in side] for side in (node.input, node.output))
    network, cpu = Model(read_model(saved(model, tmp_path))).network(), cpu_machine.cpu
    sources = [unit_source([default_pick(layer.problem, cpu).launch(layer, cpu).kernel]) for layer in network.layers]
    assert len(sources) == 2
    assert not any("marker" in source for source in sources)


@pytest.mark.parametrize("move", ["Transpose<perm=[0,1,3,2]>(a)", "Reshape(a, same)"])
def test_a_sum_of_two_products_settles_beside_one(move, tmp_path):
    text = f"""(float[1,4,1,6] x) => (float[] y) {{
        a = Conv(x, w)  m = {move}  t = Transpose<perm=[0,1,3,2]>(x)  b = Conv(t, w)  y = Add(m, b)
    }}"""
    assert sum("post=add:t" in layer for layer in layers(text, tmp_path, w=(4, 4, 1, 1), same=[1, 4, 6, 1])) == 1


def test_the_mean_of_nothing_is_zero_as_in_onnxruntime(tmp_path):
    text = "(float[2,3] x) => (y) { e = Slice(x, one, one, one)  y = ReduceMean<axes=[1]>(e) }"
    read_checked(model_of(text, one=[1]), tmp_path)
