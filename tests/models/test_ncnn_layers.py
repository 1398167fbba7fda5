"""Each kind of ncnn layer against the ncnn package."""

import numpy as np
import pytest
from text_models import run_ncnn, write_param

from autotune.models import read_model

ROW, MATRIX, IMAGE, VOLUME = (12,), (6, 8), (4, 9, 10), (4, 3, 5, 6)
ANY = (ROW, MATRIX, IMAGE, VOLUME)


def cases(kind, shapes, *settings):
    """`shapes` has one entry for each case: a shape, or a list of them for several inputs."""
    return [
        (kind, shape if isinstance(shape, list) else [shape], text) for shape in shapes for text in settings or [""]
    ]


CONV, DECONV = "0=6 1=3 11=2 5=1 6=144", "0=6 1=3 11=4 5=1 6=288"
LAYERS = [
    *cases(
        "Convolution", [IMAGE], *(f"{CONV} {s}" for s in ("", "3=2 4=1", "2=2 12=3 4=2 14=0", "4=1 15=2 16=0 13=3"))
    ),
    *cases("Convolution", [IMAGE], *(f"{CONV} {s}" for s in ("3=2 4=-233", "3=2 4=-234", "2=2 4=-233", "4=1 18=0.5"))),
    *cases("Convolution", [IMAGE], "0=2 1=1 3=4 4=-233 6=8", f"{CONV} 9=1", f"{CONV} 9=4", f"{CONV} 9=5"),
    *cases("Convolution", [IMAGE], f"{CONV} 9=2 -23310=1,0.1", f"{CONV} 9=3 10=0.0,0.6", f"{CONV} 9=6 10=0.2,0.5"),
    *cases("Convolution", [ROW], "0=5 1=1 5=1 6=60"),
    *cases("ConvolutionDepthWise", [IMAGE], "0=4 1=3 4=1 5=1 6=36 7=4", "0=6 1=3 3=2 4=-234 6=108 7=2"),
    *cases("Convolution1D", [MATRIX], "0=4 1=3 3=2 4=1 15=2 5=1 6=72 9=1", "0=4 1=2 2=2 3=2 4=-233 6=48"),
    *cases("ConvolutionDepthWise1D", [MATRIX], "0=6 1=3 4=1 5=1 6=18 7=6"),
    *cases("Deconvolution", [IMAGE], *(f"{DECONV} {s}" for s in ("", "3=2 4=1 9=1", "3=2 4=1 18=1", "2=2 3=3 14=2"))),
    *cases("Deconvolution", [IMAGE], *(f"{DECONV} 3=2 4={pad} 20=20 21=17" for pad in (-233, -234))),
    *cases("DeconvolutionDepthWise", [IMAGE], "0=4 1=4 3=2 4=1 6=64 7=4", "0=6 1=2 3=2 5=1 6=48 7=2"),
    *cases("Deconvolution1D", [MATRIX], "0=4 1=3 3=2 4=1 18=1 5=1 6=72"),
    *cases("DeconvolutionDepthWise1D", [MATRIX], "0=6 1=4 3=2 6=24 7=6"),
    *(
        case
        for kind in ("0=0", "0=1", "0=1 6=1")
        for window in ("1=3 2=2", "1=3 11=4 2=2 12=3 3=1 13=0", "1=2 14=1 15=1")
        for case in cases("Pooling", [IMAGE], *(f"{kind} {window} 5={mode}" for mode in (0, 1)))
    ),
    *cases("Pooling", [IMAGE], *(f"0={kind} 1=3 11=4 2=2 5={mode}" for kind in (0, 1) for mode in (2, 3))),
    *cases("Pooling", [IMAGE], "4=1", "0=1 4=1", "7=1 8=5 18=3", "0=1 7=1 8=4", "7=1 8=3 18=-233", "0=1 7=1 8=1"),
    *cases("Pooling", [(2, 12, 12)], "1=1 2=2", "1=2 2=2 3=1", "1=1 2=2 5=1"),
    *cases("Pooling", [IMAGE], *(f"0=1 1=3 11=4 2=2 {pads} 5={mode}" for pads in ("3=1", "14=2") for mode in (2, 3))),
    *cases("Pooling1D", [MATRIX], "0=1 1=4 3=1 5=2"),
    *cases("MVN", [ROW, MATRIX], "0=1"),
    *cases("LRN", [MATRIX], "1=3", "0=1 1=3"),
    *cases("InstanceNorm", [MATRIX], "0=1"),
    *cases("Bias", [MATRIX], "0=6"),
    *cases("Normalize", [IMAGE], "1=1 3=1 4=0"),
    *cases("Pooling", [(2, 5, 5)], "1=2 2=2 3=1"),
    *cases("Pooling1D", [MATRIX], "1=3 2=2", "0=1 1=3 2=2 3=1 5=1", "0=1 4=1", "0=1 7=1 8=3"),
    *(
        case
        for mode in (1, 2, 3)
        for case in cases(
            "Interp", [IMAGE, MATRIX], *(f"0={mode} {s}" for s in ("1=2.0 2=2.0", "3=7 4=13", "1=1.5 2=0.75"))
        )
    ),
    *cases("Interp", [IMAGE], "0=2 3=14 4=15 6=1", "0=3 3=14 4=15 6=1", '0=1 9="*(0w,2),+(0h,3)"'),
    *cases("Interp", [ROW], "0=1 3=2 4=3"),
    *cases("Interp", [[IMAGE, (2, 12, 16)]], "0=2 5=1", '0=2 5=1 9="1w,1h"'),
    *(
        case
        for kind in ("AbsVal", "BNLL", "Erf", "Mish", "Sigmoid", "Softplus", "Swish")
        for case in cases(kind, [IMAGE])
    ),
    *(case for kind in ("TanH", "SELU", "Flatten", "Noop", "DeepCopy", "Dropout") for case in cases(kind, [IMAGE])),
    *(case for kind in ("ReLU", "ELU", "CELU", "Threshold", "Dropout") for case in cases(kind, [IMAGE], "", "0=0.3")),
    *(
        case
        for kind in ("Clip", "HardSigmoid", "HardSwish", "Shrink")
        for case in cases(kind, [IMAGE], "", "0=0.25 1=0.6")
    ),
    *cases("HardSwish", [IMAGE], "0=1.666667e-01"),
    *cases("GELU", [IMAGE], "", "0=1"),
    *cases("GLU", [MATRIX], "", "0=-1"),
    *cases("UnaryOp", [IMAGE], *(f"0={op}" for op in (*range(12), *range(15, 21)))),
    *cases("Power", [IMAGE], "0=2.0 1=0.5 2=1.0", "0=1.5 2=9.0", "0=0.0", "0=-1.0 2=9.0"),
    *(case for kind in ("Exp", "Log") for case in cases(kind, [IMAGE], "1=0.25 2=2.0", "0=2.0 1=0.25 2=2.0")),
    *cases("BinaryOp", [IMAGE], *(f"0={op} 1=1 2=2.0" for op in range(10) if op != 6)),
    *cases("BinaryOp", [[IMAGE, s] for s in (IMAGE, (4,), (10,), (1,), (4, 9), (4, 1, 1), (1, 9, 10))], "0=1"),
    *cases("BinaryOp", [[(4,), IMAGE], [MATRIX, (6,)], [MATRIX, (8,)], [(6, 6), (6,)], [VOLUME, (4, 3)]], "0=7"),
    *cases("Eltwise", [[IMAGE] * 3], "0=0", "0=1", "0=2", "0=1 -23301=3,1.0,-2.0,0.5"),
    *cases("PReLU", [IMAGE, (4, 5), (4,)], "0=4", "0=1"),
    *cases("Scale", [IMAGE, (4, 5), (4,)], "0=4", "0=4 1=1"),
    *cases("Scale", [[IMAGE, (4,)]], "0=-233"),
    *cases("Bias", [IMAGE], "0=4"),
    *cases("BatchNorm", [IMAGE, VOLUME, (4, 5), (4,)], "0=4 1=0.001"),
    *(case for kind in ("LayerNorm", "RMSNorm") for case in cases(kind, [IMAGE], "0=10", "0=90 1=0.1", "0=10 2=0")),
    *cases("LayerNorm", [(8,), MATRIX], "0=8"),
    *cases("InstanceNorm", [IMAGE], "0=4", "0=4 2=0"),
    *cases("GroupNorm", [IMAGE, (4, 5)], "0=2 1=4", "0=1 1=4 3=0"),
    *cases("MVN", [IMAGE], "", "0=1", "0=1 1=1"),
    *cases("Normalize", [IMAGE], "3=4", "0=1 1=1 3=1", "0=1 4=0 3=4", "2=2.0 3=4 9=1", "2=2.0 3=4 9=2"),
    *cases("Normalize", [ROW], "0=1 1=1 3=1", "1=1 3=1"),
    *cases("LRN", [IMAGE], "", "1=3 2=0.5 3=0.6 4=2.0", "1=4", "0=1 1=3"),
    *cases("Softmax", ANY, "", "0=-1 1=1"),
    *cases("Softmax", [IMAGE], "0=1 1=1"),
    *cases("Reduction", [IMAGE], *(f"0={op} 1=0 -23303=1,1 5=1" for op in (0, 1, 2, 3, 4, 5, 7, 8, 9, 10))),
    *cases("Reduction", [IMAGE, VOLUME], "", "0=3 4=1", "0=3 1=0 2=2.0 -23303=2,0,-1 4=1 5=1"),
    *cases("InnerProduct", [(8,), MATRIX, (1, 8), (2, 2, 2), (2, 4)], "0=5 1=1 2=40 9=1"),
    *cases("MatMul", [[MATRIX, (8, 3)], [(8,), (8, 3)], [MATRIX, (8,)], [(8,), (8,)], [(2, 6, 8), (8, 3)]]),
    *cases("MatMul", [[(2, 6, 8), (2, 3, 8)], [(3, 2, 6, 8), (2, 3, 8)], [MATRIX, (2, 3, 8)]], "0=1"),
    *cases("Gemm", [MATRIX], *(f"3={t} 5=1 6=1 7=6 8=5 9=8 10={c}" for t in (0, 1) for c in range(-1, 5))),
    *cases(
        "Gemm", [MATRIX], "0=0.5 1=2.0 5=1 6=1 8=5 9=8 10=4", "2=1 5=1 8=5 9=6", "5=1 8=5 9=8 11=1", "5=1 8=5 9=8 14=1"
    ),
    *cases("Gemm", [MATRIX], "4=1 7=3 9=6", "2=1 3=1 4=1 7=3 9=8"),
    *cases("Gemm", [(6, 1, 8)], "3=1 5=1 8=5 9=8"),
    *cases("Gemm", [[MATRIX, (8, 3), *c] for c in ([], [(3,)], [(6,)], [(6, 3)], [(6, 1)], [(1,)])]),
    *(
        case
        for kind, gates in (("LSTM", 4), ("GRU", 3), ("RNN", 1))
        for case in cases(kind, [MATRIX], *(f"0=5 1={40 * gates * (1 + d // 2)} 2={d}" for d in range(3)))
    ),
    *cases("LSTM:3", [[MATRIX, (2, 5), (2, 5)]], "0=5 1=320 2=2"),
    *cases("GRU:2", [[MATRIX, (1, 5)]], "0=5 1=120"),
    *cases("MultiHeadAttention", [MATRIX, [MATRIX, (3, 8)], [MATRIX, (3, 8), (3, 8)]], "0=8 1=2 2=64"),
    *cases(
        "MultiHeadAttention",
        [[MATRIX, (3, 5), (3, 7), s] for s in ((6, 3), (2, 6, 3))],
        "0=4 1=2 2=32 3=5 4=7 5=1 6=0.3",
    ),
    *cases("SDPA", [[(4, 6, 8), (heads, 3, 8), (heads, 3, 5)] for heads in (4, 2)], "", "6=0.3"),
    *cases("SDPA", [[(4, 6, 8), (4, 3, 8), (4, 3, 5), (6, 3)]], "5=1"),
    *cases("Reshape", [IMAGE], "0=-1", "0=0 1=-1", "0=5 1=-1 2=0", "0=5 1=2 11=-1 2=2", '6="-1,*(0h,2),//(0c,2)"'),
    *cases("Reshape", [IMAGE], '12=0 13=0 6="-1,0c,1"', "12=0 0=90 1=4 2=1", "13=1 0=90 1=1 2=4"),
    *cases("Squeeze", [(1, 5, 1), (3, 1, 1)], "0=1", "0=1 1=1 2=1", "-23303=1,0", "-23303=2,1,-1"),
    *cases("ExpandDims", [ROW, MATRIX], "-23303=1,0", "-23303=1,-1", "-23303=2,1,2"),
    *(
        case
        for s, n in ((MATRIX, 2), (IMAGE, 6), (VOLUME, 24))
        for case in cases("Permute", [s], *(f"0={i}" for i in range(n)))
    ),
    *cases("Concat", [[shape] * 2 for shape in ANY], "", "0=-1"),
    *cases("Slice:3", [IMAGE], "-23300=3,1,-233,-233", "-23300=3,-233,-233,-233 1=2", "-23302=2,2,-3 1=-2"),
    *cases(
        "Crop", [IMAGE], "0=1 1=2 2=1 3=4 4=5 5=2", "0=1 3=-233 4=-233 5=-233 6=2 7=1", '19="1" 20="-(0w,2)" 21="2"'
    ),
    *cases("Crop", [IMAGE, VOLUME], "-23309=2,1,-3 -23310=2,2147483647,-1 -23311=2,0,-1", "9=1,2 10=-233,4 11=0,1"),
    *cases("Crop", [[IMAGE, (2, 4, 5)], [IMAGE, (4, 5)]], "0=2 1=1"),
    *cases("Padding", [MATRIX, IMAGE, VOLUME], *(f"0=1 1=2 2=3 3=0 4={kind} 5=0.5" for kind in range(3))),
    *cases("Padding", [IMAGE, VOLUME], "7=1 8=2"),
    *cases("CopyTo", [[IMAGE, (2, 9, 3)], [VOLUME, (2, 3, 5, 1)]], "0=4 2=1", "-23309=2,2,-3 -23311=2,0,-1"),
    *cases("Padding", [IMAGE], "0=1 3=2 6=4"),
    *cases("ShuffleChannel", [(6, 3, 4)], "0=2", "0=2 1=1"),
    *(case for kind in ("PixelShuffle", "Reorg") for case in cases(kind, [(8, 4, 7)], "0=2", "0=2 1=1")),
    *cases("Tile", [MATRIX, IMAGE], "0=1 1=2", "-23302=2,2,3", "-23302=3,2,1,2"),
    *cases("Flip", [IMAGE], "-23300=2,0,-1"),
]


