"""A quantised block takes no more layers than the same block in fp32, and keeps its roundings."""

import numpy as np
import pytest
from models.onnx_models import model_of
from models.test_quantised import STEP, layers_within_a_step, qdq, weights

from autotune.errors import InputError
from autotune.ops import make_problem

FILTERS = " f = DequantizeLinear<axis=0>(w, ws, wz) "
SCALES = {"s": STEP, "z": np.uint8(119), "r": 0.0413, "t": 0.0317, "v": np.uint8(140), "g": 1 / 255, "o": np.uint8(0)}


def layers_of(body, folder, **constants):
    """After the one that quantises the input, `a`."""
    text = f"(float[1,12,9,11] x) => (float[] y) {{ {qdq('a', 'x')} {body} }}"
    return [p for p in layers_within_a_step(model_of(text, **SCALES, **constants), folder)[1:] if p.op != "copy"]


def test_depthwise_branches_keep_the_rounding_of_each_sum(tmp_path):
    body = FILTERS + "".join(
        f"c{n} = Conv<group=12, dilations=[{n},{n}], pads=[{n},{n},{n},{n}]>(a, f) {qdq(f'b{n}', f'c{n}', scale)}"
        for n, scale in enumerate("rtr", 1)
    )
    body += f"d = Add(b1, b2) {qdq('e', 'd', 'coarse')} h = Add(b3, e) {qdq('i', 'h', 'coarse', 'v')}"
    body += f"j = Concat<axis=1>(b1, e, i) {qdq('y', 'j')}"
    (layer,) = layers_of(body, tmp_path, coarse=0.0471, **weights(12, 1, 3, 3))
    assert layer.op == "depthwise_branches" and layer["cumulative"]


def test_a_gate_stays_in_its_products_tail(tmp_path):
    body = f"{FILTERS} c = Conv(a, f) {qdq('b', 'c', 'r', 'v')} d = Sigmoid(b) {qdq('e', 'd', 'g', 'o')} h = Mul(b, e)"
    assert len(layers_of(body + qdq("y", "h"), tmp_path, **weights(20, 12, 1, 1))) == 1


def test_a_concat_that_is_requantised_is_written_in_place(tmp_path):
    body = f"{FILTERS} c = Conv(a, f) {qdq('b', 'c', 'r')} d = Conv<pads=[0,1,0,0]>(k, f)"
    body = f"m = Slice(a, one, end, three) {qdq('k', 'm')} {body} {qdq('e', 'd', 't')}"
    body += f"h = Concat<axis=1>(b, e) {qdq('i', 'h', 'wide', 'v')} {qdq('n', 'i')}"
    body += "y = MaxPool<kernel_shape=[1,2]>(n)"
    layers = layers_of(body, tmp_path, one=[1], end=[11], three=[3], wide=0.0443, **weights(20, 12, 1, 1))
    assert [layer.op for layer in layers] == ["conv2d", "conv2d", "max_pool2d", "cast"]


@pytest.mark.parametrize(
    "pool", ["AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>", "ReduceMean<axes=[2,3]>"]
)
def test_an_average_reads_bytes_once_however_often_it_is_spelled(pool, tmp_path):
    body = f"b = {pool}(a) c = {pool}(a) {qdq('d', 'b', 'fine')} {qdq('e', 'c', 'same')} y = Concat<axis=1>(d, e)"
    (pooling,) = (p for p in layers_of(body, tmp_path, fine=0.00713, same=0.00713) if p.op != "cast")
    assert pooling.dtype.is_byte


@pytest.mark.parametrize("zero", ["o", "v"])
def test_a_preactivation_of_shared_bytes_joins_its_product(zero, tmp_path):
    body = f"{qdq('b', 'a', 'r', 'v')} n = BatchNormalization(b, gain, bias, bias, variance) p = Relu(n)"
    body += f"{qdq('c', 'p', 't', zero)} {FILTERS} d = Conv(c, f) {qdq('e', 'd')} h = Add(e, a) {qdq('y', 'h')}"
    given = {"gain": (12,), "bias": (12,), "variance": np.linspace(0.1, 1, 12), **weights(12, 12, 1, 1)}
    assert [layer.op for layer in layers_of(body, tmp_path, **given)] == ["preact_conv2d"]


@pytest.mark.parametrize(("scales", "shuffled"), [("sss", []), ("srs", [(1, 6, 9, 11)] * 2)])
def test_products_read_shuffled_bytes_where_they_lie(scales, shuffled, tmp_path):
    """Only the half that passes a block by is shuffled, and only in a file that rescales it."""
    body, last = FILTERS + "l, k = Split<axis=1>(a)", "k"
    for n, scale in enumerate(scales):
        body += f"""c{n} = Conv({last}, f) {qdq(f"d{n}", f"c{n}", scale)} e{n} = Concat<axis=1>(l{n or ""}, d{n})
            {qdq(f"h{n}", f"e{n}", scale)} i{n} = Reshape(h{n}, two) j{n} = Transpose<perm=[0,2,1,3,4]>(i{n})
            m{n} = Reshape(j{n}, one) l{n + 1}, k{n + 1} = Split<axis=1>(m{n})"""
        last = f"k{n + 1}"
    body += f" u = DequantizeLinear(last, fine) n = Conv(m2, u) {qdq('y', 'n')}"
    given = {"two": [1, 2, 6, 9, 11], "one": [1, 12, 9, 11], "last": weights(5, 12, 1, 1)["w"], "fine": 0.00413}
    layers = layers_of(body, tmp_path, **given, **weights(6, 6, 1, 1))
    assert [layer.dtype.is_byte for layer in layers if layer.op == "selected_conv2d"][:2] == [True, True]
    assert [layer.result for layer in layers if layer.op == "interleave"] == shuffled


def test_dynamic_products_of_one_tensor_are_one(tmp_path):
    body = "q, step, zero = DynamicQuantizeLinear(a)" + "".join(
        f" i{w} = MatMulInteger(q, {w}, zero) f{w} = Cast<to=1>(i{w}) s{w} = Mul(step, ws) p{w} = Mul(f{w}, s{w})"
        for w in "wu"
    )
    given = weights(11, 11, axis=1)
    given["w"] //= 2  # onnxruntime's pairs would saturate
    layers = layers_of(body + " k = Transpose<perm=[0,1,3,2]>(pu) y = MatMul(pw, k)", tmp_path, u=given["w"].T, **given)
    assert [layer.result[1] for layer in layers if layer.op == "matmul" and layer.dtype.is_byte] == [22]
    assert "mul" not in [layer.op for layer in layers]


@pytest.mark.parametrize("tail", ["mul:@1", "cast:fp32,mul:@1", "cast:fp32,relu,mul:@3", "cast:fp32,relu,mul:@1:uint8"])
def test_a_step_looks_back_only_at_floats_made_from_bytes(tail):
    with pytest.raises(InputError):
        make_problem("matmul", f"4x4x4 dtype=uint8,int8 post={tail}")
    with pytest.raises(InputError, match="give an operand"):
        make_problem("matmul", "4x4x4 post=relu,mul:@1")
