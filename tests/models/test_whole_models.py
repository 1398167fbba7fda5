"""Detectors' heads, volumes, padded batches, branches and loops, beside onnxruntime and with none of it in the plan."""

import subprocess
import sys

import libraries
import numpy as np
import pytest
from models.onnx_models import model_of, read_checked, run_onnxruntime, saved

import autotune
from autotune.cli.app import run
from autotune.errors import InputError
from autotune.models import read_model

RANDOM = np.random.default_rng(0)


def noise(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def assert_alike(found, expected):
    assert list(found) == list(expected)
    for name, value in expected.items():
        assert found[name].shape == value.shape, name
        np.testing.assert_allclose(found[name], value, rtol=1e-4, atol=2e-5, err_msg=name)


def assert_reference(model, folder, **inputs):
    graph = read_model(path := saved(model, folder))
    assert not graph.notes
    assert_alike(graph.reference(inputs), run_onnxruntime(path, inputs))


@pytest.fixture
def whole(tmp_path, cache, monkeypatch):
    """Runs a model on each of the inputs where onnxruntime cannot be imported, and returns its session."""

    def check(model, *samples):
        expected = [run_onnxruntime(saved(model, tmp_path), inputs) for inputs in samples]
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "onnxruntime", None)
            session = autotune.load(saved(model, tmp_path), cache, device="cpu")
            for inputs, outputs in zip(samples, expected, strict=True):
                assert_alike(session.run(inputs), outputs)
        assert not session.notes
        return session

    return check


def test_top_k_with_ties_and_a_computed_count(whole):
    text = "(float[3,40] x, int64[1] k) => (v, i, s, j) { v, i = TopK(x, k)  s, j = TopK<axis=0, largest=0>(x, two) }"
    whole(model_of(text, two=[2]), *({"x": noise(3, 40).round(), "k": np.array([k])} for k in (7, 40, 1, 0)))


DETECTOR = """(float[2,50,4] boxes, float[2,3,50] scores) => (chosen, kept) {{
    chosen = NonMaxSuppression<center_point_box={}>(boxes, scores, most, overlap, least)
    rows = Gather<axis=1>(chosen, two)  kept = Gather<axis=1>(boxes, rows)
}}"""


def detections(shift=0):
    return {"boxes": (3 * noise(2, 50, 4)).round() + 2, "scores": (2 * noise(2, 3, 50)).round() / 4 + shift}


@pytest.mark.parametrize(("centred", "most"), [(0, 2**63 - 1), pytest.param(1, 4, marks=pytest.mark.slow)])
def test_suppression_with_ties_and_with_no_box(centred, most, whole):
    model = model_of(DETECTOR.format(centred), most=[most], overlap=[0.25], least=[0.25], two=2)
    whole(model, detections(), detections(-9), detections(9))


@pytest.mark.slow
def test_a_head_that_filters_first_and_pads_its_result(whole):
    text = """(float[30,4] boxes, float[30] scores) => (y, top) {
        passes = Greater(scores, least)  places = NonZero(passes)  rows = Transpose(places)
        b = GatherND(boxes, rows)  s = GatherND(scores, rows)  top = ReduceMax<keepdims=0>(s)
        b1 = Unsqueeze(b, zero)  s1 = Unsqueeze(s, both)  chosen = NonMaxSuppression(b1, s1, most, overlap)
        all = Gather<axis=1>(chosen, two)  best = Slice(all, zero, five)  kept = Gather(b, best)
        n = Shape(best)  rest = Sub(five, n)  pads = Concat<axis=0>(zero, zero, rest, zero)  y = Pad(kept, pads)
    }"""
    model = model_of(text, least=0.0, zero=[0], both=[0, 1], most=[99], overlap=[0.4], two=2, five=[5])
    whole(model, *({"boxes": noise(30, 4), "scores": noise(30) + shift} for shift in (1, -1.3, -9)))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("aligned", [0, 1])
def test_grid_sample(mode, padding, aligned, tmp_path):
    node = f'GridSample<mode="{mode}", padding_mode="{padding}", align_corners={aligned}>'
    model = model_of(f"(float[2,3,4,5] x, float[2,6,7,2] g) => (y) {{ y = {node}(x, g) }}", 20)
    assert_reference(model, tmp_path, x=noise(2, 3, 4, 5), g=2 * noise(2, 6, 7, 2))


