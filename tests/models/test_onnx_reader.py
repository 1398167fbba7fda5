"""Forms that ONNX's own node tests leave out: older opsets, exporters' habits and whole files."""

import itertools
from pathlib import Path

import numpy as np
import onnx
import pytest
from models.onnx_models import assert_matches_onnxruntime, model_of, ops, read_checked, saved

from autotune.models import read_model

REAL_FILES = Path(__file__).parents[3] / "shared" / "data" / "onnx"


def case(opset, shape, body, **weights):
    return pytest.param(opset, shape, body, weights, id=f"{opset}-{body[:70]}")


NODES = [
    case(
        7,
        "1,4,9,8",
        "y = Conv<group=2, strides=[2,1], pads=[0,1,2,0], dilations=[1,2]>(x, w, b)",
        w=(6, 2, 3, 2),
        b=(6,),
    ),
    case(11, "2,4,11", "y = Conv<strides=[2], pads=[1,2], dilations=[2]>(x, w, b)", w=(5, 4, 3), b=(5,)),
    *(
        case(
            11,
            shape,
            f'y = {op}<auto_pad="{pad}", kernel_shape={kernel}, strides={stride}>({operands})',
            w=(2, 2, *kernel),
        )
        for op, operands in (("Conv", "x, w"), ("ConvTranspose", "x, w"), ("MaxPool", "x"), ("AveragePool", "x"))
        for pad in ("SAME_UPPER", "SAME_LOWER", "VALID")
        for shape, kernel, stride in (("1,2,8,7", [3, 4], [2, 3]), ("1,2,8", [3], [2]))
    ),
    case(12, "1,2,12,12", "y = MaxPool<kernel_shape=[1,1], strides=[2,2], ceil_mode=1>(x)"),
    case(12, "1,2,6,6", "y, unread = MaxPool<kernel_shape=[2,2]>(x)"),
    case(7, "1,2,6,6", "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)"),
    case(7, "2,3,5", "y = GlobalAveragePool(x)"),
    case(7, "2,3,4", "y = Softmax(x)"),
    case(11, "2,3,4,5", "y = LogSoftmax<axis=-2>(x)"),
    case(11, "2,3,1,1", "y = Softmax(x)"),
    case(7, "2,3", "y = Clip<min=-0.5>(x)"),
    case(7, "2,3", "y, mask = Dropout<ratio=0.5>(x)"),
    case(7, "2,6", "a, y = Split<axis=1, split=[2,4]>(x)"),
    case(7, "4,6", "y = Slice<starts=[1,-4], ends=[99,-1]>(x)"),
    case(13, "4,6", "y = Slice(x, s, e, a, t)", s=[-9, 9], e=[-99, -(2**63)], a=[0, -1], t=[-1, -2]),
    case(13, "4,6", "n = Slice(x, s, s) y = Concat<axis=0>(n, x)", s=[2]),
    case(7, "1,2,4,4", "y = Pad<pads=[0,0,1,-1,0,0,-2,2], value=3.0>(x)"),
    case(13, "1,2,5,5", 'y = Pad<mode="reflect">(x, p)', p=[0, 0, 2, -1, 0, 0, 0, 2]),
    case(7, "3,1,2", "s = Squeeze(x) y = Unsqueeze<axes=[3,0]>(s)"),
    case(11, "2,3,4", "y = ReduceSum<axes=[-1,0], keepdims=0>(x)"),
    case(13, "2,7,3", "y = Gather<axis=1>(x, i)", i=[[6, 4, 2], [2, -1, 0]]),
    case(13, "2,3,4", "y = ReduceLogSumExp<axes=[1]>(x)"),
    case(15, "2,3", "c = CastLike(n, x) y = Mul(x, c)", n=[1, 2, 3]),
    case(13, "2,7,3", "y = Gather<axis=-1>(x, i)", i=1),
    case(13, "2,1,3", "y = Tile(x, r)", r=[2, 3, 2]),
    case(7, "1,2,3,4", 'y = Upsample<mode="linear", scales=[1.0,1.0,2.0,1.5]>(x)'),
    case(9, "1,3,4,2", 'y = Upsample<mode="linear">(x, s)', s=[1.0, 2, 2, 1]),
    case(10, "1,2,7,9", "y = Resize(x, s)", s=[1.0, 1, 0.6, 0.4]),
    case(13, "1,2,7", 'y = Resize<mode="linear">(x, "", s)', s=[1.0, 1, 1.7]),
    case(13, "1,2,3,4,5", 'y = Resize<mode="linear">(x, "", "", s)', s=[1, 2, 5, 3, 9]),
    case(
        11,
        "1,2,3,4",
        'y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="floor">(x, e, e, s)',
        e=np.zeros(0),
        s=[1, 2, 7, 9],
    ),
    case(
        13,
        "1,2,5,7",
        'y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, "", s)',
        s=[1.0, 1, 0.7, 1.6],
    ),
    *(case(13, "2,3", "y = Pow(x, e)", e=exponent) for exponent in (0.0, 1.0, 2, 3.0, 7.0, -2.0)),
    *(case(13, "2,3", "a = Abs(x) y = Pow(a, e)", e=exponent) for exponent in (0.5, -0.5, 1.3)),
    case(13, "2,3", "y = Pow(b, x)", b=2.5),
    case(13, "4", "y = MatMul(x, w)", w=(2, 4, 3)),
    case(13, "2,3,4", "y = MatMul(x, w)", w=(4,)),
    case(7, "4,3", "y = Gemm<transA=1, transB=1, alpha=0.5, beta=2.0>(x, w, c)", w=(5, 4), c=(3, 1)),
    case(7, "2,3,4", "y = BatchNormalization<spatial=0>(x, s, b, b, v)", s=(3, 4), b=(3, 4), v=np.full((3, 4), 0.5)),
    case(13, "2,3", "d = Cast<to=11>(x) y = Cast<to=1>(d)"),
    case(13, "2,3", "c = Cast<to=1>(h) y = Mul(x, c)", h=np.float16([1.5, 2, 3])),
    *(
        case(
            14,
            "5,2,3",
            f'all, last = LSTM<hidden_size=4, direction="{direction}">(x, w, r, b, n, h, c) y = Add(all, last)',
            w=(d, 16, 3),
            r=(d, 16, 4),
            b=(d, 32),
            n=np.int32([5, 5]),
            h=(d, 2, 4),
            c=(d, 2, 4),
        )
        for direction, d in (("forward", 1), ("reverse", 1), ("bidirectional", 2))
    ),
]


