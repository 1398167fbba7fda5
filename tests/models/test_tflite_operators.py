"""Each TFLite operator against LiteRT, on a file of its own."""

import struct

import numpy as np
import pytest
from flatbuffers import flexbuffers
from models.tflite_models import RELU, RELU6, SAME, VALID, Network, assert_same, check, in_litert, noise, schema

from autotune.graph.rewrites import fuse, simplify
from autotune.models import read_model

IMAGE = (2, 6, 5, 4)
STEPS = {"float32": None, "int8": (0.03, -7), "uint8": (0.03, 121), "int16": (0.0002, 0)}
X = object()
"""Among a case's inputs, the computed one."""


def case(kind, *inputs, options=None, shape=IMAGE, rank=None, result=None, count=1, of="float32 int8", **settings):
    """`result` is the type of the outputs, or of each, if not the input's. `of` lists the input's types."""
    return [(dtype, kind, inputs or (X,), options, shape, rank, result, count, settings) for dtype in of.split()]


FLOAT, WHOLE = {"of": "float32"}, {"of": "int32"}
POOL = {"options": "Pool2D", "strideW": 2, "strideH": 3, "filterWidth": 3, "filterHeight": 2}
SLICE = {"options": "StridedSlice", "of": "float32 int8 int32"}
VOLUME = {"options": "Conv3D", "shape": (2, 6, 4, 5, 3), "strideH": 1, "fusedActivationFunction": RELU} | FLOAT
AMOUNTS = [[0, 0], [1, 2], [2, 0], [1, 3]]
RESIZINGS = {"RESIZE_BILINEAR": "ResizeBilinear", "RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighbor"}
CASES = [
    *(case(kind, **FLOAT) for kind in ("CEIL", "COS", "EXP", "FLOOR", "NEG", "ROUND", "SIGN", "SIN", "SQUARE")),
    *(case(kind) for kind in ("ABS", "ELU", "RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "HARD_SWISH")),
    *(case(kind, **FLOAT) for kind in ("TANH", "LOGISTIC", "ZEROS_LIKE", "LOG_SOFTMAX")),
    case("LEAKY_RELU", options="LeakyRelu", alpha=0.2),
    *(case("GELU", options="Gelu", approximate=flag) for flag in (False, True)),
    *(case(k.upper(), X, noise(5, 1), options=k, fusedActivationFunction=RELU, **FLOAT) for k in ("Add", "Sub", "Div")),
    *(case(k.upper(), X, X, options=k, fusedActivationFunction=RELU6, of="int8 uint8 int16") for k in ("Add", "Mul")),
    *(case(k, noise(4), X, **FLOAT) for k in ("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "FLOOR_DIV")),
    *(case(k, X, [3, -7, 2, 5], **WHOLE) for k in ("FLOOR_DIV", "FLOOR_MOD", "BITWISE_XOR", "MAXIMUM")),
    case("DIV", X, [3, -7, 2, 5], options="Div", **WHOLE),
    case("RIGHT_SHIFT", X, [0, 1, 2, 5], **WHOLE),
    case("PRELU", X, noise(1, 1, 4), **FLOAT),
    case("POW", X, np.float32(3), **FLOAT),
    case("POW", abs(noise(4)), X, **FLOAT),
    case("ADD_N", X, X, noise(*IMAGE), **FLOAT),
    *(case(k, X, noise(4), result="bool", **FLOAT) for k in ("LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")),
    *(case(k, X, [0, 1, 2, 3], result="bool", **WHOLE) for k in ("EQUAL", "NOT_EQUAL")),
    *(case(k, X, noise(4) > 0, of="bool") for k in ("LOGICAL_AND", "LOGICAL_OR")),
    case("LOGICAL_NOT", of="bool"),
    case("SELECT", np.array([True, False]), X, noise(*IMAGE), **FLOAT),
    case("SELECT_V2", noise(5, 1) > 0, X, np.float32(2), **FLOAT),
    *(case("CAST", result=dtype, of="float32 int8 bool") for dtype in ("float32", "int32", "bool")),
    case("QUANTIZE", result="uint8"),
    case("QUANTIZE", result="int16", **FLOAT),
    case("DEQUANTIZE", result="float32", of="int8 uint8 int16 float16"),
    case("RESHAPE", X, [4, -1], rank=2),
    case("RESHAPE", options="Reshape", newShape=[3, -1, 2], rank=3),
    case("SQUEEZE", options="Squeeze", squeezeDims=[-2], shape=(1, 3, 1, 4), rank=3),
    case("SQUEEZE", options="Squeeze", shape=(1, 3, 1, 4), rank=2),
    case("EXPAND_DIMS", X, np.int32(-2), rank=5),
    case("TRANSPOSE", X, [3, 0, 2, 1]),
    *(case("CONCATENATION", X, X, options="Concatenation", axis=axis) for axis in (1, -1)),
    case("PACK", X, X, options="Pack", axis=-2, valuesCount=2, rank=5),
    case("UNPACK", options="Unpack", axis=2, num=5, count=5, rank=3),
    case("SPLIT", np.int32(3), X, options="Split", numSplits=2, count=2),
    case("SPLIT_V", X, [1, -1, 2], np.int32(1), options="SplitV", numSplits=3, count=3),
    case("SLICE", X, [1, 2, 0, 1], [1, -1, 3, 2], rank=0),
    case("STRIDED_SLICE", X, [0, -2, 4, 1], [2, 0, 9, 0], [1, -2, 1, 2], beginMask=4, endMask=8, **SLICE),
    case("STRIDED_SLICE", X, [-1, 0], [0, 0], [1, -1], shrinkAxisMask=1, beginMask=2, endMask=2, rank=3, **SLICE),
    case("STRIDED_SLICE", X, [0, 0, 1], [0, 0, 3], [1, 1, 1], ellipsisMask=1, newAxisMask=2, rank=5, **SLICE),
    case("STRIDED_SLICE", X, [0, -4, 1, 1], [1, 3, 2, 2], [1, 1, 1, 1], offset=True, beginMask=4, **SLICE),
    case("REVERSE_V2", X, [2]),
    case("TILE", X, [1, 2, 1, 3]),
    case("BROADCAST_TO", X, [3, 2, 4], shape=(2, 1), rank=3),
    case("PAD", X, AMOUNTS, of="float32 int8 int32"),
    case("PADV2", X, AMOUNTS, np.float32(-2), **FLOAT),
    *(case("MIRROR_PAD", X, AMOUNTS, options="MirrorPad", mode=mode, of="float32 int8 int32") for mode in (0, 1)),
    case("DEPTH_TO_SPACE", options="DepthToSpace", blockSize=2, shape=(2, 3, 2, 12)),
    case("SPACE_TO_DEPTH", options="SpaceToDepth", blockSize=2, shape=(2, 6, 4, 3)),
    case("SPACE_TO_BATCH_ND", X, [2, 3], [[1, 1], [0, 1]]),
    case("SPACE_TO_BATCH_ND", X, [2], [[1, 2]], shape=(2, 5, 3)),
    case("BATCH_TO_SPACE_ND", X, [2, 3], [[1, 0], [2, 1]], shape=(12, 3, 2, 4)),
    case("GATHER", X, [[4, 0], [1, 1]], options="Gather", axis=2, rank=5),
    case("GATHER", X, [[4, 0, 2], [1, 1, 3]], options="Gather", axis=2, batchDims=1),
    case("GATHER_ND", X, [[1, 5], [0, 2], [1, 0]], rank=3),
    case("ONE_HOT", X, np.int32(5), np.float32(3), np.float32(-1), options="OneHot", axis=1, result="float32", **WHOLE),
    case("SHAPE", options="Shape", outType=schema.TensorType.INT32, result="int32", rank=1),
    case("RANK", result="int32", rank=0),
    case("FILL", [2, 3], X, shape=(), rank=2, **FLOAT),
    *(case(k, X, [1, -2], options="Reducer", rank=2) for k in ("MEAN", "REDUCE_MAX", "REDUCE_MIN", "SUM")),
    case("MEAN", X, [3], options="Reducer", keepDims=True),
    *(case(k, X, [0], options="Reducer", rank=3, of="bool") for k in ("REDUCE_ANY", "REDUCE_ALL")),
    case("ARG_MAX", X, np.int32(-1), options="ArgMax", outputType=schema.TensorType.INT64, result="int64", rank=3),
    case("ARG_MIN", X, np.int32(1), options="ArgMin", outputType=schema.TensorType.INT32, result="int32", rank=3),
    case("SOFTMAX", options="Softmax", beta=0.7, **FLOAT),
    case("L2_NORMALIZATION", options="L2Norm", **FLOAT),
    case(
        "LOCAL_RESPONSE_NORMALIZATION",
        options="LocalResponseNormalization",
        **{"radius": 1, "bias": 2.0, "alpha": 0.3, "beta": 0.7} | FLOAT,
    ),
    case("CUMSUM", X, np.int32(1), options="Cumsum", exclusive=True, reverse=True, of="float32 int32"),
    *(case(k, padding=p, **POOL, of="float32 int8 uint8") for k in ("MAX_POOL_2D", "AVERAGE_POOL_2D") for p in (0, 1)),
    case("L2_POOL_2D", fusedActivationFunction=RELU6, **POOL, **FLOAT),
    *(
        case(kind, X, size, options=options, **mode)
        for kind, options in RESIZINGS.items()
        for mode in ({}, {"alignCorners": True}, {"halfPixelCenters": True})
        for size in ([12, 10], [11, 3])
    ),
    case("FULLY_CONNECTED", X, noise(3, 20), noise(3), options="FullyConnected", rank=2, **FLOAT),
    case("FULLY_CONNECTED", X, noise(3, 4), -1, options="FullyConnected", keepNumDims=True, **FLOAT),
    case("FLOOR_MOD", X, np.float32([0.7, -0.3, 0.1, 2]), **FLOAT),
    case("ATAN2", X, noise(*IMAGE).round(), **FLOAT),
    case("REDUCE_PROD", X, [2, -1], options="Reducer", rank=2, **FLOAT),
    case("BUCKETIZE", options="Bucketize", boundaries=[-1.0, 0.0, 3.0], result="int32", of="float32 int32"),
    case("FAKE_QUANT", options="FakeQuant", min=-1.1, max=2.0, numBits=4, **FLOAT),
    case("TOPK_V2", X, np.int32(3), options="TopKV2", result=(None, "int32"), of="float32 int8 uint8 int32"),
    case("REVERSE_SEQUENCE", X, [1, 4, 6, 2], options="ReverseSequence", seqDim=1, batchDim=3, of="float32 int32"),
    case("MATRIX_DIAG", rank=5),
    *(case("MATRIX_SET_DIAG", X, noise(2, 3), shape=shape, **FLOAT) for shape in ((2, 3, 5), (2, 4, 3))),
    case("SCATTER_ND", [[1, 0], [0, 2], [1, 0]], X, [2, 3, 4], shape=(3, 4), rank=3, of="float32 int32"),
    case("SPARSE_TO_DENSE", [[0, 1], [2, 0]], [3, 2], X, np.float32(7), options="SparseToDense", shape=(2,), **FLOAT),
    case("SEGMENT_SUM", X, [0, 0, 1, 2, 2], shape=(5, 3), **FLOAT),
    *(
        case(f"UNSORTED_SEGMENT_{kind}", X, [2, -1, 0, 2], np.int32(3), shape=(4, 3), of="float32 int32")
        for kind in ("SUM", "PROD", "MAX", "MIN")
    ),
    case("DYNAMIC_UPDATE_SLICE", X, noise(1, 2, 5, 3), [1, 9, 0, -2], **FLOAT),
    case("DYNAMIC_UPDATE_SLICE", noise(4, 5, 3), noise(2, 3, 3), X, shape=(3,), result="float32", **WHOLE),
    case("CONV_3D", X, noise(3, 2, 3, 3, 4), noise(4), padding=SAME, strideD=2, strideW=2, **VOLUME),
    case("CONV_3D", X, noise(2, 1, 2, 3, 4), -1, padding=VALID, strideD=1, strideW=1, dilationDFactor=2, **VOLUME),
    case("BATCH_MATMUL", X, X, options="BatchMatMul", adjX=True),
    case("BATCH_MATMUL", X, noise(6, 3, 4), options="BatchMatMul", adjY=True, **FLOAT),
]
CASES = [row for rows in CASES for row in rows]


def network_of(row, after_image=False):
    """After a pool, which here changes nothing, many operators work in the order of axes of an image."""
    dtype, kind, inputs, options, shape, rank, result, count, settings = row
    net, types = Network(), [own or dtype for own in (result if isinstance(result, tuple) else [result] * count)]
    x = net.input(shape, dtype, STEPS.get(dtype))
    if after_image:
        x = net.add("MAX_POOL_2D", [x], None, "Pool2D", strideW=1, strideH=1, filterWidth=1, filterHeight=1)
    outputs = [net.tensor([1] * (len(shape) if rank is None else rank), own, STEPS.get(own)) for own in types]
    net.add(kind, [x if value is X else value for value in inputs], outputs, options, **settings)
    return net


@pytest.mark.parametrize("row", CASES, ids=lambda row: f"{row[1]}-{row[0]}")
def test_an_operator_alone_and_after_a_layer_on_images(tmp_path, row):
    dtype, _, _, _, shape, _, result, *_ = row
    given = [noise(*shape, dtype=dtype) % 11 - 3] if dtype == "int32" else []
    for after_image in {False, len(shape) == 4 and dtype in ("float32", "int8")}:
        check(network_of(row, after_image), tmp_path, *given, steps=int(STEPS.get(result or dtype) is not None))


@pytest.mark.parametrize(
    "row",
    [
        *case("MAX_POOL_2D", **POOL, of="uint8"),
        *case("AVERAGE_POOL_2D", fusedActivationFunction=RELU, **POOL, of="int8"),
        *case("RESIZE_NEAREST_NEIGHBOR", X, [3, 9], options="ResizeNearestNeighbor", of="int8"),
        *case("MAXIMUM", X, X, of="int8"),
        *case("SELECT_V2", noise(4) > 0, X, X, of="int8"),
    ],
    ids=lambda row: row[1],
)
def test_operators_that_take_no_notice_of_their_results_scale(tmp_path, row):
    (net := network_of(row)).graph.tensors[1].quantization = schema.QuantizationParametersT(scale=[0.5], zeroPoint=[9])
    check(net, tmp_path, steps=1)


@pytest.mark.parametrize("kind", ["LOG", "SQRT", "RSQRT"])
def test_functions_of_positive_numbers(tmp_path, kind):
    net = Network()
    net.add(kind, [net.input((3, 4))])
    check(net, tmp_path, abs(noise(3, 4)))


@pytest.mark.parametrize(
    ("kind", "steps"), [("LOGISTIC", (1 / 256, -128)), ("TANH", (1 / 128, 0)), ("SOFTMAX", (1 / 256, -128))]
)
def test_functions_whose_bytes_have_a_fixed_scale(tmp_path, kind, steps):
    net, settings = Network(), {"options": "Softmax", "beta": 1.0} if kind == "SOFTMAX" else {}
    net.add(kind, [net.input((9, 7), "int8", STEPS["int8"])], net.tensor((9, 7), "int8", steps), **settings)
    check(net, tmp_path, steps=1)


def product_of(net, form, shape, filters, axis=0):
    """The input, weights, bias and result of a product in one of the forms that files have."""
    count, dtype = filters[axis], form if form in STEPS else "int8" if form == "int4" else "float32"
    x = net.input(shape, dtype, STEPS[dtype])
    result = net.tensor([1] * len(shape), dtype, STEPS[dtype] and (4 * STEPS[dtype][0], STEPS[dtype][1]))
    if form == "float32":
        return x, noise(*filters), noise(count), result
    scales = 0.003 * (1 if form == "uint8" else np.linspace(0.5, 1.5, count))
    values = noise(*filters, dtype=np.uint8 if form == "uint8" else np.int8)
    if form == "int4":
        halves, scales = (values.ravel() >> 4).view(np.uint8) & 15, 16 * scales
        weights = net.constant(halves[::2] | halves[1::2] << 4, (scales, 0, axis), filters, "int4")
    else:
        weights = net.constant(values, (scales, 140 * (form == "uint8"), axis))
    if form == "dynamic":
        return x, weights, noise(count), result
    bias = noise(count, dtype=np.int64 if form == "int16" else np.int32)
    return x, weights, net.constant(bias, (scales * STEPS[dtype][0], 0)), result


FORMS = [*STEPS, "int4", "dynamic"]
WINDOWS = [
    {"stride": 2, "padding": SAME, "fusedActivationFunction": RELU6},
    {"strideH": 3, "padding": VALID},
    {"dilationWFactor": 2, "dilationHFactor": 3, "padding": SAME},
]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("depthwise", [False, True])
def test_convolutions(tmp_path, form, window, depthwise):
    net, batch = Network(), 1 + ("stride" in window)
    operands = product_of(net, form, (batch, 8, 7, 4), (1, 3, 2, 8) if depthwise else (6, 3, 2, 4), 3 * depthwise)
    net.conv(*operands, depthwise=depthwise, **window, **{"depthMultiplier": 2} if depthwise else {})
    error = 2e-2 if form == "dynamic" and depthwise else 2e-5  # LiteRT rounds that input too
    (*_, product) = (node for node in check(net, tmp_path, steps=1, error=error).nodes if node.op == "conv2d")
    assert product.problem.dtype.is_byte == (form in ("int8", "uint8", "int4") or (form == "dynamic" and not depthwise))


@pytest.mark.parametrize("form", ["float32", "int8"])
def test_grouped_convolutions(tmp_path, form):
    net = Network()
    net.conv(*product_of(net, form, (1, 5, 5, 6), (4, 3, 3, 3)))
    check(net, tmp_path, steps=1)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(1, 16), (2, 3, 16)])
def test_dense_layers(tmp_path, form, shape):
    net = Network()
    *inputs, result = product_of(net, form, shape, (6, 16))
    settings = {"keepNumDims": True, "asymmetricQuantizeInputs": True, "fusedActivationFunction": RELU}
    net.add("FULLY_CONNECTED", inputs, result, "FullyConnected", **settings)
    (product,) = (node for node in check(net, tmp_path, steps=1).nodes if "matmul" in node.op)
    assert product.problem.dtype.is_byte == (form not in ("float32", "int16"))


def test_weights_that_are_dequantised_for_a_dense_layer_stay_narrow(tmp_path):
    net = Network()
    x, weights, bias, result = product_of(net, "dynamic", (2, 32), (6, 32))
    weights = net.add("DEQUANTIZE", [weights], net.tensor((6, 32)))
    net.add("FULLY_CONNECTED", [x, weights, bias], result, "FullyConnected")
    assert [node.op for node in check(net, tmp_path).nodes] == ["matmul_nbits"]


@pytest.mark.parametrize("form", ["float32", "int8", "uint8"])
@pytest.mark.parametrize(("padding", "size"), [(SAME, (8, 9)), (SAME, (7, 7)), (VALID, (9, 10)), (VALID, (10, 12))])
def test_transposed_convolutions(tmp_path, form, padding, size):
    net = Network()
    x, weights, bias, result = product_of(net, form, (1, 4, 3, 4), (5, 3, 4, 4))
    settings = {"padding": padding, "strideH": 2, "strideW": 3, "fusedActivationFunction": RELU}
    net.add("TRANSPOSE_CONV", [[1, *size, 5], weights, x, bias], result, "TransposeConv", **settings)
    check(net, tmp_path, steps=1)


@pytest.mark.parametrize(("padding", "kernel", "size"), [(1, 2, (8, 6)), (1, 4, (8, 6)), (2, 3, (9, 7))])
def test_mediapipes_transposed_convolution(tmp_path, padding, kernel, size):
    net = Network()
    inputs = product_of(net, "float32", (1, 4, 3, 4), (5, kernel, kernel, 4))[:3]
    net.add("Convolution2DTransposeBias", inputs, net.tensor((1, *size, 5)), custom=struct.pack("<3i", padding, 2, 2))
    check(net, tmp_path, xnnpack=True)


def test_mediapipes_pool_and_unpool(tmp_path):
    net, options = Network(), struct.pack("<10i", 2, 3, 2, 3, 2, *[0] * 5)
    pooled = [net.tensor((1, 3, 2, 4)) for _ in range(2)]
    net.add("MaxPoolingWithArgmax2D", [net.input((1, 6, 6, 4))], pooled, custom=options)
    net.add("MaxUnpooling2D", [net.add("NEG", pooled[:1]), pooled[1]], net.tensor((1, 6, 6, 4)), custom=options)
    check(net, tmp_path, xnnpack=True)


@pytest.mark.parametrize("steps", [None, (0.1, 0), (np.linspace(0.1, 0.2, 9), 0)])
def test_embeddings(tmp_path, steps):
    net = Network()
    table = net.constant(noise(9, 8, dtype=np.int8 if steps else np.float32), steps)
    net.add("EMBEDDING_LOOKUP", [net.input((4,), "int32"), table], net.tensor((4, 8)))
    graph = check(net, tmp_path, np.array([8, 0, 3, 3], np.int32))
    assert [x.itemsize for x in graph.constants.values() if x.shape == (9, 8)] == [1 if steps else 4]


def in_blocks(net, form, block, has_zeros=False):
    """Weights of 6 × 64, and their real values."""
    bits, scales = int(form[-1]), (noise(6, 64 // block) / 8).astype(np.float16)
    codes = noise(6, 64, dtype=np.uint8 if "u" in form else np.int8) >> 8 - bits
    zeros = noise(*scales.shape, dtype=np.int8) % 2 * has_zeros
    fields = (codes.view(np.uint8) & 2**bits - 1).reshape(-1, 8 // bits) << np.arange(0, 8, bits, np.uint8)
    details = schema.BlockwiseQuantizationT(net.constant(scales), net.constant(zeros) if has_zeros else -1, block)
    scaling = schema.QuantizationParametersT(detailsType=2, details=details)
    weights = net.constant(fields.sum(1, np.uint8), None, codes.shape, form, quantization=scaling)
    return weights, (codes - zeros.repeat(block, 1).astype(float)) * scales.repeat(block, 1)


def blockwise_network(form="int4", block=32, has_zeros=False):
    net = Network()
    weights, real = in_blocks(net, form, block, has_zeros)
    net.add("FULLY_CONNECTED", [net.input((3, 64), name="x"), weights, -1], net.tensor((3, 6)), "FullyConnected")
    return net, real


@pytest.mark.parametrize(
    ("form", "block", "has_zeros"),
    [("int4", 32, 0), ("int2", 16, 0), ("uint4", 64, 1), ("int8", 32, 1), ("int4", 8, 0)],
)
def test_weights_with_a_scale_for_each_block(tmp_path, form, block, has_zeros):
    net, real = blockwise_network(form, block, has_zeros)
    graph = read_model(net.saved(tmp_path))
    (y,) = graph.reference(inputs := graph.random_inputs()).values()
    np.testing.assert_allclose(y, inputs["x"] @ real.T, atol=1e-5)
    assert ("matmul_nbits" in {node.op for node in graph.nodes}) == (block >= 16)


def test_blocks_mean_what_they_do_to_litert(tmp_path):
    net, _ = blockwise_network()
    net.model.buffers[1].data.view(np.float16)[:] = abs(net.model.buffers[1].data.view(np.float16))
    check(net, tmp_path, xnnpack=True, error=2e-2)  # which rounds its input to bytes
    net = Network()
    net.add("EMBEDDING_LOOKUP", [net.input((4,), "int32"), in_blocks(net, "int4", 32)[0]], net.tensor((4, 64)))
    graph = check(net, tmp_path, np.array([5, 0, 3, 3], np.int32))
    assert max(x.nbytes for x in graph.constants.values()) == 6 * 64


def boxes_of(count):
    low = np.random.default_rng(0).uniform(0, 1, (count, 2))
    return np.concatenate([low, low + np.random.default_rng(1).uniform(-0.2, 0.6, (count, 2))], 1).astype(np.float32)


@pytest.mark.parametrize(("version", "most"), [(4, 5), (4, 40), (5, 20)])
def test_suppression(tmp_path, version, most):
    net = Network()
    limits = [np.int32(most), np.float32(0.2), np.float32(-0.5), *[np.float32(0)] * (version - 4)]
    outputs = [net.tensor((most,), "int32"), *[net.tensor((most,))][: version - 4], net.tensor((), "int32")]
    net.add(f"NON_MAX_SUPPRESSION_V{version}", [net.input((30, 4)), net.input((30,)), *limits], outputs)
    check(net, tmp_path, boxes_of(30))


def detector(dtype="float32", **settings):
    net, steps = Network(), STEPS[dtype]
    options = {"max_detections": 6, "max_classes_per_detection": 1, "num_classes": 3, "nms_iou_threshold": 0.3}
    options |= {"nms_score_threshold": 0.25, "y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0}
    anchors = abs(boxes_of(40)) * np.float32([1, 1, 0.5, 0.5])
    anchors = net.constant((200 * anchors).astype(np.uint8), (0.005, 0)) if steps else anchors
    inputs = [net.input((1, 40, 4), dtype, steps), net.input((1, 40, 4), dtype, steps), anchors]
    outputs = [net.tensor() for _ in range(4)]
    net.add("TFLite_Detection_PostProcess", inputs, outputs, custom=flexbuffers.Dumps(options | settings))
    return net


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"num_classes": 4, "max_detections": 50},
        {"max_classes_per_detection": 2},
        {"use_regular_nms": True, "detections_per_class": 3},
        {"use_regular_nms": True, "max_detections": 200},
    ],
)
def test_the_head_of_a_detector(tmp_path, dtype, settings):
    graph = read_model(path := detector(dtype, **settings).saved(tmp_path))
    inputs = dict(zip(graph.inputs, noise(2, 1, 40, 4, dtype=dtype), strict=True))
    found, expected = fuse(simplify(graph)).reference(inputs), in_litert(path, inputs)
    *lists, count = expected.values()
    assert count.item() > 3
    for values in lists:  # LiteRT leaves the rest unwritten
        values[:, int(count.item()) * settings.get("max_classes_per_detection", 1) :] = 0
    assert_same(found, expected)


def attention_network():
    """As MediaPipe's face mesh looks closer at an eye."""
    net, size = Network(), {"output_height": 4, "output_width": 6}
    region = {
        "left_rotation_idx": 0,
        "right_rotation_idx": 2,
        "subset_idxs": [0, 1, 2, 3],
        "scale_x": 1.5,
        "scale_y": 1,
    }
    image, points, matrix = net.input((1, 9, 12, 2)), net.input((1, 4, 3)), net.tensor((1, 4, 4))
    options = flexbuffers.Dumps(size | region | {"target_rotation_radians": np.pi / 2})
    net.add("Landmarks2TransformMatrix", [points], matrix, custom=options)
    part = net.add("TransformTensorBilinear", [image, matrix], None, custom=flexbuffers.Dumps(size))
    corners = net.add("TransformLandmarks", [np.float32([[[0, 0, 7], [6, 4, 8]]]), matrix], None, custom=b"")
    net.graph.outputs = [
        part,
        corners,
        net.add("Resampler", [image, np.float32([[[[2.5, 3], [-0.75, 8]]]])], custom=b""),
    ]
    return net


def test_mediapipes_regions(tmp_path):
    """LiteRT lacks them. Each pixel here holds its own place. The line from landmark 0 to 2 is to point down in the
    region, so the region's x runs up the image, and its y to the right."""
    graph = read_model(attention_network().saved(tmp_path))
    image, points = np.indices((9, 12))[::-1].transpose(1, 2, 0)[None], [[[2, 4, 0], [5, 7, 0], [10, 4, 0], [6, 1, 0]]]
    part, corners, warped = graph.reference(dict(zip(graph.inputs, (image, points), strict=True))).values()
    np.testing.assert_allclose(corners, [[[2, 8.5, 7], [10, -0.5, 8]]], atol=1e-5)
    expected = np.stack(np.broadcast_arrays(2.5 + 2 * np.arange(4)[:, None], 7.25 - 1.5 * np.arange(6)), 2)
    np.testing.assert_allclose(part[0], expected * (expected[..., 1:] >= 0), atol=1e-5)
    np.testing.assert_allclose(warped, [[[[2.5, 3], [0, 2]]]], atol=1e-6)


@pytest.mark.parametrize(("kind", "mean", "deviation"), [("UNIFORM", 0.5, 12**-0.5), ("STANDARD_NORMAL", 0, 1)])
def test_random_numbers(tmp_path, kind, mean, deviation):
    net = Network()
    net.add(
        "ADD", [net.add(f"RANDOM_{kind}", [[50, 40]], net.tensor(), "Random"), net.input((1,), name="x")], None, "Add"
    )
    (y,) = read_model(net.saved(tmp_path)).reference({"x": np.zeros(1)}).values()
    assert y.shape == (50, 40) and np.allclose([y.mean(), y.std()], [mean, deviation], atol=0.06)


@pytest.mark.parametrize(("time_major", "limit"), [(False, 0), (True, 10), (False, 0.4)])
def test_lstm(tmp_path, time_major, limit):
    net = Network()
    weights = [*np.split(noise(20, 3), 4), *np.split(noise(20, 5), 4), -1, -1, -1, *np.split(noise(20), 4), -1, -1]
    states = [net.tensor((6 if time_major else 2, 5), isVariable=True) for _ in range(2)]
    settings = {"fusedActivationFunction": 4, "cellClip": limit, "timeMajor": time_major}
    inputs = [net.input((2, 6, 3)), *weights, *states, -1, -1, -1, -1]
    net.add("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, None, "UnidirectionalSequenceLSTM", **settings)
    assert any(node.op == "lstm_steps" for node in check(net, tmp_path).nodes) == (limit != 0.4)


@pytest.mark.parametrize(("kind", "length"), [("COMPLEX_ABS", 16), ("REAL", 8), ("IMAG", 16), ("CAST", 16)])
def test_spectra(tmp_path, kind, length):
    net = Network()
    spectrum = net.add("RFFT2D", [net.input((3, 1, 12)), [1, length]], net.tensor((3, 1, 1), "complex64"))
    net.add(kind, [net.add("RESHAPE", [spectrum, [3, -1]])], net.tensor((3, 1)))
    check(net, tmp_path)


def test_tensors_that_follow_from_shapes(tmp_path):
    net = Network()
    x = net.input((3, 1, 4))
    shape = net.add("BROADCAST_ARGS", [net.add("SHAPE", [x], net.tensor((3,), "int32"), "Shape", outType=2), [2, 1]])
    count = net.add("REDUCE_PROD", [shape, [0]], net.tensor((), "int32"), "Reducer")
    whole = net.add("RANGE", [count, np.int32(2), np.int32(-5)], net.tensor((1,), "int32"))
    fractions = net.add("RANGE", [np.float32(0.5), np.float32(2.4), np.float32(0.5)], net.tensor((4,)))
    net.graph.outputs = [whole, net.add("MUL", [x, fractions], None, "Mul")]
    check(net, tmp_path)


def sparse_weights(net, dense, blocks):
    """Blocks of 1 × `blocks` values along the last axis, of which only those that are not zero are stored."""
    rows = dense.reshape(-1, dense.shape[-1] // blocks, blocks)
    kept, rank = rows.any(2), dense.ndim
    runs = schema.DimensionMetadataT(schema.DimensionType.SPARSE_CSR)
    runs.arraySegmentsType, runs.arraySegments = 1, schema.Int32VectorT([0, *kept.sum(1).cumsum().tolist()])
    runs.arrayIndicesType, runs.arrayIndices = 3, schema.Uint8VectorT(kept.nonzero()[1].tolist())
    levels = [*(schema.DimensionMetadataT(denseSize=size) for size in dense.shape[:-1]), runs]
    levels += [schema.DimensionMetadataT(denseSize=blocks)] * (blocks > 1)
    sparsity = schema.SparsityParametersT(list(range(len(levels))), [rank - 1] if blocks > 1 else None, levels)
    return net.constant(rows[kept], shape=dense.shape, sparsity=sparsity)


def sparse_network(blocks, dtype="float32"):
    net, dense = Network(), (noise(6, 1, 1, 8) * (noise(6, 1, 1, 2) > 0).repeat(4, 3)).astype(dtype)
    weights = net.add("DENSIFY", [sparse_weights(net, dense, blocks)])
    weights = net.add("DEQUANTIZE", [weights], net.tensor(dense.shape)) if dtype == "float16" else weights
    net.conv(net.input((1, 3, 3, 8)), weights, noise(6))
    return net


@pytest.mark.parametrize(("blocks", "dtype"), [(1, "float16"), (4, "float32")])
def test_sparse_weights(tmp_path, blocks, dtype):
    check(sparse_network(blocks, dtype), tmp_path)


def composite_network():
    net = Network()
    parts = Network(net)
    parts.graph.outputs = [parts.add("MUL", [parts.add("TANH", [parts.input((2, 3))]), noise(3)], None, "Mul")]
    x = net.input((2, 3))
    for _ in range(2):
        settings = {"name": "own", "decompositionSubgraphIndex": 1, "compositeAttributes": [0, 0, 1, 0, 0, 36, 1]}
        x = net.add("STABLEHLO_COMPOSITE", [x], None, "StableHLOComposite", **settings)
    return net


def test_a_composite_operator_is_read_as_its_parts(tmp_path):
    check(composite_network(), tmp_path)