def regions(options, boxes, rows=2):
    text = f"""(float[2,5,9,8] x, float[{boxes},4] r, int64[{boxes}] i) => (y) {{
        y = RoiAlign<output_height={rows}, output_width=3, spatial_scale=0.5, {options}>(x, r, i) }}"""
    return model_of(text)


def some_regions(count):
    corners = np.sort(7 * noise(count, 2, 2) + 8, 1)
    return {"x": noise(2, 5, 9, 8), "r": corners.reshape(count, 4), "i": np.arange(count) % 2}


@pytest.mark.parametrize("options", ['mode="avg"', 'mode="max", coordinate_transformation_mode="output_half_pixel"'])
def test_roi_align(options, tmp_path):
    assert_reference(regions(f"sampling_ratio=2, {options}", 6, rows=9), tmp_path, **some_regions(6))


@pytest.mark.slow
def test_roi_align_with_samples_to_suit_each_box(whole):
    session = whole(regions("sampling_ratio=0", 6), some_regions(6), some_regions(6))
    with pytest.raises(InputError, match="has an index outside 0 to 1"):
        session.run(some_regions(6) | {"i": np.arange(6)})


@pytest.mark.parametrize(
    ("node", "weights"),
    [
        ("Conv<pads=[1,0,1,2,1,0], strides=[2,1,2], group=2>(x, w, b)", (6, 2, 3, 2, 3)),
        ('Conv<auto_pad="SAME_LOWER", strides=[2,2,1]>(x, w)', (6, 4, 2, 3, 1)),
        ("Conv<dilations=[2,1,2]>(x, w, b)", (6, 4, 3, 3, 2)),
        ("ConvTranspose<strides=[2,2,2]>(x, w, b)", (4, 6, 2, 2, 2)),
        (
            "ConvTranspose<strides=[3,1,2], pads=[2,1,0,1,0,1], output_padding=[1,0,1], dilations=[2,1,1]>(x, w)",
            (4, 6, 2, 3, 3),
        ),
        ("MaxPool<kernel_shape=[3,2,2], strides=[2,2,1], pads=[1,0,1,1,0,0], ceil_mode=1>(x)", (1,)),
        ("AveragePool<kernel_shape=[3,3,2], strides=[2,1,2], pads=[1,1,0,1,1,1]>(x)", (1,)),
    ],
)
def test_volumes(node, weights, tmp_path):
    assert not read_checked(
        model_of(f"(float[2,4,7,6,5] x) => (y) {{ y = {node} }}", w=weights, b=(6,)), tmp_path
    ).notes


@pytest.mark.parametrize(
    ("op", "gates", "direction"), [("LSTM", 4, "bidirectional"), ("GRU", 3, "reverse"), ("RNN", 1, "forward")]
)
def test_padded_batches(op, gates, direction, tmp_path):
    count, outputs = 1 + (direction == "bidirectional"), "y, h, c" if op == "LSTM" else "y, h"
    text = f"""(float[5,4,3] x, int32[4] n, float[{count},4,6] first) => ({outputs}) {{
        {outputs} = {op}<hidden_size=6, direction="{direction}">(x, w, r, b, n, first) }}"""
    model = model_of(text, w=(count, 6 * gates, 3), r=(count, 6 * gates, 6), b=(count, 12 * gates))
    assert_reference(model, tmp_path, x=noise(5, 4, 3), n=np.int32([3, 5, 0, 1]), first=noise(count, 4, 6))


BRANCHES = """(float[N,4] x, int64 k) => (y) {
    small = Less(k, three)
    y = If(small) <
        then_branch = a () => (p) { column = Gather<axis=1>(x, k)  p = Unsqueeze(column, one) },
        else_branch = b () => (q) {
            odd = Equal(k, nine)
            q = If(odd) <then_branch = c () => (r) { r = MatMul(x, w) }, else_branch = d () => (s) { s = Neg(x) }>
        }>
}"""


def test_only_the_branch_that_is_taken_runs(whole):
    """The other's index would be out of range. Each has a shape of its own."""
    model = model_of(BRANCHES, three=3, nine=9, one=[1], w=(4, 6))
    session = whole(model, *({"x": noise(n, 4), "k": np.array(k)} for n, k in ((1, 2), (3, 9), (2, 7), (5, -1))))
    with pytest.raises(InputError, match="has an index outside -4 to 3"):
        session.run({"x": noise(1, 4), "k": -5})