@pytest.mark.parametrize(("opset", "shape", "body", "weights"), NODES)
def test_node(opset, shape, body, weights, tmp_path):
    read_checked(model_of(f"(float[{shape}] x) => (float[] y) {{ {body} }}", opset, **weights), tmp_path)


@pytest.mark.parametrize(("kernel", "stride", "dilation"), list(itertools.product((1, 2, 3, 4), (1, 2, 3), (1, 2))))
def test_transposed_convolution(kernel, stride, dilation, tmp_path):
    generator = np.random.default_rng([kernel, stride, dilation])
    pads, extra = generator.integers(0, 3, 4).tolist(), generator.integers(0, (stride, 2)).tolist()
    attributes = f"strides=[{stride},2], dilations=[{dilation},1], pads={pads}, output_padding={extra}, group=2"
    text = f"(float[2,4,6,5] x) => (float[] y) {{ y = ConvTranspose<{attributes}>(x, w, b) }}"
    read_checked(model_of(text, w=(4, 3, kernel, 3), b=(6,)), tmp_path)


@pytest.mark.parametrize("seed", range(40))
def test_a_random_chain_of_moves(seed, tmp_path):
    """The reader merges and cancels these, also where a step in the middle is an output."""
    generator, shape, lines, weights = np.random.default_rng(seed), [2, 1, 3, 4], [], {}
    for step in range(8):
        order = generator.permutation(4).tolist()
        shape = [shape[axis] for axis in order]
        if generator.random() < 0.5:
            lines.append(f"t{step + 1} = Transpose<perm={order}>(t{step})")
        else:
            weights[f"to{step}"] = shape
            lines.append(f"t{step + 1} = Reshape(t{step}, to{step})")
    text = f"(float[2,1,3,4] t0) => (float[] t8, float[] t{generator.integers(1, 8)}) {{ {' '.join(lines)} }}"
    read_checked(model_of(text, **weights), tmp_path)


