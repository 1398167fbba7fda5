"""Integers, booleans and float64 are computed in their own types, wherever a model runs."""

import subprocess

import numpy as np
import onnx
import pytest
from libraries import build, export
from onnx import TensorProto, helper, numpy_helper

import autotune
from autotune.cli.app import run
from autotune.errors import InputError
from autotune.models import read_model
from autotune.models.onnx.writer import to_onnx
from autotune.ops import make_problem
from autotune.ops.dtypes import BF16

onnxruntime = pytest.importorskip("onnxruntime")


def node(op, inputs, outputs, **attributes):
    return helper.make_node(op, inputs.split(), outputs.split(), **attributes)


def saved(path, nodes, feeds, outputs, **constants):
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs.split()]
    weights = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "typed", inputs, results, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), path)
    return path


def reference(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options)
    return dict(zip((y.name for y in session.get_outputs()), session.run(None, feeds), strict=True))


def assert_same(found, expected):
    assert list(found) == list(expected)
    for name, values in expected.items():
        np.testing.assert_array_equal(found[name], values, name, strict=True)


IDS = {"x": np.array([[30011, 2**40 + 1, -7], [3, -(2**62), 0]]), "at": np.array([2, -1, 0], np.int32)}
TABLE = np.arange(15, dtype=np.float32).reshape(3, 5)


@pytest.fixture
def hashing(tmp_path):
    nodes = [
        node("Mul", "x factor", "product"),
        node("Mod", "product prime", "hash"),
        node("Identity", "x", "ids"),
        node("Gather", "table at", "rows"),
        node("Greater", "x large", "is_large"),
        node("Cast", "rows", "halves", to=TensorProto.FLOAT16),
    ]
    constants = {"factor": 30013, "prime": 97, "table": TABLE, "large": 2**40}
    return saved(tmp_path / "hash.onnx", nodes, IDS, "hash ids rows is_large halves", **constants)


@pytest.fixture(params=["cpu", "opencl", "torch"])
def load(request, cache):
    if request.param == "opencl":
        request.getfixturevalue("opencl_machine")
    elif request.param == "torch":
        pytest.importorskip("torch")
    return lambda model: autotune.load(model, cache, request.param, placement=request.param)


def test_ids_and_hashes_are_exact(hashing, load):
    session = load(hashing)
    found = session.run(IDS)
    assert (found["hash"][0, 0], found["ids"][0, 1]) == (65, 2**40 + 1)
    assert_same(found, reference(hashing, IDS))
    assert list(session.outputs) == list(found)
    assert "fallback" not in {layer.op for layer in session.layers}


@pytest.mark.parametrize("index", [3, -4, 2**31 - 1, -(2**31)])
def test_an_index_out_of_range_is_an_error(hashing, load, index):
    session = load(hashing)
    with pytest.raises(InputError, match="layer 'rows' has an index outside -3 to 2"):
        session.run(IDS | {"at": np.array([0, index, 1], np.int32)})
    np.testing.assert_array_equal(session.run(IDS)["rows"], TABLE[IDS["at"]])


def test_each_index_of_several_axes_is_checked_against_its_own(tmp_path, cache):
    feeds = {"at": np.array([[2, 4], [-1, -5]])}
    model = saved(tmp_path / "m.onnx", [node("GatherND", "table at", "y")], feeds, "y", table=TABLE)
    session = autotune.load(model, cache, "cpu")
    assert session.run(feeds)["y"].tolist() == [14, 10]
    with pytest.raises(InputError, match="outside -5 to 4"):
        session.run({"at": np.array([[0, 5], [0, 0]])})


def test_an_integer_division_by_zero_is_an_error(tmp_path, load):
    feeds = {"a": np.array([7, -7, -(2**63)]), "b": np.array([-2, 2, -1])}
    session = load(saved(tmp_path / "m.onnx", [node("Neg", "b", "c"), node("Div", "a b", "y")], feeds, "y"))
    assert session.run(feeds)["y"].tolist() == [-3, -3, -(2**63)]
    with pytest.raises(InputError, match="divides an integer by zero"):
        session.run(feeds | {"b": np.array([1, 0, 1])})