def test_a_branch_that_does_not_fit_fails_only_when_it_is_taken(whole):
    text = """(float[6] x, bool c) => (y) { y = If(c) <
        then_branch = a () => (p) { p = Neg(x) }, else_branch = b () => (q) { q = Reshape(x, four) }> }"""
    session = whole(model_of(text, four=[4]), {"x": noise(6), "c": np.array(True)})
    with pytest.raises(InputError, match=r"layer 'y' takes a branch in which .* cannot reshape 6 to"):
        session.run({"x": noise(6), "c": False})


def test_a_few_turns_are_unrolled_and_may_grow(tmp_path):
    text = """(float[2] x) => (y, all) {
        y, all = Loop(three, "", x) <body = b (int64 i, bool c, float[] v) => (d, u, top) {
        d = Identity(c)  f = Cast<to=1>(i)  m = Add(v, f)  u = Concat<axis=0>(v, m)  top = ReduceMax(u) }> }"""
    assert_reference(model_of(text, three=3), tmp_path, x=noise(2))


LOOP = """(float[4] x, int64 n, float end) => (y, z, all) {
    m = MatMul(x, w)
    y, z, all = Loop(n, yes, x, m) <body = b (int64 i, bool c, float[4] u, float[4] v) => (more, next, u2, each) {
        p = MatMul(v, w)  t = Tanh(p)  s = Add(t, m)  next = Identity(v)  u2 = Sub(s, u)  each = Mul(u, m)
        f = Cast<to=1>(i)  more = Less(f, end) }>
}"""


def turns(count, end):
    return {"x": noise(4), "n": np.array(count), "end": np.array(end, np.float32)}


def test_a_loop_ends_by_its_count_its_condition_or_its_limit(whole):
    session = whole(model_of(LOOP, w=(4, 4), yes=True), turns(9, 99), turns(2**62, 4), turns(1, 0))
    outputs = session.run(inputs := turns(0, 9))
    assert (outputs["all"].shape, outputs["y"].tolist()) == ((0, 4), inputs["x"].tolist())
    with pytest.raises(InputError, match=r"^layer 'y' passes the limit of 100,000 turns; [^\n]*$"):
        session.run(turns(2**62, np.inf))
    assert len(session.run(turns(100_000, np.inf))["all"]) == 100_000


@pytest.mark.slow
def test_nested_loops_with_a_branch_keep_a_fault_of_an_early_turn(whole):
    text = """(int64[5] places, int64 n) => (y) {
        y = Loop(n, "", zero) <body = outer (int64 i, bool c, float a) => (d, b) {
            d = Identity(c)
            b = Loop(i, "", a) <body = inner (int64 j, bool e, float u) => (f, v) {
                f = Identity(e)  place = Gather(places, j)  skips = Equal(place, none)
                v = If(skips) <then_branch = s () => (p) { p = Neg(u) },
                               else_branch = t () => (q) { g = Gather(table, place)  q = Add(u, g) }> }> }>
    }"""
    model = model_of(text, zero=0.0, none=99, table=(3,))
    session = whole(model, *({"places": np.array([2, 99, 0, 1, 1]), "n": np.array(n)} for n in (6, 0, 1, 3)))
    with pytest.raises(InputError, match="has an index outside -3 to 2"):
        session.run({"places": [7, 0, 0, 0, 0], "n": 5})


@pytest.mark.slow
def test_a_loop_in_a_library_and_in_a_bundle(tmp_path, cache):
    path, inputs = saved(model_of(LOOP, w=(4, 4), yes=True), tmp_path), turns(50, 6)
    expected = run_onnxruntime(path, inputs)
    options = ["--model", path, "--cache", cache]
    assert run(["tune", *map(str, options), "--budget", "1", "--device", "cpu"]) == 0
    assert (
        run(
            [
                "cache",
                "export",
                *map(str, options),
                "--with-weights",
                "--no-binaries",
                "--output",
                str(tmp_path / "all.atc"),
            ]
        )
        == 0
    )
    assert_alike(autotune.load(tmp_path / "all.atc", device="cpu").run(inputs), expected)

    built = libraries.build(libraries.export(path, tmp_path / "library", cache))
    files = {name: tmp_path / f"{name}.npy" for name in (*inputs, *expected)}
    for name, value in inputs.items():
        np.save(files[name], value)
    subprocess.run([built / "example", *files.values()], check=True, capture_output=True)
    assert_alike({name: np.load(files[name]) for name in expected}, expected)
