"""Whole TFLite models: on the kernels, at open sizes, with variables and heads, and through the commands."""

import json
import os
import sys

import numpy as np
import pytest
from models.onnx_models import run_onnxruntime
from models.tflite_models import Network, assert_same, check, classifier, in_litert, noise, schema

import autotune
from autotune.cli.app import run
from autotune.errors import InputError
from autotune.graph.lowering import lower
from autotune.models import read_model, read_open, save_onnx
from autotune.models.axes import OpenShapes

ALLOWED = {"float32": {}, "float16": {}, "int8": {"steps": 1}, "uint8": {"steps": 1}, "dynamic": {"error": 2e-2}}


@pytest.mark.parametrize("form", ALLOWED)
def test_no_layer_only_moves_values(tmp_path, form):
    problems = [layer.problem for layer in lower(check(classifier(form), tmp_path, **ALLOWED[form])).layers]
    assert "copy" not in {problem.op for problem in problems}
    if form != "dynamic":
        assert len(problems) == 6
        assert all(problem.dtype.is_byte == ("int" in form) for problem in problems)


@pytest.mark.parametrize("form", ["int8", *(pytest.param(x, marks=pytest.mark.slow) for x in ("float16", "dynamic"))])
def test_a_session_gives_the_answers_of_litert(tmp_path, cache, form):
    session = autotune.load(path := classifier(form).saved(tmp_path), cache=cache, device="cpu")
    inputs = session.random_inputs()
    found, expected = session.run(inputs), in_litert(path, inputs, xnnpack=True)
    assert (list(inputs), inputs["image"].shape) == (["image"], (1, 12, 10, 8))
    assert found["scores"].dtype == expected["scores"].dtype
    assert_same(found, expected, **ALLOWED[form])


@pytest.mark.parametrize("form", ["float32", "int8"])
def test_it_can_be_written_as_onnx(tmp_path, form):
    graph = read_model(path := classifier(form).saved(tmp_path))
    save_onnx(graph, tmp_path / "model.onnx")
    inputs = graph.random_inputs()
    assert_same(run_onnxruntime(tmp_path / "model.onnx", inputs), in_litert(path, inputs), **ALLOWED[form])


def test_the_heads_of_a_detector_write_straight_into_its_outputs(tmp_path):
    net = Network()
    images = [net.input((1, side, side, 8)) for side in (4, 2)]
    for width in (1, 4):
        heads = [net.conv(x, noise(2 * width, 1, 1, 8), noise(2 * width)) for x in images]
        rows = [net.add("RESHAPE", [y, [1, -1, width]], net.tensor((1, 1, width))) for y in heads]
        net.graph.outputs.append(net.add("CONCATENATION", rows, None, "Concatenation", axis=1))
    assert [layer.problem.op for layer in lower(check(net, tmp_path)).layers] == ["conv2d"] * 4


def test_slopes_in_fp16_join_their_convolution(tmp_path):
    net = Network()
    y = net.conv(net.input((1, 5, 4, 8)), noise(6, 1, 1, 8), noise(6))
    slopes = net.add("DEQUANTIZE", [noise(1, 1, 6, dtype=np.float16)], net.tensor((1, 1, 6)))
    net.conv(net.add("PRELU", [y, slopes]), noise(6, 3, 3, 6), noise(6))
    assert [node.op for node in check(net, tmp_path).nodes] == ["transpose", "conv2d", "conv2d", "transpose"]


def test_the_maximum_of_bytes_and_a_constant_divides_nothing(tmp_path):
    net = Network()
    net.add("MAXIMUM", [net.input((5, 40), "int8", (0.1, 3)), net.constant(np.int8(-20), (0.1, 3))])
    (node,) = check(net, tmp_path).nodes
    assert "clip" in node.problem.text and "div" not in node.problem.text


def test_a_note_has_the_scales_of_inputs_and_outputs(tmp_path):
    notes = read_model(classifier("uint8").saved(tmp_path)).notes
    assert notes == ["In real numbers, 'image' is (q - 3) * 0.02, 'scores' is (q - 133) * 0.06"]