@pytest.mark.parametrize("value", [0.5, 2**31, np.nan])
def test_an_input_that_its_type_cannot_hold_is_refused(hashing, cache, value):
    session = autotune.load(hashing, cache, "cpu")
    assert_same(session.run(IDS | {"at": [2.0, -1.0, 0.0]}), session.run(IDS))
    with pytest.raises(InputError, match=r"input 'at' holds .* no int32"):
        session.run(IDS | {"at": [0, value, 0]})


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint8, np.uint64])
def test_integer_operators(tmp_path, cache, dtype):
    generator, limits = np.random.default_rng(0), np.iinfo(dtype)
    feeds = {name: generator.integers(limits.min, limits.max, (3, 5), dtype) | dtype(1) for name in "ab"}
    binary = ["Add", "Sub", "Mul", "Div", "Mod", "Max", "Min", "BitwiseAnd", "BitwiseXor", "Less", "Equal"]
    nodes = [node(op, "a b", op) for op in binary]
    nodes += [
        node("BitwiseNot", "a", "not"),
        node("Concat", "a b", "joined", axis=1),
        node("Pad", "a pads fill", "padded"),
        node("Pad", "a pads", "mirrored", mode="reflect"),
        node("Clip", "a fill", "clipped"),
        node("Cast", "a", "narrow", to=TensorProto.INT8),
        node("Cast", "a", "real", to=TensorProto.FLOAT),
    ]
    constants = {"pads": [1, 0, 0, 2], "fill": dtype(limits.max - 2)}
    outputs = " ".join(one.output[0] for one in nodes)
    model = saved(tmp_path / "m.onnx", nodes, feeds, outputs, **constants)
    session, expected = autotune.load(model, cache, "cpu"), reference(model, feeds)
    assert "fallback" not in {layer.op for layer in session.layers}
    assert_same(session.run(feeds), expected)
    assert_same(reference(to_onnx(read_model(model)).SerializeToString(), feeds), expected)


def test_sums_products_and_places_of_large_integers(tmp_path, load):
    feeds = {"a": 2**40 + np.array([[1, 3, 2], [6, 5, 4]])}
    nodes = [
        node("ReduceSum", "a axes", "sum"),
        node("CumSum", "a axis", "running"),
        node("MatMul", "a w", "product"),
        node("ArgMax", "a", "place", axis=1),
        node("Equal", "a sum", "same"),
        node("Not", "same", "other"),
        node("Where", "other a sum", "chosen"),
    ]
    outputs, weights = "sum running product place other chosen", np.array([[1, -1], [2, 1], [0, 0]])
    model = saved(tmp_path / "m.onnx", nodes, feeds, outputs, axes=[1], axis=1, w=weights)
    assert_same(load(model).run(feeds), reference(model, feeds))


def test_results_of_different_types_cross_from_onnxruntime(tmp_path, cache):
    feeds = {"x": np.array([[[0.5, 3, -1, 2, 7]]], np.float32), "ids": 2**40 + np.arange(5)}
    nodes = [
        node("MaxPool", "x", "best at", kernel_shape=[2]),
        node("Gather", "ids at", "y"),
        node("Relu", "best", "z"),
    ]
    model = saved(tmp_path / "m.onnx", nodes, feeds, "y z")
    assert_same(autotune.load(model, cache, "cpu").run(feeds), reference(model, feeds))


def test_float64_is_computed_in_float64(tmp_path, load):
    feeds = {"x": 1 + np.arange(6).reshape(2, 3) * 1e-12}
    nodes = [node("Sub", "x one", "small"), node("MatMul", "small w", "y"), node("Exp", "x", "z")]
    found = load(saved(tmp_path / "m.onnx", nodes, feeds, "y z", one=1.0, w=np.full((3, 2), 1 / 3))).run(feeds)
    np.testing.assert_allclose(found["y"], (feeds["x"] - 1) @ np.full((3, 2), 1 / 3), rtol=1e-14, strict=True)
    np.testing.assert_allclose(found["z"], np.exp(feeds["x"]), rtol=1e-15, strict=True)


def test_a_conversion_is_part_of_a_layer(tmp_path, cache):
    feeds = {"x": np.arange(120, dtype=np.uint8).reshape(1, 3, 5, 8)}
    nodes = [
        node("Cast", "x", "real", to=TensorProto.FLOAT),
        node("Mul", "real half", "scaled"),
        node("Conv", "scaled w", "mixed"),
        node("Cast", "mixed", "y", to=TensorProto.INT16),
    ]
    model = saved(tmp_path / "m.onnx", nodes, feeds, "y", half=np.float32(0.5), w=np.ones((1, 3, 1, 1), np.float32))
    session = autotune.load(model, cache, "cpu")
    assert [layer.op for layer in session.layers] == ["cast", "conv2d"]
    assert_same(session.run(feeds), reference(model, feeds))


@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_narrow_floats_round_as_numpy_does(cache, dtype):
    picker, kind = autotune.Picker(cache, "cpu"), autotune.ops.dtypes.find_dtype(dtype)
    every = np.arange(2**16, dtype=np.uint16).view(kind.numpy)
    wide = picker.choose("cast", every.shape, to="fp32", dtype=dtype)(every)
    np.testing.assert_array_equal(wide, every.astype(np.float32))
    ties = np.sort(wide[np.isfinite(wide)])
    x = np.concatenate([wide, ties[1:] / 2 + ties[:-1] / 2, np.float32([65520, 65519.99, 1e-9, 3.4e38])])
    found = picker.choose("cast", x.shape, to=dtype)(x)
    np.testing.assert_array_equal(found.astype(np.float32), kind.convert(x).astype(np.float32))


