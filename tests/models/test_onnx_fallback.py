"""What has no kernel runs in onnxruntime, and is named."""

import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest
from models.onnx_models import model_of, ops, read_checked, run_onnxruntime, saved
from models.test_bad_input import refusal

import autotune
from autotune.errors import InputError
from autotune.models import read_model

pytest.importorskip("onnxruntime")


def regions(graph):
    return [node.problem["runs"].operators for node in graph.nodes if node.op == "fallback"]


def served(model, folder, **inputs):
    """The graph, once a session of it has given what onnxruntime gives."""
    path = saved(model, folder)
    graph = read_model(path)
    session = autotune.load(pickle.loads(pickle.dumps(graph)), folder / "none.atc", device="cpu")
    for seed in (0, 1):
        given = {name: x.astype(graph.types.get(name, "f4")) for name, x in graph.random_inputs(seed).items()} | inputs
        found, expected = session.run(given), run_onnxruntime(path, given)
        assert list(found) == list(expected)
        for name, value in expected.items():
            assert np.asarray(found[name]).dtype == np.asarray(value).dtype
            if np.asarray(value).dtype.kind == "f":
                np.testing.assert_allclose(found[name], value, rtol=1e-5, atol=1e-5)
            else:
                np.testing.assert_array_equal(found[name], value)
    return graph


def test_neighbours_share_a_session_and_products_stay_ours(tmp_path):
    text = """(float[2,6] x) => (float[] y, float[] i) {
        m = MatMul(x, w)  a = Atan(m)  r = Relu(a)  i = Hardmax(r)  n = MatMul(i, u)  s = Sinh(n)  y = Exp(s)
    }"""
    graph = served(model_of(text, w=(6, 5), u=(5, 4)), tmp_path)
    assert regions(graph) == [("Atan", "Hardmax", "Relu"), ("Sinh",)]
    assert (ops(graph).count("matmul"), ops(graph)[-1]) == (2, "exp")
    assert graph.notes == [
        "onnxruntime runs 2 layers that cannot be tuned: Atan, Hardmax, Sinh and 1 other operator next to that"
    ]


def test_quantised_weights_alone_fall_back_on_nothing(tmp_path):
    text = (
        "(float[2,3] x) => (float[] y) { q = QuantizeLinear(w, s, z) d = DequantizeLinear(q, s, z) y = MatMul(x, d) }"
    )
    model = model_of(text, 13, w=(3, 2), s=[0.1, 0.02], z=np.int8([0, 3]))
    graph = read_model(path := saved(model, tmp_path))
    inputs = graph.random_inputs()
    assert ops(graph) == ["dequantize", "matmul"]
    np.testing.assert_allclose(graph.reference(inputs)["y"], run_onnxruntime(path, inputs, False)["y"], atol=1e-6)


def test_strings_and_sequences_stay_inside_and_large_integers_cross(tmp_path):
    text = """(int64[4] x, float[4,2] f) => (int64[] large, float[] y, string[] words) {
        large = Mul(x, big)  rest = Mod(large, seven)  r = Cast<to=1>(rest)  m = MatMul(r, w)
        i = Cast<to=7>(m)  again = Add(large, i)  small = Mod(again, seven)  g = Cast<to=1>(small)
        parts = SplitToSequence<axis=1, keepdims=0>(f)  part = SequenceAt(parts, one)  y = Add(part, g)
        words = Cast<to=8>(x)
    }"""
    model = model_of(text, big=2**40 + 1, seven=7, one=1, w=np.eye(4))
    assert served(model, tmp_path, x=np.array([1, 2, 3, 40])).head.part.outputs == ("words",)


def test_branches_and_loops_read_from_outside(tmp_path):
    text = """(float[2,3] x) => (float[] y, float[] all) {
        m = MatMul(x, w)  total = ReduceProd<keepdims=0>(m)  positive = Greater(total, zero)
        chosen = If(positive) <then_branch = a () => (float[] p) { p = Atan(m) },
                               else_branch = b () => (float[] n) { n = Sub(x, zero) }>
        last, all = Loop(three, "", chosen) <body = turn (int64 i, bool c, float[2,3] v)
            => (bool d, float[2,3] next, float[2,3] each) { d = Identity(c)  next = Add(v, m)  each = Sinh(v) }>
        y = MatMul(last, w)
    }"""
    graph = served(model_of(text, w=(3, 3), zero=0.0, three=3), tmp_path)
    assert (regions(graph), graph.head) == ([("Greater", "If", "Loop", "ReduceProd")], None)


def test_a_contrib_operator(tmp_path):
    model = model_of("(float[2,4] x) => (float[] y) { g = com.microsoft.QuickGelu(x)  y = Neg(g) }")
    assert regions(served(model, tmp_path)) == [("com.microsoft.QuickGelu",)]