def test_integers_stay_exact(tmp_path):
    """2^24 + 1 is not an fp32 number, and ONNX rounds a quotient towards zero."""
    text = """(float[N,6] x) => (float[] y) {
        shape = Shape(x)  batch = Gather(shape, zero)
        large = Add(batch, offset)  back = Sub(large, offset)  rest = Div(minus, two)
        total = ReduceProd(shape)  same = Div(total, total)
        to = Concat<axis=0>(back, same, rest)
        y = Reshape(x, to)
    }"""
    model = model_of(text, zero=[0], offset=[2**24], minus=[-3], two=[2])
    graph = read_checked(model, tmp_path, {"x": (3, 6)})
    assert (ops(graph), graph.output_shapes, graph.constants) == (["reshape"], {"y": (3, 1, 6)}, {})


def test_a_branch_on_a_shape_is_chosen_at_import(tmp_path):
    text = """(float[N,4] x) => (float[] y) {
        shape = Shape<end=1>(x)  single = Equal(shape, one)  e = Exp(x)
        y = If(single) <
            then_branch = first () => (float[] a) { a = Relu(e) },
            else_branch = second () => (float[] b) { b = Tanh(x) }>
    }"""
    assert ops(read_checked(model_of(text, one=[1]), tmp_path)) == ["exp", "relu"]
    assert ops(read_checked(model_of(text, one=[1]), tmp_path, {None: "2x4"})) == ["tanh"]


def test_local_functions_are_expanded(tmp_path):
    text = """<ir_version: 10, opset_import: ["": 17, "local": 1]>
    main (float[3] x) => (float[3] y) { y = local.Square(x) }
    <domain: "local", opset_import: ["": 17]> Square (a) => (b) { b = Mul(a, a) }"""
    assert ops(read_checked(onnx.parser.parse_model(text), tmp_path)) == ["mul"]


def test_several_inputs_and_outputs_of_every_kind(tmp_path):
    text = """(float[2,3] a, float[3] b, float[1] unread)
    => (float[] sum, float[2,3] a, float[] copy, float[] w, int64[] n) {
        sum = Add(a, b)  copy = Identity(sum)  n = Shape(a)
    }"""
    graph = read_checked(model_of(text, w=(2,)), tmp_path)
    assert graph.inputs == ["a", "b", "unread"]


def test_nodes_out_of_order_and_dead_ones(tmp_path):
    text = "(float[3] x) => (float[] y) { y = Relu(e)  dead = NonZero(x)  e = Exp(x) }"
    assert ops(read_model(saved(model_of(text), tmp_path))) == ["exp", "relu"]


def test_an_exported_lstm_leaves_no_moves_behind(tmp_path):
    text = """(float[5,1,3] x) => (float[] y) {
        a = LSTM<hidden_size=4, direction="bidirectional">(x, w, r)
        b = Transpose<perm=[0,2,1,3]>(a)  c = Reshape(b, merged)
        d = LSTM<hidden_size=2>(c, w2, r2)  y = Squeeze(d, one)
    }"""
    model = model_of(text, w=(2, 16, 3), r=(2, 16, 4), merged=[0, 0, -1], w2=(1, 8, 8), r2=(1, 8, 2), one=[1])
    assert ops(read_checked(model, tmp_path)) == ["lstm", "lstm"]


def test_external_data(tmp_path):
    model = model_of("(float[1,4] x) => (float[] y) { y = Gemm(x, w, b) }", w=(4, 5), b=(5,))
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    assert_matches_onnxruntime(read_model(path), path)