def test_a_dtype_in_a_shape(cache):
    picker = autotune.Picker(cache, "cpu")
    assert picker.choose("mul", "2 dtype=int64 post=mod:s")([30011, 2], [30013, 3], np.array(97)).tolist() == [65, 6]
    assert picker.choose("relu", (2,), dtype=np.float16)([-1, 0.1]).tolist() == [0, np.float16(0.1)]
    assert make_problem("relu", "8 dtype=float32").text == "relu 8"
    for shape, cause in [("8 dtype=int8", "takes floats, not int8"), ("8 dtype=int3", "element type 'int3'")]:
        with pytest.raises(InputError, match=cause):
            picker.choose("sigmoid", shape)


def test_a_tuned_bundle_keeps_types_and_checks(hashing, cache, tmp_path):
    assert autotune.tune(hashing, device="cpu", budget=1, cache=cache).max_error == 0
    bundle = tmp_path / "app.atc"
    words = ["cache", "export", "--cache", cache, "--model", hashing, "--with-weights", "--output", bundle]
    assert run(list(map(str, words))) == 0
    for options in ({}, {"max_memory": "1GB"}):  # its stored program, and its graph
        session = autotune.load(bundle, device="cpu", **options)
        assert_same(session.run(IDS), reference(hashing, IDS))
        with pytest.raises(InputError, match="index outside"):
            session.run(IDS | {"at": [0, 3, 0]})


def test_an_export_keeps_types_and_checks(hashing, cache, tmp_path):
    program, expected = build(export(hashing, tmp_path / "out", cache)) / "example", reference(hashing, IDS)

    def example(feeds):
        files = [tmp_path / f"{name}.npy" for name in (*feeds, *expected)]
        for file, values in zip(files, feeds.values(), strict=False):
            np.save(file, values)
        done = subprocess.run([program, *files], capture_output=True, text=True, check=False)
        return done.stderr or {file.stem: np.load(file) for file in files[len(feeds) :]}

    assert_same(example(IDS), expected)
    assert "layer 'rows' has an index outside -3 to 2" in example(IDS | {"at": np.array([0, 3, 0], np.int32)})
    in_floats = {name: values.astype(np.float32) for name, values in IDS.items()}
    assert example(in_floats)["hash"][0, 0] == 65
    assert "at holds a value that is no int32" in example(in_floats | {"at": np.float32([0, 0.5, 0])})


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_position_of_an_extreme_passes_over_a_nan_unless_it_is_first(dtype, load, tmp_path):
    values = [np.nan, -np.inf, 1, np.inf]
    feeds = {"x": np.array(np.meshgrid(values, values, values), dtype).reshape(3, -1)}
    forms = [(op, last) for op in ("ArgMax", "ArgMin") for last in (0, 1)]
    nodes = [node(op, "x", f"{op}{last}", select_last_index=last) for op, last in forms]
    model = saved(tmp_path / "nan.onnx", nodes, feeds, " ".join(f"{op}{last}" for op, last in forms))
    assert_same(load(model).run(feeds), reference(model, feeds))


@pytest.mark.parametrize(("op", "rows"), [("Div", 4), ("Gather", 1)])
def test_random_inputs_are_valid_as_divisors_and_as_indices(op, rows, cache, tmp_path):
    feeds = {"x": np.ones((rows, 9), int), "y": np.ones((4, 9), int)}
    model = saved(tmp_path / "checked.onnx", [node(op, "x y", "z")], feeds, "z")
    session = autotune.load(model, cache, "cpu")
    for inputs in (session.random_inputs(), read_model(model).random_inputs()):
        assert_same(session.run(inputs), reference(model, inputs))


def test_noise_that_becomes_an_index_out_of_range_fails_no_tune(cache, tmp_path):
    nodes = [node("Mul", "x nine", "wide"), node("Cast", "wide", "at", to=7), node("Gather", "table at", "rows")]
    model = saved(tmp_path / "m.onnx", nodes, {"x": np.ones(9, "f")}, "rows", nine=np.float32(9), table=TABLE)
    assert run(["tune", "--model", str(model), "--device", "cpu", "--budget", "0.5", "--cache", str(cache)]) == 0


def test_bfloat16_crosses_as_float32(load, tmp_path):
    feeds = {"x": np.array([1.5, -3, 2**40], BF16.numpy)}
    nodes = [node("Add", "x x", "y"), node("Cast", "y", "whole", to=TensorProto.INT64)]
    session = load(saved(tmp_path / "narrow.onnx", nodes, feeds, "y whole"))
    for x in (feeds["x"], feeds["x"].astype("f")):
        assert_same(session.run({"x": x}), {"y": np.float32([3, -6, 2**41]), "whole": np.array([3, -6, 2**41])})


def test_unsigned_integers_are_read_backwards(load, tmp_path):
    feeds = {"x": np.array([[1, 2**32 - 1], [3, 4]], np.uint32)}
    model = saved(tmp_path / "m.onnx", [node("Slice", "x back end back back", "y")], feeds, "y", back=[-1], end=[-9])
    assert_same(load(model).run(feeds), reference(model, feeds))
