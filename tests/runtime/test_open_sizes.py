"""A model with open axes is read and planned once, and then runs any size as onnxruntime does."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from models.onnx_models import model_of, run_onnxruntime, saved
from models.random_onnx import RandomGraph

import autotune
from autotune.cli.app import run
from autotune.errors import InputError
from autotune.graph.rewrites import fuse, simplify
from autotune.models import read_open
from autotune.models.axes import OpenShapes
from autotune.models.open_sizes import with_axes
from autotune.native.open_bound import OpenBound
from autotune.ops.dims import at, axes_of
from autotune.planning import model_source

DECODER = """
(int64[batch, tokens] ids, float[batch, total] mask, float[batch, 2, past, 4] keys)
    => (float[batch, tokens, 8] y, float[batch, 2, total, 4] present) {
    before = Shape<start=2, end=3>(keys)
    count = Shape<start=1>(ids)
    all = Add(before, count)
    placed = Slice(places, before, all, zero)
    words = Gather(table, ids)
    x = Add(words, placed)
    h = MatMul(x, w)
    split = Reshape(h, heads)
    new = Transpose<perm=[0, 2, 1, 3]>(split)
    present = Concat<axis=2>(keys, new)
    turned = Transpose<perm=[0, 1, 3, 2]>(present)
    scores = MatMul(new, turned)
    first = Squeeze(before)
    end = Squeeze(all)
    rows = Range(first, end, one)
    columns = Range(nought, end, one)
    column = Unsqueeze(rows, last)
    seen = LessOrEqual(columns, column)
    bias = Unsqueeze(mask, middle)
    biased = Add(scores, bias)
    masked = Where(seen, biased, lowest)
    shares = Softmax(masked)
    mixed = MatMul(shares, present)
    back = Transpose<perm=[0, 2, 1, 3]>(mixed)
    y = Reshape(back, joined)
}"""
SETTINGS = {"zero": [0], "heads": [0, 0, 2, 4], "one": 1, "nought": 0, "last": [1], "middle": [1, 2], "lowest": -1e9}


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    model = model_of(DECODER, places=(200, 8), table=(50, 8), w=(8, 8), joined=[0, 0, 8], **SETTINGS)
    return saved(model, tmp_path_factory.mktemp("decoder"))


@pytest.fixture
def readings(monkeypatch):
    found, read = [], model_source.ModelSource._model_of
    monkeypatch.setattr(model_source.ModelSource, "_model_of", lambda *given: found.append(1) or read(*given))
    return found


def step(tokens, keys, seed=0):
    generator, (batch, _, past, _) = np.random.default_rng(seed), keys.shape
    mask = generator.standard_normal((batch, past + tokens), np.float32)
    return {"ids": generator.integers(0, 50, (batch, tokens)), "mask": mask, "keys": keys}


def no_keys(batch=1):
    return np.zeros((batch, 2, 0, 4), np.float32)


def checked(session, path, inputs):
    expected, found = run_onnxruntime(path, {name: np.array(x) for name, x in inputs.items()}), session.run(inputs)
    assert list(found) == list(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=2e-5, strict=True)
    return found


def test_a_decoder_runs_from_its_empty_first_step_and_its_cache_stays_in_place(decoder, cache, readings):
    session = autotune.load(decoder, cache, "cpu")
    assert (session.open_axes, session.notes) == ({"ids": (0, 1), "mask": (0, 1), "keys": (0, 2)}, [])
    readings.clear()
    for batch in (1, 3):
        caches = [no_keys(batch)]
        for tokens in (5, 1, 1, 2, 1, 130, 1, 1):
            caches.append(checked(session, decoder, step(tokens, caches[-1], len(caches)))["present"])
        stayed = [np.shares_memory(*pair) for pair in pairwise(caches[1:])]
        assert stayed == [False, True, True, True, False, True, True]
    assert readings == []


def test_a_table_of_positions_that_is_shorter_than_any_one_guess_still_needs_no_sizes(tmp_path, cache):
    path = saved(model_of(DECODER, places=(40, 8), table=(50, 8), w=(8, 8), joined=[0, 0, 8], **SETTINGS), tmp_path)
    session = autotune.load(path, cache, "cpu")
    checked(session, path, step(1, checked(session, path, step(39, no_keys()))["present"]))
    assert session.notes == []


def test_the_manuals_recipe_generates_what_onnxruntime_does(tmp_path, cache):
    names = {"ids": "input_ids", "mask": "attention_mask", "keys": "past_key_values", "y": "logits"}
    text = re.sub(rf"\b({'|'.join(names)})\b", lambda word: names[word[0]], DECODER)
    path = saved(model_of(text, places=(200, 8), table=(50, 8), w=(8, 8), joined=[0, 0, 8], **SETTINGS), tmp_path)
    page, recipe = (Path(__file__).parents[2] / "docs" / "sizes.md").read_text(), {}
    exec(re.search(r"## Generation.*?```python(.*?)```", page, re.DOTALL)[1], recipe)
    session = autotune.load(path, cache, "cpu")

    def run_peer(inputs):
        return run_onnxruntime(path, inputs | {"attention_mask": inputs["attention_mask"].astype(np.float32)})

    expected = recipe["generate"](SimpleNamespace(inputs=session.inputs, run=run_peer), [3, 40, 7], 30)
    assert recipe["generate"](session, [3, 40, 7], 30) == expected and len(set(expected)) > 1


def test_two_continuations_of_one_cache_do_not_meet(decoder, cache):
    session, keys = autotune.load(decoder, cache, "cpu"), no_keys()
    for _ in range(3):
        keys = session.run(step(2, keys))["present"]
    first = checked(session, decoder, step(1, keys, 1))["present"]
    kept = first.copy()
    for other in (keys, first[:, :, :4], first[:, ::-1]):
        checked(session, decoder, step(1, other, 2))
    np.testing.assert_equal(first, kept)
    checked(session, decoder, step(1, first, 3))


def test_bad_sizes_are_refused_by_their_axes_and_the_session_goes_on(decoder, cache):
    session, good = autotune.load(decoder, cache, "cpu"), step(3, np.ones((2, 2, 4, 4), np.float32))
    for changes, words in [
        ({"mask": np.ones((2, 6), np.float32)}, "total = 6"),
        ({"keys": np.ones((3, 2, 4, 4), np.float32)}, "batch = 2 and batch of keys = 3"),
        (step(197, good["keys"]), r"tokens\+past is 201; this model takes at most 200"),
        (step(300, good["keys"]), r"tokens\+past is 304; this model takes at most 200"),
        ({"keys": np.ones((2, 3, 4, 4), np.float32)}, r"give \?x2x\?x4"),
        ({"ids": np.ones(3, np.int64)}, r"give \?x\?"),
    ]:
        with pytest.raises(InputError, match=words):
            session.run(good | changes)
    checked(session, decoder, good)
    checked(session, decoder, good | {"mask": np.ones((2, 1), np.float32)})  # which broadcasts


def test_threads_run_one_session_at_once(decoder, cache, monkeypatch):
    session, barrier, run_alone = autotune.load(decoder, cache, "cpu", 1), threading.Barrier(2), OpenBound.run
    inputs = [step(tokens, no_keys(), tokens) for tokens in range(1, 41)]
    expected = [session.run(x)["y"] for x in inputs]
    monkeypatch.setattr(OpenBound, "run", lambda *given: (barrier.wait(20), run_alone(*given))[1])
    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_equal([made["y"] for made in pool.map(session.run, inputs)], expected)


def test_axes_that_are_not_given_follow_from_those_that_are(decoder):
    assert with_axes(decoder, None, {"tokens": 1, "past": "0..64"}) == {
        "ids": [(1, 1)] * 3,
        "mask": [(1, 1), (1, 9), (1, 65)],
        "keys": [(1, 2, 0, 4), (1, 2, 8, 4), (1, 2, 64, 4)],
    }


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ((), "the open axes 'tokens', 'total', 'past'; set them with --axis tokens=N --axis total=N --axis past=N"),
        (("--input-shape", "ids=1x8"), "the open axes 'total', 'past'"),
        (("--axis", "token=8"), "unknown axis 'token'; did you mean 'tokens'?"),
        (("--axis", "tokens=8..x"), "axis 'tokens' is given as '8..x'"),
        (("--axis", "8"), "names no axis"),
        (("--axis", "tokens=8,9", "--axis", "past=1..64"), "give each one size or 3"),
        (("--axis", "tokens=300"), "tokens = 300"),
        (("--axis", "tokens=8", "--input-shape", "ids=1x8"), "keep either"),
    ],
)
def test_one_message_says_what_is_wrong_with_the_sizes(decoder, cache, capsys, options, words):
    assert run(["tune", "--model", str(decoder), "--cache", str(cache), *options]) == 2
    assert words in capsys.readouterr().err


@pytest.mark.slow
def test_a_tune_by_axis_is_found_by_a_load_without_sizes(decoder, cache, readings):
    report = autotune.tune(decoder, "cpu", 30, cache, 1, axes={"tokens": "1,16", "past": "9,0"}, only_retime=True)
    assert [size["inputs"]["mask"] for size in report.sizes] == [(1, 10), (1, 16)]
    session = autotune.load(decoder, cache, "cpu", 1)
    assert {layer.origin for layer in session.layers if layer.op == "matmul"} == {"exact"}
    readings.clear()
    for tokens, past in ((1, 9), (16, 0), (7, 30), (1, 0)):
        checked(session, decoder, step(tokens, np.ones((1, 2, past, 4), np.float32)))
    assert readings == []


@pytest.mark.parametrize("backend", ["cpu", pytest.param("opencl", marks=pytest.mark.slow)])
def test_our_kernels_go_on_after_a_size_that_depends_on_the_data(backend, request, tmp_path, cache, readings):
    request.getfixturevalue(f"{backend}_machine")
    text = """(float[n, 4] x, int64[1] length) => (float[?, 3] y, float[?] z, int64[2, ?] where) {
        positive = Greater(x, nothing)
        where = NonZero(positive)
        rows = Gather(where, nought)
        taken = Gather(x, rows)
        y = MatMul(taken, w)
        end = Squeeze(length)
        steps = Range(nought, end, one)
        z = Cast<to=1>(steps)
    }"""
    path = saved(model_of(text, nothing=0.0, nought=0, one=1, w=(4, 3)), tmp_path)
    session, x = autotune.load(path, cache, backend, placement=backend), np.random.default_rng(0).normal(size=(3000, 4))
    assert (session.notes, session.outputs) == ([], dict.fromkeys(("y", "z", "where")))
    readings.clear()
    for rows, length in ((x[:9], 3), (-abs(x[:5]), 0), (x, 100_000), (x[:1], 1)):
        checked(session, path, {"x": rows.astype(np.float32), "length": np.array([length])})
    assert readings == []
    for rows, length in ((x[:2], -4), (x[:0], 2)):  # which break a guard, and are planned by themselves
        checked(session, path, {"x": rows.astype(np.float32), "length": np.array([length])})


def test_sides_that_must_be_multiples_and_layers_in_onnxruntime(tmp_path, cache, readings):
    text = """(float[1, 8, h, w] x) => (float[1, 8, h, w] y) {
        low = AveragePool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>(x)
        bent = Atan(low)
        high = Resize<mode="linear">(bent, "", scales)
        y = Add(x, high)
    }"""
    session = autotune.load(path := saved(model_of(text, scales=[1.0, 1, 2, 2]), tmp_path), cache, "cpu")
    readings.clear()
    for sides in ((2, 2), (6, 40), (30, 4)):
        checked(session, path, {"x": np.random.default_rng(0).standard_normal((1, 8, *sides), np.float32)})
    assert readings == [], session.notes
    with pytest.raises(InputError, match="h = 5"):
        session.run({"x": np.ones((1, 8, 5, 4))})


def test_sizes_that_cannot_be_expressed_are_read_again_with_a_note(tmp_path, cache):
    text = '(float[1, 8, 4, w] x) => (float[1, 8, 4, ?] y) { y = Resize(x, "", scales) }'
    session = autotune.load(path := saved(model_of(text, scales=[1, 1, 1, 0.7]), tmp_path), cache, "cpu")
    assert session.notes == [
        "model is read and planned again for each new size, since a resize scales an open size by 0.7"
    ]
    checked(session, path, {"x": np.arange(320, dtype=np.float32).reshape(1, 8, 4, 10)})


def test_random_graphs_keep_their_meaning_at_other_sizes(tmp_path):
    compared = 0
    for seed in range(60):
        made, generator = RandomGraph(seed), np.random.default_rng(seed)
        if "Resize" in made.text:  # to stated sizes, which at another batch would resize that too
            continue
        for axis in (0, 2, 3):
            made.model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = "nchw"[axis]
        usual, outputs = made.shapes["x"], [output.name for output in made.model.graph.output]
        made.model = onnx.utils.Extractor(onnx.shape_inference.infer_shapes(made.model)).extract_model(["x"], outputs)
        graph = fuse(simplify(read_open(saved(made.model, tmp_path), axes := OpenShapes({"x": usual}))))
        for _ in range(6):
            shape = tuple(
                int(generator.choice([size, size, 1, 3, 8])) if axis != 1 else size for axis, size in enumerate(usual)
            )
            sizes = axes.typical | axes_of([graph.shapes["x"]], [shape])
            if tuple(at(n, sizes) for n in graph.shapes["x"]) == shape and all(at(g, sizes) >= 0 for g in axes.guards):
                x, compared = {"x": generator.standard_normal(shape, np.float32)}, compared + (shape != usual)
                found = graph.at(sizes).reference(x)
                for name, expected in made.expected(x).items():
                    np.testing.assert_allclose(
                        found[name], expected, atol=3e-5 * max(abs(expected).max(), 1), err_msg=made.text
                    )
    assert compared > 40


def grid(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.mark.parametrize("joined", ["Concat<axis=0>(head, early, rest)", "Concat<axis=0>(early, turned)"])
def test_a_tensor_is_not_written_before_its_place_is_known(joined, tmp_path, cache):
    text = f"""(float[n, 4] x, int64[1] place) => (float[?, 4] y) {{
        early = Relu(x)
        cut = Abs(place)
        head = Slice(x, zero, cut)
        rest = Slice(x, cut, end)
        turned = Concat<axis=0>(rest, head)
        whole = {joined}
        y = Softmax(whole)
    }}"""
    session = autotune.load(path := saved(model_of(text, zero=[0], end=[2**62]), tmp_path), cache, "cpu")
    assert session.notes == []
    for rows, place in ((9, 3), (9, 0), (9, 9), (300, 100)):
        checked(session, path, {"x": grid(rows, 4), "place": np.array([place])})


def test_a_split_at_a_place_that_depends_on_the_data(tmp_path, cache):
    text = "(float[n, 4] x, int64[2] lengths) => (float[?, 4] y, float[?, 4] z) { y, z = Split(x, lengths) }"
    session = autotune.load(path := saved(model_of(text), tmp_path), cache, "cpu")
    for lengths in ([3, 6], [0, 2], [5, 0]):
        checked(session, path, {"x": grid(sum(lengths), 4), "lengths": np.array(lengths)})
    assert session.notes == []


def test_reductions_over_nothing_leave_other_sizes_their_one_plan(tmp_path, cache):
    text = """(float[n, m] x) => (float[n, 1] y, float[n, 1] z) {
        part = Slice(x, two, four, one)
        y = ReduceSum(part, one)
        z = ReduceMax<axes=[1]>(part)
    }"""
    path = saved(model_of(text, one=[1], two=[2], four=[4]), tmp_path)
    session = autotune.load(path, cache, "cpu", input_shapes={"x": (2, 5)})
    for shape in ((2, 1), (3, 2), (2, 0), (3, 7)):
        checked(session, path, {"x": grid(*shape)})
    assert session.notes == []


def test_a_slice_of_an_empty_axis_is_empty(tmp_path, cache):
    text = """(float[n, m] x) => (float[n, ?] y) {
        twice = Concat<axis=1>(x, x)
        y = Slice(twice, one, back_one, one, two)
    }"""
    session = autotune.load(path := saved(model_of(text, one=[1], two=[2], back_one=[-1]), tmp_path), cache, "cpu")
    checked(session, path, {"x": grid(2, 0)})


@pytest.mark.parametrize(("start", "end", "stride"), [(0, 2**63 - 1, 2**63 - 1), (-1, -(2**63), -(2**62))])
def test_a_slice_whose_step_is_longer_than_any_axis_takes_one_value(tmp_path, cache, start, end, stride):
    text = "(float[2, n] x) => (float[2, ?] y) { h = Slice(x, start, end, one, stride)  y = Neg(h) }"
    path = saved(model_of(text, start=[start], end=[end], one=[1], stride=[stride]), tmp_path)
    session = autotune.load(path, cache, "cpu")
    for x in (grid(2, 1), grid(2, 7), grid(2, 0)):
        np.testing.assert_array_equal(session.run({"x": x})["y"], -x[:, start:end:stride], strict=True)


def test_an_empty_sequence_never_reaches_a_gru_of_onnxruntime(tmp_path, cache):
    text = "(float[n, 1, 4] x) => (float[1, 1, 3] y) { all, y = GRU<hidden_size=3, clip=2.0>(x, w, r) }"
    session = autotune.load(path := saved(model_of(text, w=(1, 9, 4), r=(1, 9, 3)), tmp_path), cache, "cpu")
    with pytest.raises(InputError, match="GRU of an empty sequence"):
        session.run({"x": np.zeros((0, 1, 4), np.float32)})
    checked(session, path, {"x": np.ones((2, 1, 4), np.float32)})


def test_rows_that_change_places_in_a_short_input(tmp_path, cache):
    text = """(float[n, 9] x) => (float[2, 9] y) {
        second = Slice(x, one, two)
        last_but_one = Slice(x, back_two, back_one)
        both = Concat<axis=0>(second, last_but_one)
        y = Atan(both)
    }"""
    path = saved(model_of(text, one=[1], two=[2], back_one=[-1], back_two=[-2]), tmp_path)
    session = autotune.load(path, cache, "cpu", input_shapes={"x": [(8, 9), (2, 9)]})
    for rows in (8, 3, 2):
        checked(session, path, {"x": grid(rows, 9)})


def test_a_scale_too_small_to_change_a_short_size_is_ignored_at_any_plan(tmp_path):
    text = '(float[1, 1, 2, w] x) => (float[1, 1, 2, ?] y) { y = Resize<mode="linear">(x, "", scales) }'
    path = saved(model_of(text, scales=[1, 1, 1, 1.25]), tmp_path)
    for usual, served in ((8, [4, 5]), (2, [2, 3])):
        graph = read_open(path, axes := OpenShapes(values={"w": usual}))
        assert [w for w in range(2, 6) if all(at(guard, {"w": w}) >= 0 for guard in axes.guards)] == served
        x = {"x": grid(1, 1, 2, served[0])}
        np.testing.assert_allclose(
            graph.at({"w": served[0]}).reference(x)["y"], run_onnxruntime(path, x)["y"], atol=1e-6
        )


def test_large_numbers_that_are_made_of_sizes(tmp_path, cache):
    text = """(float[n, m] x) => (int64[1] y, float[1] z) {
        length = Shape<start=1>(x)
        y = Mul(length, million)
        real = Cast<to=1>(length)
        z = Min(real, huge)
    }"""
    session = autotune.load(path := saved(model_of(text, million=[10**6], huge=3e38), tmp_path), cache, "cpu")
    for length in (2000, 3000):
        checked(session, path, {"x": grid(1, length)})
    assert session.notes == []


def test_a_cache_that_comes_back_as_one_along_another_axis(tmp_path, cache):
    text = """(float[a, b] x, float[1, b] row, float[c, d] z, float[c, 1] column)
        => (float[?, b] tall, float[c, ?] wide) {
        tall = Concat<axis=0>(x, row)
        wide = Concat<axis=1>(z, column)
    }"""
    session, x, z = autotune.load(path := saved(model_of(text), tmp_path), cache, "cpu"), grid(3, 3), grid(3, 3)
    for order in (1, -1, 1):
        inputs = {"x": x, "row": grid(1, x.shape[1]), "z": z, "column": grid(len(z), 1)}
        x, z = list(checked(session, path, inputs).values())[::order]