def one_layer(folder, kind, shapes, settings, storage="<f4"):
    """A kind such as "Slice:3" has that many outputs."""
    kind, _, count = kind.partition(":")
    inputs, outputs = [f"x{i}" for i in range(len(shapes))], [f"y{i}" for i in range(int(count or 1))]
    lines = []
    for name, shape in zip(inputs, shapes, strict=True):
        keys = (0, 1, 11, 2) if len(shape) == 4 else (0, 1, 2)
        lines.append(f"Input {name} 0 1 {name} " + " ".join(map("{}={}".format, keys, shape[::-1])))
    lines.append(f"{kind} layer {len(inputs)} {len(outputs)} {' '.join(inputs + outputs)} {settings}")
    path = write_param(folder, "\n".join(lines), storage)
    return path, {name: (1, *shape) for name, shape in zip(inputs, shapes, strict=True)}


def both_results(path, shapes):
    graph = read_model(path, shapes)
    inputs = graph.random_inputs()
    return graph.reference(inputs), run_ncnn(path, inputs, graph.outputs)


@pytest.mark.parametrize(("kind", "shapes", "settings"), LAYERS, ids=str)
def test_a_layer_means_what_it_does_in_ncnn(tmp_path, kind, shapes, settings):
    ours, theirs = both_results(*one_layer(tmp_path, kind, shapes, settings))
    for name, expected in theirs.items():
        np.testing.assert_allclose(ours[name], expected.astype(float), rtol=1e-3, atol=2e-5, strict=True)


