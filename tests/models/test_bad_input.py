import gzip
import os

import numpy as np
import onnx
import pytest
from models.onnx_models import model_of, saved

from autotune.errors import InputError
from autotune.models import files, read_model

RELU = "(float[N,3,H,8] x) => (float[] y) { y = Relu(x) }"


def refusal(model, shapes=None):
    with pytest.raises(InputError) as caught:
        read_model(model, shapes)
    message = str(caught.value)
    assert "\n" not in message
    assert "; " in message
    return message


def dense():
    return model_of("(float[1,4] x) => (float[] y) { g = Gemm(x, w, b)  y = Relu(g) }", w=(4, 5), b=(5,))


def with_external_data(folder, location):
    path = folder / "model.onnx"
    onnx.save(dense(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        next(entry for entry in tensor.external_data if entry.key == "location").value = str(location)
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize(
    ("name", "nearest"), [("espnet2", "espnetv2"), ("ResNet-50", "resnet50"), ("squeezenet1.1", "squeezenet")]
)
def test_unknown_model(name, nearest):
    assert f"did you mean {nearest!r}" in refusal(name)


def test_not_a_model_at_all():
    assert "a zoo name" in refusal(7)


def test_missing_file(tmp_path):
    assert "does not exist; check the path" in refusal("absent.onnx")
    assert f"did you mean '{saved(dense(), tmp_path)}'" in refusal(tmp_path / "modle.onnx")


def test_directory_and_pipe(tmp_path):
    assert "is a directory" in refusal(tmp_path)
    if hasattr(os, "mkfifo"):
        os.mkfifo(tmp_path / "pipe")
        assert "not a regular file" in refusal(tmp_path / "pipe")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "git lfs pull"),
        (b"<!DOCTYPE html><html></html>", "not an ONNX file"),
    ],
)
def test_other_content(content, message, tmp_path):
    (tmp_path / "model.onnx").write_bytes(content)
    assert message in refusal(tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.onnx", b"\x14\0\0\0ORTM\0\0", "is an onnxruntime model in its own format"),
        ("model.pte", b"\x1c\0\0\0ET12\0\0", "is an ExecuTorch program"),
        ("model.bin", b"GGUF\3\0\0\0", "is a GGUF file"),
        ("model.h5", b"\x89HDF\r\n\x1a\n", "Keras"),
        ("model.keras", b"PK\3\4" + bytes(26) + b"metadata.json", "looks like a Keras model"),
        ("model.task", b"\0\0PK\3\4" + bytes(26) + b"face_detector.tflite", "is an archive; unpack it"),
        ("gestures.task", b"\0\0PK\3\4" + bytes(26) + b"METADATA", "is an archive; unpack it"),
        ("model.zip", b"PK\3\4" + bytes(26) + b"m.mlpackage/Manifest.json", "is an archive; unpack it"),
        ("model.json", b'{"format": "graph-model"}', "is a TensorFlow.js model"),
        ("model.engine", bytes(range(64)), "looks like a TensorRT engine"),
        ("model.safetensors", b'\x10\0\0\0\0\0\0\0{"w":', "in safetensors, which holds only weights"),
        ("model.tgz", gzip.compress(b"model"), "is an archive"),
        ("model.xml", b'<?xml version="1.0"?>\n<net name="a" version="11">', "is an OpenVINO model"),
        ("saved_model.pb", b"\x08\x01\x12\x02\x0a\x00", "looks like a TensorFlow graph"),
        ("model.mlmodel", b"\x08\x04\x12\x02\x0a\x00", "looks like a Core ML model"),
        ("model.mnn", b"\x20\0\0\0\x1c\0\x24\0", "looks like an MNN model"),
        ("deploy.prototxt", b'name: "net"\nlayer {', "looks like a Caffe model"),
    ],
)
def test_other_formats_are_named(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    assert message in refusal(tmp_path / name)


@pytest.mark.parametrize(("name", "message"), [("saved_model.pb", "SavedModel"), ("Manifest.json", "a Core ML model")])
def test_a_model_that_is_a_folder_is_named(tmp_path, name, message):
    (tmp_path / name).touch()
    assert message in refusal(tmp_path)


def test_an_onnx_file_may_have_the_suffix_of_another_format(tmp_path):
    assert read_model(saved(dense(), tmp_path).rename(tmp_path / "model.pb")).output_shapes == {"y": (1, 5)}


def test_a_cut_at_any_byte(tmp_path):
    content, path = dense().SerializeToString(), tmp_path / "model.onnx"
    for length in range(1, len(content)):
        path.write_bytes(content[:length])
        assert "cut off" in refusal(path)


def test_damage_gives_a_graph_or_a_refusal(tmp_path):
    text = """(float[1,2,4,4] x) => (float[] y) {
        c = Conv<pads=[1,1,1,1]>(x, w)  p = MaxPool<kernel_shape=[2,2]>(c)  s = Shape<end=1>(p)
        to = Concat<axis=0>(s, rest)  r = Reshape(p, to)  y = Softmax<axis=1>(r)
    }"""
    content, path = model_of(text, w=(1, 2, 1, 1), rest=[-1]).SerializeToString(), tmp_path / "model.onnx"
    generator = np.random.default_rng(0)
    for _ in range(1500):
        damaged = bytearray(content)
        damaged[generator.integers(len(content))] = generator.integers(generator.choice([16, 256]))
        path.write_bytes(damaged)
        try:
            graph = read_model(path)
        except InputError as error:
            assert "\n" not in str(error)
        else:
            assert all(isinstance(name, str) for name in (*graph.shapes, *graph.outputs))


def test_open_sizes(tmp_path):
    path = saved(model_of(RELU), tmp_path)
    assert "(?x3x?x8); set them, as in --input-shape x=1x3x224x8" in refusal(path)
    assert read_model(str(path), {"x": "2,3,5,8"}).input_shapes == {"x": (2, 3, 5, 8)}
    assert "no stated shape" in refusal(saved(model_of(RELU.replace("N,3,H,8", "")), tmp_path))


def test_an_open_batch_is_one(tmp_path):
    assert read_model(saved(model_of(RELU.replace("H", "5")), tmp_path)).input_shapes == {"x": (1, 3, 5, 8)}


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"inptu": "1x3x8x8"}, "did you mean 'input'"),
        ({None: "1x3xx8"}, "malformed shape"),
        ({None: "1x3x0x8"}, "at least 1"),
        ({None: "1x3x64x64", "input": "2x3x64x64"}, "two shapes"),
        ((1, 3, 8, 8), "give a mapping"),
    ],
)
def test_bad_input_shapes(shapes, message):
    assert message in refusal("squeezenet", shapes)