def test_a_detector_as_old_pytorch_writes_it(tmp_path):
    """Weights listed as inputs, heads reshaped by shape arithmetic, and boxes decoded with slices."""
    text = """(float[1,3,8,8] x, float[8,3,3,3] w, float[8] s) => (float[] scores, float[] boxes) {
        c = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w)  n = BatchNormalization<momentum=0.9>(c, s, s, s, v)  r = Relu(n)
        t = Transpose<perm=[0,2,3,1]>(r)
        shape = Shape(t)  zero = Constant<value=int64 {0}>()  batch = Gather(shape, zero)
        u = Unsqueeze<axes=[0]>(batch)  to = Concat<axis=0>(u, tail)  rows = Reshape(t, to)
        scores = Softmax<axis=2>(rows)
        centres = Slice<axes=[2], starts=[0], ends=[2]>(rows)
        logs = Slice<axes=[2], starts=[2], ends=[9223372036854775807]>(rows)
        e = Exp(logs)  sizes = Mul(e, priors)  boxes = Concat<axis=2>(centres, sizes)
    }"""
    model = model_of(text, 9, w=(8, 3, 3, 3), s=(8,), v=np.full(8, 2.0), tail=[-1, 4], priors=(1, 32, 2))
    assert read_checked(model, tmp_path).inputs == ["x"]


def test_a_classifier_as_paddle_writes_it(tmp_path):
    """Open sizes, weights in Constant nodes, a spelled-out hard-swish, and shapes that pass through int32."""
    text = """(float[N,2,H,W] x) => (float[] y) {
        w = Constant<value=float[2,2,1,1] {1, -2, 3, 0.5}>()  c = Conv(x, w)
        a = Add(c, three)  clipped = Clip(a, zero, six)  m = Mul(c, clipped)  h = Div(m, six)
        p = GlobalAveragePool(h)  gate = HardSigmoid(p)
        shape = Shape(gate)  narrow = Cast<to=6>(shape)  batch = Slice(narrow, first, one)  wide = Cast<to=7>(batch)
        to = Concat<axis=0>(wide, two)  flat = Reshape(gate, to)  logits = MatMul(flat, fc)  y = Softmax(logits)
    }"""
    model = model_of(text, 11, three=3.0, zero=0.0, six=6.0, first=[0], one=[1], two=[2], fc=(2, 3))
    assert read_checked(model, tmp_path, {None: "3x2x4x6"}).output_shapes == {"y": (3, 3)}


def test_a_segmenter_as_tensorflow_writes_it(tmp_path):
    """Channels last at both ends, padding only after, Upsample and a transposed convolution."""
    text = """(float[1,6,8,3] x) => (float[] y) {
        t = Transpose<perm=[0,3,1,2]>(x)  c = Conv<pads=[0,0,1,1], strides=[2,2]>(t, w)  r = Clip<min=0.0, max=6.0>(c)
        u = Upsample<mode="linear">(r, scales)  d = ConvTranspose<strides=[2,2]>(u, up, b)
        s = Sigmoid(d)  y = Reshape(s, to)
    }"""
    weights = {"w": (4, 3, 3, 3), "scales": [1.0, 1, 2, 2], "up": (4, 1, 2, 2), "b": (1,), "to": [1, 12, 16, 1]}
    read_checked(model_of(text, 9, **weights), tmp_path)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [("version-RFB-320", None), ("ppocr_cls", {"x": "2x3x48x192"}), ("selfie_segmentation_landscape", None)],
)
def test_a_real_file(name, shapes):
    path = REAL_FILES / f"{name}.onnx"
    if not path.exists():
        pytest.skip(f"{path.name} is a third party's file, which is not in the repository")
    assert_matches_onnxruntime(read_model(path, shapes), path, tolerance=1e-4)


def test_a_depthwise_upsampling_stays_depthwise(tmp_path):
    layer = "y = ConvTranspose<strides=[2,3], pads=[1,0,1,2], group=6>(x, w, b)"
    model = model_of(f"(float[2,6,5,7] x) => (float[n,c,h,v] y) {{ {layer} }}", w=(6, 1, 4, 5), b=(6,))
    convolutions = [node.problem for node in read_checked(model, tmp_path).nodes if node.op == "conv2d"]
    assert [(problem["groups"], problem["out_channels"]) for problem in convolutions] == [(6, 6)] * 6
