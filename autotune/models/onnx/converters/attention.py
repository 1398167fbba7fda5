"""Attention and rotary embeddings: ONNX's own, and onnxruntime's with the layers that its optimiser fuses beside them.

They are spelled out, and recognised again as an exporter's are. Only causal attention is one operator from the start,
so that it needs no mask as large as its scores.
"""

import math
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from autotune.models import formulas
from autotune.models.builder import Builder, Span, Value, held
from autotune.models.converters import UnsupportedError
from autotune.models.onnx.call import OnnxCall, contrib, converts
from autotune.ops.dims import agree, are_fixed
from autotune.ops.dtypes import FP32, INT64

_SWAP = (0, 2, 1, 3)
_NO_WINDOW = {"left_window_size": -1, "right_window_size": -1}
_PLAIN_GROUPS = {"local_window_size": -1, "causal": 1, "kv_cache_bit_width": 0, "sliding_window_cache": 0}


def _only(call: OnnxCall, inputs: int, usual: dict[str, int], form: str) -> None:
    """Refuses a node with more inputs than so many, or with other values of these attributes."""
    if any(x is not None for x in call.inputs[inputs:]) or any(call.get(name, x) != x for name, x in usual.items()):
        raise UnsupportedError(f"with {form}")


def _by_head(build: Builder, x: Value, heads: int) -> Value:
    *leading, width = shape = build.shape(x)
    return x if len(shape) == 4 else build.transpose(build.reshape(x, (*leading, heads, width // heads)), _SWAP)


def _side_by_side(build: Builder, x: Value) -> Value:
    batch, heads, length, width = build.shape(x)
    return build.reshape(build.transpose(x, _SWAP), (batch, length, heads * width))


def _split(build: Builder, x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    return [build.take(x, axis, Span(sum(sizes[:i]), size)) for i, size in enumerate(sizes)]


def _after(build: Builder, past: Value | None, x: Value) -> Value:
    return x if past is None else build.concat([past, x], 2)


def _biased(build: Builder, x: Value, bias: Value | None) -> Value:
    return x if bias is None else build.add("add", x, bias)


def _attend(
    build: Builder,
    call: OnnxCall,
    operands: Sequence[Value],
    masks: Sequence[Value | None],
    past: int | None,
    *,
    guarded: bool = False,
) -> Value:
    """With `past` it is causal, and the first query sees so many keys and one more."""
    (_, heads, length, depth), count = build.shape(operands[0]), build.shape(operands[1])[2]
    scale, cap, given = call.get("scale") or depth**-0.5, call.get("softcap", 0), [x for x in masks if x is not None]
    is_whole = past is not None and past + length == count and not cap and held(build.arithmetic) is FP32
    if past is not None and not is_whole:
        given.append(formulas.future(build, length, count, past))
    mask = [reduce(partial(build.add, "add"), given)] if given else []
    if is_whole:
        return build.add("attention", *operands, scale, *mask, causal=True, guarded=guarded and bool(mask))
    keys, values = (x if build.shape(x)[1] == heads else formulas.for_each_head(build, x, heads) for x in operands[1:])
    scores = formulas.affine(
        build, build.add("matmul", operands[0], formulas.exchanged(build, keys)), scale / (cap or 1)
    )
    scores = build.add("mul", build.add("tanh", scores), cap) if cap else scores
    weights = build.add("softmax", build.add("add", scores, *mask) if mask else scores, axis=-1)
    if guarded and mask:
        weights = build.add("keep_unless", weights, formulas.unary(build, "isnan", weights))
    return build.add("matmul", weights, values)


def _rotated(build: Builder, x: Value, cos: Value, sin: Value, interleaved: bool) -> Value:
    """`x` is by head, and the angles by batch and position. They may be for fewer pairs than it has."""
    (*leading, width), (*batch, length, half) = build.shape(x), build.shape(cos)
    cos, sin = (build.reshape(table, (*batch, 1, length, half)) for table in (cos, sin))
    x, rest = _split(build, x, 3, (2 * half, width - 2 * half))
    a, b = (build.take(x, 3, range(i, 2 * half, 2)) for i in (0, 1)) if interleaved else _split(build, x, 3, [half] * 2)
    parts = [
        build.add(op, build.add("mul", own, cos), build.add("mul", other, sin))
        for op, own, other in (("sub", a, b), ("add", b, a))
    ]
    parts = [build.reshape(part, (*leading, half, 1)) for part in parts] if interleaved else parts
    y = build.reshape(build.concat(parts, 3 + interleaved), (*leading, 2 * half))
    return y if width == 2 * half else build.concat([y, rest], 3)


def _embedded(build: Builder, call: OnnxCall, angles: Sequence[Value], heads: int) -> Value:
    y = _rotated(build, _by_head(build, call[0], heads), angles[0], angles[1], bool(call.get("interleaved")))
    return y if len(build.shape(call[0])) == 4 else _side_by_side(build, y)


@converts("Attention")
def _attention(build: Builder, call: OnnxCall) -> Sequence[Value]:
    _only(call, 6, _NO_WINDOW, "a window or a static cache")
    queries = _by_head(build, call[0], call.get("q_num_heads"))
    new = [_by_head(build, call[index], call.get("kv_num_heads")) for index in (1, 2)]
    keys, values = (_after(build, call.optional(index), x) for index, x in zip((4, 5), new, strict=True))
    mask, count = call.optional(3), build.shape(keys)[2]
    if mask is not None:
        mask = build.add("keep_unless", -math.inf, mask) if call.type_of(3).kind == "b" else mask
        if not agree((shape := build.shape(mask))[-1], count):
            after = [0] * (len(shape) - 1) + [count - shape[-1]]
            mask = build.pad(mask, [0] * len(shape), after, "constant", -math.inf)
    past = count - build.shape(new[0])[2] if call.get("is_causal") else None
    y = _attend(build, call, (queries, keys, values), [mask], past, guarded=True)
    return y if len(build.shape(call[0])) == 4 else _side_by_side(build, y), keys, values


@converts("RotaryEmbedding")
def _rotary(build: Builder, call: OnnxCall) -> Value:
    angles = call.operands[1:3] if call.optional(3) is None else [build.gather(call[i], call[3]) for i in (1, 2)]
    return _embedded(build, call, angles, call.get("num_heads"))


@converts(*contrib("RotaryEmbedding"))
def _contrib_rotary(build: Builder, call: OnnxCall) -> Value:
    _only(call, 4, {"is_packed_batching": 0, "scale": 1}, "packed batches or a scale")
    (*_, length, width), first = build.shape(call[0]), call[1]
    if len(build.shape(first)) == 2:
        angles = [build.gather(call[index], call[1]) for index in (2, 3)]
    elif isinstance(first, str):
        with build.computing_in(INT64):
            positions = build.add("add", first, build.positions(length))
        angles = [build.gather(call[index], positions) for index in (2, 3)]
    else:
        angles = [build.take(call[index], 0, Span(first.item(), length)) for index in (2, 3)]
    half = call.get("rotary_embedding_dim", 0) // 2 or build.shape(call[2])[1]
    angles = [build.take(table, len(build.shape(table)) - 1, range(half)) for table in angles]
    return _embedded(build, call, angles, call.get("num_heads") or width // (2 * half))


def _padding(build: Builder, call: OnnxCall, index: int, queries: Value, count: int) -> Value | None:
    """From each sequence's length, or from 1 for each key that is seen."""
    if (seen := call.optional(index)) is None:
        return None
    batch, shape = build.shape(queries)[0], build.shape(seen)
    if len(shape) == 1 and agree(shape[0], batch):
        seen, shape = build.add("greater", build.reshape(seen, (batch, 1)), build.positions(count)), (batch, count)
    if len(shape) not in (2, 3) or not agree(shape[-1], count):
        raise UnsupportedError("with this form of mask")
    seen = build.reshape(seen, (shape[0], 1, math.prod(shape[1:-1]), count))
    return build.add("keep_unless", call.get("mask_filter_value", -10000), build.add("greater", seen, 0))


@converts(*contrib("Attention"))
def _with_projections(build: Builder, call: OnnxCall) -> Sequence[Value]:
    _only(call, 6, {"do_rotary": 0, "past_present_share_buffer": 0}, "rotary embeddings or a shared cache")
    sizes = call.get("qkv_hidden_sizes") or [build.shape(call[1])[1] // 3] * 3
    parts = _split(build, _biased(build, build.add("matmul", call[0], call[1]), call.optional(2)), 2, sizes)
    queries, *cache = (_by_head(build, x, call.attributes["num_heads"]) for x in parts)
    if call.optional(4) is not None:
        pasts = (build.reshape(x, build.shape(x)[1:]) for x in _split(build, call[4], 0, (1, 1)))
        cache = [_after(build, past, x) for past, x in zip(pasts, cache, strict=True)]
    count = build.shape(cache[0])[2]
    past = count - build.shape(queries)[2] if call.get("unidirectional") else None
    y = _attend(build, call, (queries, *cache), [_padding(build, call, 3, queries, count), call.optional(5)], past)
    present = [build.reshape(x, (1, *build.shape(x))) for x in cache] if any(call.wanted[1:]) else []
    return [_side_by_side(build, y), *([build.concat(present, 0)] if present else [])]


@converts(*contrib("MultiHeadAttention"))
def _multi_head(build: Builder, call: OnnxCall) -> Sequence[Value]:
    _only(call, 8, {}, "a shared cache")
    if call.optional(2) is None:
        raise UnsupportedError("with packed operands")
    parts = [call[index] for index in range(3)]
    if call.optional(3) is not None:
        width = build.shape(parts[0])[2]
        biases = _split(build, call[3], 0, (width, width, build.shape(call[3])[0] - 2 * width))
        parts = [x if len(build.shape(x)) == 4 else build.add("add", x, b) for x, b in zip(parts, biases, strict=True)]
    queries, *new = (_by_head(build, x, call.attributes["num_heads"]) for x in parts)
    keys, values = (_after(build, call.optional(index), x) for index, x in zip((6, 7), new, strict=True))
    count, length = build.shape(keys)[2], build.shape(queries)[2]
    if call.get("unidirectional") and not agree(build.shape(new[0])[2], length):
        raise UnsupportedError("that is causal across two sequences")
    masks = [_padding(build, call, 4, queries, count), call.optional(5)]
    y = _attend(build, call, (queries, keys, values), masks, count - length if call.get("unidirectional") else None)
    return _side_by_side(build, y), keys, values


def _one_unless_padded(build: Builder, lasts: Value, count: int) -> Value:
    """1 from a table of nothing else. The run fails there unless each sequence's last key is the last of all."""
    layer, build.layer = build.layer, f"{build.layer}.without_padding"
    with build.computing_in(INT64):
        places = build.add("mul", build.add("sub", lasts, build.positions(1, count - 1)), 2)
    one, build.layer = build.gather(np.ones(1, np.float32), build.reshape(places, (-1, 1, 1, 1))), layer
    return one


@converts(*contrib("GroupQueryAttention"))
def _in_groups(build: Builder, call: OnnxCall) -> Sequence[Value]:
    """For sequences that fill their cache. A shorter one would have its new keys elsewhere than at the end."""
    _only(call, 11, _PLAIN_GROUPS, "a window, sinks, norms or a quantised cache")
    if call.get("smooth_softmax", 0) > 0:
        raise UnsupportedError("with a smooth softmax")
    counts = [call.attributes[name] for name in ("num_heads", "kv_num_heads", "kv_num_heads")]
    if call.optional(1) is None:
        queries, *new = _split(build, _by_head(build, call[0], sum(counts)), 1, counts)
    else:
        queries, *new = (_by_head(build, call[index], heads) for index, heads in enumerate(counts))
    (batch, _, length, _), past = build.shape(queries), 0 if call.optional(3) is None else build.shape(call[3])[2]
    is_full = agree(call.numbers("total_sequence_length", 6)[0], past + length)
    if not is_full or build.shape(new[0])[2] != length or (are_fixed(batch) and batch != 1):
        raise UnsupportedError("but for one sequence, with a cache of its own length")
    queries = build.add("mul", queries, _one_unless_padded(build, call[5], past + length))
    if call.get("do_rotary"):
        cos, sin = (
            build.take(table, 0, Span(past, length)) if call.optional(9) is None else build.gather(table, call[9])
            for table in (call[7], call[8])
        )
        queries, new[0] = (
            _rotated(build, x, cos, sin, bool(call.get("rotary_interleaved"))) for x in (queries, new[0])
        )
    keys, values = (_after(build, call.optional(index), x) for index, x in zip((3, 4), new, strict=True))
    return _side_by_side(build, _attend(build, call, (queries, keys, values), [call.optional(10)], past)), keys, values


@converts(*contrib("SkipLayerNormalization SkipSimplifiedLayerNormalization"))
def _skip_norm(build: Builder, call: OnnxCall) -> Sequence[Value]:
    if any(call.wanted[1:3]):
        raise UnsupportedError("with its statistics in use")
    is_centred = call.kind == "SkipLayerNormalization"
    total = build.add("add", _biased(build, call[0], call.optional(3 + is_centred)), call[1])
    y = build.add("layer_norm", total, epsilon=call.get("epsilon", 1e-12), centred=is_centred)
    return _biased(build, build.add("mul", y, call[2]), call.optional(3) if is_centred else None), total, total, total


@converts("SimplifiedLayerNormalization")
def _simplified_norm(build: Builder, call: OnnxCall) -> Sequence[Value]:
    return converts.convert("RMSNormalization", build, call)


@converts(*contrib("Gelu BiasGelu FastGelu"))
def _gelu(build: Builder, call: OnnxCall) -> Value:
    return build.add("gelu_tanh" if call.kind == "FastGelu" else "gelu", _biased(build, call[0], call.optional(1)))
