"""ncnn and TNN files as editors save them, as downloads break them, and as chance mutates them."""

import random
import re
import tracemalloc

import pytest
from text_models import fingerprint, param_text, proto_text, write_param, write_proto

from autotune.errors import InputError
from autotune.graph.rewrites import fuse, simplify
from autotune.models import read_model, save_onnx

NCNN = """
    Input x 0 1 x 0=10 1=8 2=3
    Convolution a 1 1 x a 0=4 1=3 4=-233 5=1 6=108 9=2 -23310=1,1.000000e-01
    Split s 1 2 a a0 a1
    Pooling b 1 1 a0 b 0=1 1=3 2=2
    DeconvolutionDepthWise c 1 1 b c 0=4 1=2 3=2 6=16 7=4
    Interp d 2 1 c a1 d 0=2 5=1 9="1w,1h"
    MemoryData m 0 1 m 0=4
    BinaryOp e 2 1 d m e 0=2
    Padding f 1 1 e f 0=1 3=1 4=2
    Slice g 1 2 f g0 g1 -23300=2,1,-233
    Crop h 1 1 g1 h -23309=1,1 -23310=1,-2 -23311=1,1
    Reshape i 1 1 h i 0=6 1=-1
    LSTM j 1 1 i j 0=4 1=192 2=2
    LayerNorm k 1 1 j k 0=8
    MultiHeadAttention l 1 1 k l 0=8 1=2 2=64
    Gemm n 1 1 l n 3=1 5=1 6=1 8=5 9=8 10=4
    Permute o 1 1 n o 0=1
    Softmax y 1 1 o y 0=1 1=1"""
TNN = """
    Convolution a 1 1 x a 1 4 8 3 3 1 1 0 0 1 0 1 1 1
    Pooling b 1 1 a b 0 3 3 2 2 0 0 -1 -1 -1 1
    Deconvolution c 1 1 b c 2 1 4 2 2 2 2 0 0 1 -1 1 1
    Upsample d 1 1 c d 2 2 1.5 0
    Mul e 1 1 d e 1
    Pad f 1 1 e f 0 0 1 0 0 1 0 0 1 0
    SplitV g 1 2 f g0 g1 1 2 1 3
    Concat h 2 1 g1 g0 h 1
    StridedSlice i 1 1 h i 4 0 0 1 0 4 0 0 0 0 4 1 1 2 2
    Reshape j 1 1 i j 0 3 3 -1 1 4 0
    LSTMONNX k 4 3 j W R B k k1 k2 0 4 2
    InnerProduct l 1 1 k l 5 1 0 1
    Softmax y 1 1 l y 1"""
TEXTS = {"model.param": param_text(NCNN), "model.tnnproto": proto_text(TNN)}
SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "tabs": lambda text: text.replace(" ", "\t").encode(),
    "no-break spaces": lambda text: text.replace(" ", "\xa0").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", " \n\n")).encode(),
    "one line": lambda text: " ".join(text.split()).encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-be"),
}


def refusal(path, *shapes):
    with pytest.raises(InputError) as caught:
        read_model(path, *shapes)
    message = str(caught.value)
    assert "; " in message and "\n" not in message
    return message


@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.parametrize("way", SAVED)
def test_however_it_was_saved_and_named_it_is_the_same_model(tmp_path, name, way):
    (tmp_path / name).write_text(TEXTS[name])
    expected = fingerprint(read_model(tmp_path / name))
    for path in (tmp_path / name, tmp_path / "model.txt"):
        path.write_bytes(SAVED[way](TEXTS[name]))
        assert fingerprint(read_model(path)) == expected


@pytest.mark.parametrize("name", TEXTS)
def test_a_file_cut_off_anywhere_before_its_last_parameters_is_refused(tmp_path, name):
    for length in range(0, TEXTS[name].rindex(" y "), 3):
        (tmp_path / name).write_text(TEXTS[name][:length])
        assert re.search("cut off|empty|does not start|no counts", refusal(tmp_path / name))


@pytest.mark.parametrize("name", ["model.param", "model.bin", "model.tnnproto"])
def test_a_git_lfs_pointer_is_recognised(tmp_path, name):
    param = write_param(tmp_path, NCNN)
    (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    assert f"{name}' is a Git LFS pointer" in refusal(param if name == "model.bin" else tmp_path / name)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: data[:-4], "ends inside the C of layer 'n'"),
        (lambda data: data[:100], "ends inside the weights of layer 'a'"),
        (lambda data: data + bytes(8), "8 of its"),
        (lambda data: b"<html>" * (len(data) // 6), "does not fit"),
    ],
)
def test_weights_that_do_not_fit_are_refused(tmp_path, change, cause):
    path = write_param(tmp_path, NCNN, "<f2")
    assert read_model(path).notes == []
    path.with_suffix(".bin").write_bytes(change(path.with_suffix(".bin").read_bytes()))
    assert cause in refusal(path)


def test_other_files_of_a_model_lead_to_the_right_one(tmp_path):
    (tmp_path / "model.bin").write_bytes(bytes(64))
    (tmp_path / "model.tnnmodel").write_bytes((4206624770).to_bytes(4, "little"))
    assert "give their .param" in refusal(tmp_path / "model.bin")
    assert "give their .tnnproto" in refusal(tmp_path / "model.tnnmodel")
    assert str(write_param(tmp_path, NCNN)) in refusal(tmp_path / "model.bin")
    assert str(write_proto(tmp_path, TNN)) in refusal(tmp_path / "model.tnnmodel")
    (tmp_path / "model.param.bin").write_bytes((7767517).to_bytes(4, "little"))
    assert "give the text .param" in refusal(tmp_path / "model.param.bin")
    assert ".ncnn.param" in refusal(write_param(tmp_path, "pnnx.Input in 0 1 0 #0=(1,3,8,8)f32"))


