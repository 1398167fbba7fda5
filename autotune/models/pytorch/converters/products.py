"""Matrix products and attention."""

import math

import numpy as np
import torch

from autotune.models.builder import Builder, Value
from autotune.models.pytorch.call import TorchCall, converts, require
from autotune.models.pytorch.converters.elementwise import scaled


def _product(build: Builder, call: TorchCall, a: Value, b: Value) -> Value:
    require(call.dtype.is_floating_point)
    a = build.reshape(a, (1, -1)) if len(build.shape(a)) == 1 else a
    b = build.reshape(b, (-1, 1)) if len(build.shape(b)) == 1 else b
    return build.reshape(build.add("matmul", a, b), call.shape)


def _swapped(build: Builder, x: Value) -> Value:
    rank = len(build.shape(x))
    return x if rank < 2 else build.transpose(x, (*range(rank - 2), -1, -2))


@converts("matmul mm bmm mv dot linalg_matmul")
def _matmul(build: Builder, call: TorchCall) -> Value:
    return _product(build, call, call[0], call[1])


@converts("linear")
def _linear(build: Builder, call: TorchCall) -> Value:
    y = _product(build, call, call[0], _swapped(build, call[1]))
    return y if call["bias"] is None else build.add("add", y, call["bias"])


@converts("addmm baddbmm addmv")
def _product_and_sum(build: Builder, call: TorchCall) -> Value:
    y = scaled(build, _product(build, call, call[1], call[2]), call["alpha"])
    return build.add("add", y, scaled(build, call[0], call["beta"])) if call["beta"] else y


@converts("scaled_dot_product_attention")
def _attention(build: Builder, call: TorchCall) -> Value:
    query, key, value, mask = call[0], call[1], call[2], call["attn_mask"]
    if call.get("enable_gqa"):
        key, value = (_for_each_head(build, x, build.shape(query)[-3]) for x in (key, value))
    scores = build.add("matmul", query, _swapped(build, key))
    scores = scaled(build, scores, call.get("scale", build.shape(query)[-1] ** -0.5))
    if mask is not None and call.types[-1] == torch.bool:
        mask = build.add("keep_unless", -math.inf, mask)
    if call["is_causal"]:
        future = np.triu(np.full(build.shape(scores)[-2:], -np.inf, np.float32), 1)
        mask = future if mask is None else build.add("add", mask, future)
    if mask is None or not (isinstance(mask, str) or mask.any()):
        return build.add("matmul", build.add("softmax", scores, axis=-1), value)
    y = build.add("matmul", build.add("softmax", build.add("add", scores, mask), axis=-1), value)
    sees_any = build.add("greater", build.reduce(mask, "max", [-1]), -math.inf)  # a query that sees no key gives zeros
    return build.add("keep_if", y, sees_any) if isinstance(sees_any, str) or not sees_any.all() else y


def _for_each_head(build: Builder, x: Value, heads: int) -> Value:
    *batch, groups, length, width = build.shape(x)
    x = build.expand(
        build.reshape(x, (*batch, groups, 1, length, width)), (*batch, groups, heads // groups, length, width)
    )
    return build.reshape(x, (*batch, heads, length, width))