def with_shape_arithmetic():
    """As Keras flattens and enlarges an image of any size."""
    net = Network()
    x = net.conv(net.input((-1, -1, -1, 3), name="image"), noise(4, 3, 3, 3), noise(4), stride=2)
    shape = net.add("SHAPE", [x], net.tensor((4,), "int32"), "Shape", outType=schema.TensorType.INT32)
    size = net.add("MUL", [net.add("STRIDED_SLICE", [shape, [1], [3], [1]], None, "StridedSlice"), [2, 2]], None, "Mul")
    batch = net.add("STRIDED_SLICE", [shape, [0], [1], [1]], net.tensor((), "int32"), "StridedSlice", shrinkAxisMask=1)
    x = net.add("RESIZE_BILINEAR", [x, size], None, "ResizeBilinear", halfPixelCenters=True)
    net.add("RESHAPE", [x, net.add("PACK", [batch, np.int32(-1)], net.tensor((2,), "int32"), "Pack", valuesCount=2)])
    return net


@pytest.mark.parametrize("make", [with_shape_arithmetic, lambda: classifier("int8", (-1, -1, -1, 8))])
def test_one_reading_serves_every_size_that_the_signature_leaves_open(tmp_path, make):
    graph = read_open(path := make().saved(tmp_path), axes := OpenShapes())
    assert graph.open_axes == {"image": (0, 1, 2)}
    for sizes in ((1, 9, 12), (3, 14, 7)):
        sized = graph.at(dict(zip(axes.typical, sizes, strict=True)))
        inputs = sized.random_inputs()
        assert_same(sized.reference(inputs), in_litert(path, inputs), steps=1)


def test_a_given_size_overrides_the_files(tmp_path):
    check(classifier(), tmp_path, shapes={None: "2x15x9x8"})


def test_outputs_can_be_any_tensor_before_an_operator_that_is_not_read(tmp_path):
    net = Network()
    x = net.add(
        "RELU", [net.input((1, 3, 2, 4), "int8", (0.1, 0))], net.tensor((1, 3, 2, 4), "int8", (0.1, 0), name="r")
    )
    net.add("Unheard", [x], custom=b"")
    graph = read_model(net.saved(tmp_path), outputs=["r"])
    assert (graph.output_shapes, graph.types["r"]) == ({"r": (1, 3, 2, 4)}, "int8")