def test_one_of_several_inputs_needs_its_name(tmp_path):
    path = saved(model_of("(float[2] a, float[2] b) => (float[] y) { y = Add(a, b) }"), tmp_path)
    assert "2 inputs ('a', 'b')" in refusal(path, {None: "2"})


def test_a_shape_that_does_not_fit_names_the_layer(tmp_path):
    assert "layer 'g' does not fit" in refusal(saved(dense(), tmp_path), {"x": "1x7"})


def test_a_graph_keeps_its_size():
    graph = read_model("squeezenet")
    assert read_model(graph) is read_model(graph, {None: "1x3x224x224"}) is graph
    assert "fixed at 1x3x224x224" in refusal(graph, {None: "2x3x224x224"})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Add(x, y)  y = Relu(a)", "has a cycle"),
        ("y = Add(x, nothing)", "'nothing' that nothing makes"),
        ("y = Relu(x)  y = Exp(x)", "twice"),
        ("y = MaxPool(x)", "(MaxPool) is malformed or does not fit its input: it has no 'kernel_shape'"),
        ("y = Add(x)", "(Add) is malformed"),
        ("y = Reshape(x, huge)", "cannot reshape 1x2x4x4"),
        ("y = Expand(x, huge)", "past the limit"),
        ("c = ConstantOfShape(huge)  y = Add(x, c)", "past the limit"),
    ],
)
def test_a_broken_graph(body, message, tmp_path):
    model = model_of(f"(float[1,2,4,4] x) => (float[] y) {{ {body} }}", huge=[2**20, 2**20, 1, 1, 1, 1])
    assert message in refusal(saved(model, tmp_path))


@pytest.mark.parametrize("kind", ["string", "complex64", "float8e4m3fn"])
def test_inputs_are_plain_numbers(kind, tmp_path):
    model = model_of(f"({kind}[2] x) => (float[] y) {{ y = Cast<to=1>(x) }}")
    assert f"input 'x' is of type {kind}" in refusal(saved(model, tmp_path))


@pytest.mark.parametrize(("opset", "message"), [(6, "opset 7 or later"), (999, "pip install --upgrade onnx")])
def test_opsets_out_of_range(opset, message, tmp_path):
    assert message in refusal(saved(model_of(RELU, opset), tmp_path))


def test_too_many_nodes(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_NODES", 1)
    assert "limit of 1 nodes" in refusal(saved(dense(), tmp_path))


def test_weights_that_do_not_fill_their_shape(tmp_path):
    model = dense()
    model.graph.initializer[0].raw_data = b"1234"
    assert "'w' whose data does not fit" in refusal(saved(model, tmp_path))


def test_external_data_outside_the_folder(tmp_path):
    with_external_data(tmp_path, "weights.bin")
    inner = tmp_path / "inner"
    inner.mkdir()
    (inner / "link.bin").symlink_to(tmp_path / "weights.bin")
    for location in ("../weights.bin", tmp_path / "weights.bin", "link.bin"):
        assert "outside its own folder" in refusal(with_external_data(inner, location))


def test_a_model_and_its_weights_may_be_linked_into_one_store(tmp_path):
    for folder in ("store", "view"):
        (tmp_path / folder).mkdir()
    with_external_data(tmp_path / "store", "weights.bin")
    for name in ("model.onnx", "weights.bin"):
        (tmp_path / "view" / name).symlink_to(tmp_path / "store" / name)
    assert read_model(tmp_path / "view" / "model.onnx").output_shapes == {"y": (1, 5)}


def test_external_data_that_is_cut_off_or_missing(tmp_path):
    path, weights = with_external_data(tmp_path, "weights.bin"), tmp_path / "weights.bin"
    weights.write_bytes(weights.read_bytes()[:-1])
    assert "weights.bin' is cut off" in refusal(path)
    weights.unlink()
    assert "weights.bin' does not exist" in refusal(path)