def test_detections_of_any_number(tmp_path):
    text = """(float[1,20,6] x) => (float[] kept, float[] boxes) {
        boxes = MatMul(x, w)  s = MatMul(x, v)  scores = Transpose<perm=[0,2,1]>(s)
        chosen = NonMaxSuppression(boxes, scores, most, overlap, least)
        rows = Gather<axis=1>(chosen, two)  kept = Gather<axis=1>(boxes, rows)
    }"""
    model = model_of(text, w=(6, 4), v=(6, 1), most=[20], overlap=[0.3], least=[0.1], two=2)
    graph = served(model, tmp_path)
    assert not regions(graph)
    assert "makes 'kept' after each run" in graph.notes[0]
    assert "NonMaxSuppression" in graph.notes[0]


@pytest.mark.parametrize(
    "body",
    [
        "y = Slice(x, zero, n)",
        "y, i = TopK(x, n)",
        "r = Concat<axis=0>(n, rest)  y = Reshape(x, r)",
        'k = Squeeze(n)  y = Loop(k, "", x) <body = b (int64 i, bool c, float[N] v) => (bool d, float[M] u) '
        "{ d = Identity(c)  u = Concat<axis=0>(v, v) }>",
    ],
)
def test_sizes_that_an_input_decides(body, tmp_path):
    model = model_of(f"(float[6] x, int64[1] n) => (float[] y) {{ {body} }}", zero=[0], rest=[-1])
    assert served(model, tmp_path, n=np.array([3])).head


def test_noise_is_drawn_again_for_each_run(tmp_path, cache):
    model = model_of("(float[1] x) => (float[] y) { n = Bernoulli(p)  y = Add(x, n) }", p=[0.5] * 64)
    session, inputs = autotune.load(saved(model, tmp_path), cache, device="cpu"), {"x": np.zeros(1)}
    assert (session.run(inputs)["y"] != session.run(inputs)["y"]).any()


def test_its_error_is_one_line(tmp_path, cache):
    model = model_of("(float[4, 1] x, int64[1] i) => (float[] y) { y = ReverseSequence(x, i) }")
    session = autotune.load(saved(model, tmp_path), cache, device="cpu")
    with pytest.raises(InputError, match=r"^onnxruntime cannot run ReverseSequence: .*; check the model's input$"):
        session.run({"x": np.zeros((4, 1)), "i": [9]})


def test_a_subgraph_cannot_reach_outside_the_folder(tmp_path):
    text = """(bool c) => (float[] y) { y = If(c) <
        then_branch = a () => (float[] p) { p = Constant<value=float[1] {1}>() },
        else_branch = b () => (float[] n) { n = Constant<value=float[1] {2}>() }> }"""
    model = model_of(text)
    tensor = model.graph.node[0].attribute[0].g.node[0].attribute[0].t
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="../weights.bin")
    (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    assert "outside its own folder" in refusal(path)


MANY = """(float[1,2,4,4] x) => (float[] y) {
    a = Atan(x)  b = Relu(a)  d = vendor.Fused(b)  shape = Shape(d)  count = ReduceProd(shape)  e = Reshape(d, count)
    f = Sinh(e)  m, i = MaxPool<kernel_shape=[1,1]>(x)  j = Cast<to=1>(i)  y = Sum(f, j)
}"""


def test_without_onnxruntime_all_that_is_missing_is_listed(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    message = refusal(saved(model_of(MANY), tmp_path))
    assert "for Atan, MaxPool with its output 2 in use, Sinh, vendor.Fused; " in message
    assert "pip install onnxruntime" in message


def test_an_operator_that_nothing_runs(tmp_path):
    assert "nothing here runs (vendor.Fused)" in refusal(saved(model_of(MANY), tmp_path))


def test_onnxruntime_is_not_imported_unless_it_is_needed(tmp_path):
    model = model_of("(float[4] x) => (float[] y) { y = Relu(x) }")
    read_checked(model, tmp_path)
    code = "import sys, autotune.models as m; m.read_model(sys.argv[1]); sys.exit('onnxruntime' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, tmp_path / "model.onnx"], check=True)


@pytest.mark.parametrize(("op", "width"), [("AveragePool", 7), ("Conv", 8)])
def test_same_padding_that_engines_place_differently_is_left_to_onnxruntime(op, width, tmp_path):
    window, operands = 'kernel_shape=[1,1], strides=[1,4], auto_pad="SAME_UPPER"', "x, w" if op == "Conv" else "x"
    for size, falls_back in ((width - 1, False), (width, True)):
        model = model_of(f"(float[1,1,1,{size}] x) => (y) {{ y = {op}<{window}>({operands}) }}", w=(1, 1, 1, 1))
        assert any("SAME padding" in note for note in read_model(saved(model, tmp_path)).notes) == falls_back
