"""The converters of attention and of the layers that onnxruntime fuses beside it, against onnxruntime."""

import numpy as np
import pytest
from models.onnx_models import (
    assert_matches_onnxruntime,
    model_of,
    read_checked,
    relative_error,
    run_onnxruntime,
    saved,
)

import autotune
from autotune.errors import InputError
from autotune.graph.rewrites import fuse, simplify
from autotune.models.onnx.writer import to_onnx

MS = "com.microsoft."
QKV = "float[2,3,16] q, float[2,3,16] k, float[2,3,16] v"
CACHE = "float[1,2,5,16] a, float[1,2,5,16] b"
GROUPS = f"{MS}GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1"
WEIGHTS = {
    "w": (16, 48),
    "bias": (48,),
    "row": (16,),
    "cos": (9, 8),
    "sin": (9, 8),
    "few": (9, 2),
    "lengths": np.int32([3, 2]),
    "seen": np.int32([[1, 1, 0, 1, 1, 1, 1, 0], [0, 1, 1, 1, 1, 1, 1, 1]]),
    "last": np.int32([7]),
    "total": np.int32(8),
    "places": np.int64([[4, 0, 2], [1, 8, 3]]),
    "first": np.int64([2]),
}
CASES = {
    "y = Attention<q_num_heads=2, kv_num_heads=2>(q, k, v, m)": (f"{QKV}, float[3,3] m", "attention"),
    'y, c, d = Attention<is_causal=1>(q, k, v, "", a, b)': (
        f"float[1,4,3,16] q, float[1,2,3,16] k, float[1,2,3,16] v, {CACHE}",
        "attention",
    ),
    "y = RotaryEmbedding<num_heads=2, interleaved=1, rotary_embedding_dim=4>(q, few, few, places)": (QKV, "rotary"),
    f"y = {MS}RotaryEmbedding(q, first, cos, sin)": (QKV, "rotary"),
    f"y = {MS}RotaryEmbedding<interleaved=1>(q, places, few, few)": (QKV, "rotary"),
    f"y = {MS}Attention<num_heads=2>(q, w, bias, lengths)": (QKV, "attention"),
    f"y, c = {MS}Attention<num_heads=2, unidirectional=1>(q, w, bias, seen, a)": (
        f"{QKV}, float[2,2,2,5,8] a",
        "attention",
    ),
    f"y, c, d = {MS}MultiHeadAttention<num_heads=2, unidirectional=1, scale=0.7>(q, k, v, bias, seen, m, a, b)": (
        f"{QKV}, float[1,2,3,8] m, float[2,2,5,8] a, float[2,2,5,8] b",
        "attention",
    ),
    f"y, c, d = {GROUPS}>(q, k, v, a, b, last, total, cos, sin)": (
        f"float[1,3,64] q, float[1,3,32] k, float[1,3,32] v, {CACHE}",
        "attention",
    ),
    f'y, c, d = {GROUPS}, rotary_interleaved=1, softcap=2.0>(q, "", "", a, b, last, total, cos, sin)': (
        f"float[1,3,128] q, {CACHE}",
        "rotary",
    ),
    f'y, "", "", c = {MS}SkipLayerNormalization<epsilon=0.1>(q, k, row, row, row)': (QKV, "layer_norm"),
    f'y, "", "", c = {MS}SkipSimplifiedLayerNormalization(q, k, row, row)': (QKV, "layer_norm"),
    f"g = {MS}BiasGelu(q, row)  f = {MS}FastGelu(g, row)  y = SimplifiedLayerNormalization(f, row)": (
        QKV,
        "layer_norm",
    ),
}


def model_for(nodes, inputs, **weights):
    outputs = [name for name in "ycd" if f"{name}, " in nodes.partition("=")[0] or f"{name} = " in nodes]
    text = f"({inputs}) => ({', '.join(f'float[] {name}' for name in outputs)}) {{ {nodes} }}"
    return model_of(text, 17 if MS in nodes else 23, **weights)


@pytest.mark.parametrize("nodes", CASES)
def test_operators(nodes, tmp_path):
    inputs, op = CASES[nodes]
    graph = read_checked(model_for(nodes, inputs, **WEIGHTS), tmp_path)
    fused = fuse(simplify(graph))
    assert {node.op for node in fused.nodes} & {op, "fallback"} == {op}
    assert_matches_onnxruntime(fused, tmp_path / "model.onnx")
    assert_matches_onnxruntime(graph, saved(to_onnx(graph), tmp_path))


def test_a_decoder_in_groups_is_planned_once_for_all_lengths(tmp_path, cache):
    nodes = f"""size = Shape<start=1>(mask)  all = Cast<to=6>(size)  total = Squeeze(all)
        seen = ReduceSum<keepdims=0>(mask, one)  less = Sub(seen, one)  last = Cast<to=6>(less)
        y, c, d = {GROUPS}>(q, "", "", a, b, last, total, cos, sin)"""
    inputs = "float[B,L,128] q, int64[B,T] mask, float[B,2,P,16] a, float[B,2,P,16] b"
    text = f"({inputs}) => (float[] y, float[] c, float[] d) {{ {nodes} }}"
    path = saved(model_of(text, one=np.int64([1]), cos=(200, 8), sin=(200, 8)), tmp_path)
    session, generator = autotune.load(path, cache, device="cpu"), np.random.default_rng(0)
    for batch, length, past in ((2, 27, 0), (2, 1, 27), (1, 6, 3)):
        shapes = {"q": (batch, length, 128), **dict.fromkeys("ab", (batch, 2, past, 16))}
        given = {name: generator.standard_normal(shape, np.float32) for name, shape in shapes.items()}
        given["mask"] = np.ones((batch, past + length), np.int64)
        found, expected = session.run(given), run_onnxruntime(path, given)
        assert max(relative_error(found[name], expected[name]) for name in "ycd") < 1e-5
    assert {"attention", "rotary"} <= {layer.op for layer in session.layers} and not session.notes
    given["mask"][0, -1] = 0
    with pytest.raises(InputError, match="without_padding"):
        session.run(given)
