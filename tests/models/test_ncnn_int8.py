"""ncnn's int8 layers run in integers, and round as the ncnn package does."""

import numpy as np
import pytest
from text_models import TAGS, run_ncnn, write_param

import autotune
from autotune.errors import InputError
from autotune.models import read_model
from autotune.planning.model import Model

INPUT = "Input x 0 1 x 0=9 1=7 2=8\n"
NETWORK = """Convolution a 1 1 x a 0=8 1=3 4=1 5=1 6=576 8=102 9=1
    Split s 1 2 a a1 a2
    ConvolutionDepthWise b 1 1 a1 b 0=8 1=3 4=1 5=1 6=72 7=8 8=101
    ConvolutionDepthWise c 1 1 b c 0=8 1=1 6=32 7=2 8=1
    Convolution d 1 1 a2 d 0=8 1=1 6=64 8=2 9=2 -23310=1,0.1
    BinaryOp e 2 1 c d e
    InnerProduct f 1 1 e y 0=24 1=1 2=12096 8=2"""


def products(graph):
    return [layer.problem for layer in Model(graph).network().layers if layer.problem.op in ("conv2d", "matmul")]


def both_results(path, x=None):
    graph = read_model(path)
    inputs = graph.random_inputs() if x is None else {"x": np.float32(x)}
    found = autotune.load(graph, path.parent / "none.atc", device="cpu").run(inputs)
    return found["y"], run_ncnn(path, inputs, ["y"])["y"]


@pytest.mark.parametrize(
    ("lines", "storage"),
    [
        (NETWORK, "i1"),
        ("Convolution a 1 1 x y 0=8 1=3 5=1 6=576 8=2", "<f4"),
        ("Convolution a 1 1 x y 0=8 1=3 4=1 18=5.0 6=576 8=2", "i1"),
        ("Quantize q 1 1 x q\nReLU r 1 1 q r\nPadding p 1 1 r p 0=1\nConvolution a 1 1 p y 0=8 1=1 6=64 8=2", "i1"),
    ],
    ids=["network", "weights stored as floats", "padding value", "bytes between layers"],
)
def test_results_are_ncnns(lines, storage, tmp_path):
    found, expected = both_results(write_param(tmp_path, INPUT + lines, storage))
    assert np.linalg.norm(found - expected) < 1e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize("storage", ["i1", None])
def test_products_read_bytes_with_or_without_a_weights_file(storage, tmp_path):
    graph = read_model(write_param(tmp_path, INPUT + NETWORK, storage))
    assert [problem.dtype.is_byte for problem in products(graph)] == [True] * 5
    assert 0.1 < graph.reference(graph.random_inputs())["y"].std() < 30


def test_halves_round_away_from_zero_and_bytes_stop_at_127(tmp_path):
    path = write_param(tmp_path, "Input x 0 1 x 0=7\nQuantize q 1 1 x y")
    path.with_suffix(".bin").write_bytes(np.float32(2).tobytes())
    for result in both_results(path, [[0.25, -0.25, 1.25, -63.25, 0.2, 99, -99]]):
        assert result.tolist() == [[1, -1, 3, -127, 0, 127, -127]]


@pytest.mark.parametrize("line", ["Dequantize d 1 1 x y 0=8 1=8", "Requantize r 1 1 x y 0=8 1=1 2=8 3=2 -23304=1,0.1"])
def test_sums_are_rescaled(line, tmp_path):
    path = write_param(tmp_path, INPUT + line, "i1")
    sums = np.random.default_rng(0).integers(-200, 200, (1, 8, 7, 9), np.int32)
    expected = run_ncnn(path, {"x": sums}, ["y"])["y"]
    np.testing.assert_allclose(read_model(path).reference({"x": sums})["y"], expected, atol=1e-5)


def dense_layer(folder, filters, scales):
    path = write_param(folder, "Input x 0 1 x 0=2\nInnerProduct dense 1 1 x y 0=2 2=4 8=2")
    tag = TAGS["i1"].to_bytes(4, "little")
    path.with_suffix(".bin").write_bytes(tag + np.int8(filters).tobytes() + np.float32(scales).tobytes())
    return path


@pytest.mark.parametrize("scale", [0, -1, np.inf, np.nan])
def test_a_wrong_scale_is_refused(scale, tmp_path):
    for name, scales in (("weights.scales", [1, scale, 1]), ("input scale", [1, 1, scale])):
        with pytest.raises(InputError, match=f"layer 'dense'.* in its {name}, is not a positive"):
            read_model(dense_layer(tmp_path, [1, 2, 3, 4], scales))


@pytest.mark.parametrize("scale", [0, np.inf])
def test_a_filter_of_zeros_needs_no_scale(scale, tmp_path):
    graph = read_model(dense_layer(tmp_path, [2, -128, 0, 0], [2, scale, 1]))
    assert graph.reference({"x": np.ones((1, 2))})["y"].tolist() == [[-63, 0]]


def test_layers_that_stay_in_floats_are_named(tmp_path):
    assert (
        "GRU run in fp32"
        in read_model(write_param(tmp_path, "Input x 0 1 x 0=8 1=6\nGRU g 1 1 x y 0=5 1=120 8=2")).notes[-1]
    )