def test_an_onnx_file_may_be_called_bin(tmp_path):
    save_onnx(read_model(write_proto(tmp_path, "ReLU r 1 1 x y")), tmp_path / "net.bin")
    assert read_model(tmp_path / "net.bin").output_shapes == {"y": (1, 4, 9, 10)}


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("Concat a 2 1 x y a\nReLU b 1 1 a y", "cycle through the layers"),
        ("ReLU a 1 1 y y", "cycle"),
        ("ReLU a 1 1 z y", "blob 'z', which no layer makes"),
        ("ReLU a 1 1 x y\nReLU b 1 1 x y", "a second time"),
        ("Softmax a 0 1 y", "too few inputs"),
    ],
)
def test_bad_wiring_is_named(tmp_path, lines, cause):
    assert cause in refusal(write_param(tmp_path, f"Input x 0 1 x 0=4\n{lines}"))
    assert cause in refusal(write_proto(tmp_path, lines))


def test_a_negative_variance_is_refused(tmp_path):
    assert "less than 0" in refusal(write_param(tmp_path, "Input x 0 1 x 0=4\nBatchNorm b 1 1 x y 0=4 1=-234.0"))


def test_layers_out_of_order_are_sorted(tmp_path):
    graph = read_model(write_proto(tmp_path, "ReLU b 1 1 a y\nSigmoid a 1 1 x a"))
    assert [node.op for node in graph.nodes] == ["sigmoid", "relu"]


@pytest.mark.parametrize(
    "text",
    [
        "7767517\n100001 100001\n",
        param_text("Input x 0 1 x 0=99999 1=99999 2=3\nReLU r 1 1 x y"),
        param_text("Input x 0 1 x 0=30000\nInnerProduct d 1 1 x y 0=30000 2=900000000"),
        param_text("Input x 0 1 x 0=1\nMemoryData m 0 1 m 0=30000 1=30000"),
        param_text("Input x 0 1 x 0=1\nMemoryData m 0 1 m 0=1 1=1\nPadding p 1 1 m y 0=30000 2=30000"),
        param_text("Input x 0 1 x 0=9 1=9 2=3\nInterp i 1 1 x y 0=1 1=1e6 2=1e6"),
        param_text("Input x 0 1 x 0=9 1=9 2=1\nDeconvolution d 1 1 x y 0=1 1=2 2=30000 6=4"),
        proto_text("ReLU r 1 1 x y\n" * 100_001),
        proto_text("Convolution c 1 1 x y 1 4 999999999 3 3 1 1 0 0 0 -1"),
        proto_text("LSTMONNX l 1 1 x y 0 99999999 2"),
        param_text("Input x 0 1 x 0=10\nRMSNorm n 1 1 x y 0=268435456"),
        proto_text("Deconvolution d 1 1 x y 2 2 6 3 3 3000000 2 0 0 1 0 1 1"),
    ],
    ids=range(12),
)
def test_limits_are_told_before_anything_large_is_made(tmp_path, text):
    (tmp_path / "model.txt").write_text(text)
    tracemalloc.start()
    try:
        assert "limit" in refusal(tmp_path / "model.txt")
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_a_very_long_resized_axis_takes_no_memory_to_read(tmp_path):
    path = write_proto(tmp_path, "Upsample u 1 1 x y 2 3 0 1 268435456 1 0")
    tracemalloc.start()
    try:
        assert max(read_model(path).output_shapes["y"]) == 2**28
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_names_stay_out_of_the_problems_that_source_is_made_from(tmp_path):
    name = "*/evil();#define"
    for path in (
        write_param(tmp_path, f"Input x 0 1 {name} 0=4\nSigmoid {name} 1 1 {name} {name}2"),
        write_proto(tmp_path, f"Sigmoid {name} 1 1 {name} y", inputs=f"{name} 1 4"),
    ):
        (node,) = fuse(simplify(read_model(path))).nodes
        assert name in node.name and node.problem.text == "sigmoid 1x4"


ODD_WORDS = ("0", "1", "2", "3", "7", "-1", "-233", "4000000000", "1e30", "nan", "inf", "0.5", "", "x", ",", '"', "٣")


def mutated(text, chance):
    """Mostly numbers change, which gets past the parser and into the converters."""
    parts = re.split(r"([ =,\n])", text)
    for _ in range(chance.randint(1, 3)):
        place = chance.randrange(len(parts) // 2) * 2
        parts[place] = chance.choice(ODD_WORDS) if chance.random() < 0.8 else chance.choice(parts)
    return "".join(parts)


@pytest.mark.parametrize(("name", "storage"), [("model.param", None), ("model.param", "<f4"), ("model.tnnproto", None)])
def test_mutated_text_gives_a_graph_or_one_line(tmp_path, name, storage):
    write_param(tmp_path, NCNN, storage)
    chance, read = random.Random(0), 0
    for _ in range(400):
        (tmp_path / name).write_text(mutated(TEXTS[name], chance), encoding="utf-8")
        try:
            graph = read_model(tmp_path / name)
        except InputError as error:
            assert "; " in str(error) and "\n" not in str(error) and len(str(error)) < 1000
        else:
            assert all(min(shape) > 0 for shape in simplify(graph).output_shapes.values())
            read += 1
    assert 20 < read < 380