def streaming_network():
    net, steps = Network(), (0.1, -3)
    start = Network(net)
    handles = [
        own.add("VAR_HANDLE", [], own.tensor((), "resource"), "VarHandle", sharedName="past") for own in (net, start)
    ]
    start.add("ASSIGN_VARIABLE", [handles[1], start.constant(np.full((1, 2), -3, np.int8), steps)], [])
    net.add("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=1)
    past = net.add("READ_VARIABLE", handles[:1], net.tensor((1, 2), "int8", steps))
    joined = net.add("CONCATENATION", [past, net.input((1, 1), "int8", steps, name="x")], None, "Concatenation", axis=1)
    net.add(
        "ASSIGN_VARIABLE",
        [handles[0], net.add("STRIDED_SLICE", [joined, [0, 1], [1, 3], [1, 1]], None, "StridedSlice")],
        [],
    )
    net.add("RELU6", [joined], net.tensor((1, 3), "int8", steps, name="y"))
    return net


FRAMES = [{"x": np.array([[value]], np.int8)} for value in (7, 20, -9, 100)]


def test_variables_may_be_given_as_inputs(tmp_path, cache):
    session = autotune.load(path := streaming_network().saved(tmp_path), cache, device="cpu")
    past = session.states["past"]
    assert "'past' at -3" in session.notes[0]
    for count, inputs in enumerate(FRAMES, 1):
        found = session.run(inputs | {"past": past})
        past = found.pop("past:next")
        assert_same(found, in_litert(path, *FRAMES[:count]))
    assert_same(session.run(FRAMES[0]), in_litert(path, FRAMES[0]))


@pytest.mark.parametrize("is_bundled", [False, True])
def test_a_session_carries_the_variables_as_litert_does(tmp_path, cache, is_bundled):
    path, bundle = streaming_network().saved(tmp_path), tmp_path / "app.atc"
    if is_bundled:
        cache.touch()
        files = ["--model", str(path), "--cache", str(cache), "--output", str(bundle)]
        assert run(["cache", "export", *files, "--with-weights"]) == 0
    session = autotune.load(bundle) if is_bundled else autotune.load(path, cache, device="cpu")
    assert (list(session.inputs), list(session.outputs)) == (["x"], ["y"])
    for _ in range(2):
        for count, inputs in enumerate(FRAMES, 1):
            with pytest.raises(InputError, match="has the shape"):
                session.run({"x": np.zeros(3, np.int8)})
            given = inputs if count % 2 else {"x": inputs["x"].tolist()}  # which Python converts
            assert_same(session.run(given), in_litert(path, *FRAMES[:count]))
        session.reset()


def test_a_variable_may_start_with_computed_values(tmp_path):
    net = streaming_network()
    start = Network(net)
    handle = start.add("VAR_HANDLE", [], start.tensor((), "resource"), "VarHandle", sharedName="past")
    first = start.add("RESHAPE", [start.constant(np.array([4, -5], np.int8), (0.1, -3)), [1, 2]])
    start.add("ASSIGN_VARIABLE", [handle, first], [])
    net.graph.operators[1].builtinOptions.initSubgraphIndex = 2
    graph = read_model(path := net.saved(tmp_path))
    assert_same({"y": graph.reference(FRAMES[0] | graph.first_states())["y"]}, in_litert(path, FRAMES[0]))


def test_tensors_may_share_a_name_or_have_none(tmp_path):
    net = Network()
    x = net.add("TANH", [net.input((3,), name="x")], net.tensor((3,), name="y"))
    x = net.add("NEG", [net.add("EXP", [x], net.tensor((3,), name="x"))], net.tensor((3,), name=""))
    net.add("SIN", [x], net.tensor((3,), name="y"))
    check(net, tmp_path)


@pytest.mark.parametrize("unset", ["builtinCode", "deprecatedBuiltinCode"])
def test_either_field_may_hold_an_operators_number(tmp_path, unset):
    net = Network()
    net.add("MUL", [net.input((5,)), noise(5)], None, "Mul")
    setattr(net.model.operatorCodes[0], unset, 0)
    assert [node.op for node in check(net, tmp_path).nodes] == ["mul"]


def test_the_stated_shape_of_a_computed_tensor_is_not_believed(tmp_path):
    net = Network()
    x = net.add("RESHAPE", [net.input((1, 2, 3, 4)), [2, 3, 4]])
    y = net.add("RESHAPE", [net.add("CONCATENATION", [x, x], None, "Concatenation", axis=1), [1, 2, 6, 4]])
    net.conv(
        net.add("ADD", [y, net.add("CONCATENATION", [x, x], None, "Concatenation", axis=1)], None, "Add"),
        noise(2, 1, 1, 4),
        noise(2),
    )
    check(net, tmp_path)


def test_weights_may_lie_after_the_tables(tmp_path):
    net, weights = Network(), noise(5)
    net.add("ADD", [net.input((5,)), weights], None, "Add")
    net.model.buffers[1] = schema.BufferT(offset=4096, size=weights.nbytes)
    (tmp_path / "large.bin").write_bytes(net.content().ljust(4096, b"\0") + weights.tobytes())
    assert read_model(tmp_path / "large.bin").reference({"t0": np.zeros(5)})["t2"].tolist() == weights.tolist()


@pytest.mark.parametrize(
    ("name", "allowed"),
    [("kws_ref_model", {"steps": 2}), ("kws_ref_model_float32", {"error": 2e-2}), ("pretrainedResnet", {})],
)
def test_published_files(shared_data, name, allowed):
    graph = read_model(path := shared_data / "tflite" / f"{name}.tflite")
    inputs = graph.random_inputs()
    assert_same(graph.reference(inputs), in_litert(path, inputs, xnnpack=True), **allowed)


@pytest.mark.slow
@pytest.mark.parametrize("make", [lambda: classifier("float16"), streaming_network])
def test_bench_races_litert(tmp_path, cache, capsys, monkeypatch, make):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    options = ["--against", "litert", "--rounds", "1", "--device", "cpu", "--cache", str(cache), "--json"]
    run(["bench", "--model", str(make().saved(tmp_path)), *options])
    results = json.loads(capsys.readouterr().out)["results"]
    assert [(result["engine"], result["status"]) for result in results] == [("autotune", "ok"), ("litert", "ok")]


def test_of_several_signatures_the_first_subgraph_is_read(tmp_path):
    net = Network()
    for part, kind in ((net, "TANH"), (Network(net), "EXP")):
        part.graph.outputs = [part.add(kind, [part.input((3,))])]
    net.model.signatureDefs = [schema.SignatureDefT([], [], key, index) for key, index in (("b", 1), ("a", 0))]
    check(net, tmp_path)
    assert "2 signatures" in read_model(net.saved(tmp_path)).notes[0]