def test_each_sample_of_a_batch_is_computed_alone(tmp_path):
    for kind, shapes, settings in LAYERS[::3]:
        if kind == "Reshape" and settings.startswith(("12=", "13=")):  # these state the batch
            continue
        path, single = one_layer(tmp_path, kind, shapes, settings)
        pair = read_model(path, {name: (2, *shape[1:]) for name, shape in single.items()})
        inputs = pair.random_inputs()
        alone = read_model(path, single).reference({name: x[1:] for name, x in inputs.items()})
        np.testing.assert_allclose(pair.reference(inputs)["y0"][1:], alone["y0"], atol=1e-9, err_msg=kind)


WEIGHTED = [
    ("Convolution", [IMAGE], "0=5 1=3 5=1 6=180", "8=2"),
    ("ConvolutionDepthWise", [(3, 5, 5)], "0=3 1=3 5=1 6=27 7=3", "8=1"),
    ("ConvolutionDepthWise", [(3, 5, 5)], "0=3 1=3 5=1 6=27 7=3", "8=2"),
    ("InnerProduct", [(7,)], "0=3 1=1 2=21", "8=2"),
    ("Gemm", [MATRIX], "3=1 5=1 6=1 8=5 9=8 10=4", "18=2"),
    ("LSTM", [MATRIX], "0=5 1=320 2=2", "8=2"),
    ("GRU", [MATRIX], "0=5 1=120", "8=2"),
    ("MultiHeadAttention", [MATRIX], "0=8 1=2 2=64", "18=2"),
]


@pytest.mark.parametrize("storage", ["<f2", "bfloat16", "table", "i1"])
@pytest.mark.parametrize(("kind", "shapes", "settings", "int8"), WEIGHTED, ids=str)
def test_weights_are_decoded_as_ncnn_does(tmp_path, kind, shapes, settings, int8, storage):
    quantised = storage == "i1"
    tolerance = 0.04 if quantised and not kind.startswith(("Conv", "Inner")) else 1e-5  # ncnn rounds their inputs too
    ours, theirs = both_results(*one_layer(tmp_path, kind, shapes, f"{settings} {int8 * quantised}", storage))
    assert np.linalg.norm(ours["y0"] - theirs["y0"]) < tolerance * np.linalg.norm(theirs["y0"])


def test_an_embedding_takes_whole_numbers(tmp_path):
    path, shapes = one_layer(tmp_path, "Embed", [(4,)], "0=3 1=7 2=1 3=21")
    graph, words = read_model(path, shapes), {"x0": np.array([[6, 0, 2, 9]], np.int32)}
    assert graph.types == {"x0": "int32"}
    np.testing.assert_allclose(graph.reference(words)["y0"], run_ncnn(path, words, ["y0"])["y0"], atol=1e-6)
