"""Matrix products and attention."""

import math

import torch

from autotune.models import formulas
from autotune.models.builder import Builder, Value
from autotune.models.converters import require
from autotune.models.formulas import affine
from autotune.models.pytorch.call import TorchCall, converts


def _product(build: Builder, call: TorchCall, a: Value, b: Value) -> Value:
    require(call.dtype.is_floating_point)
    return formulas.matmul(build, a, b)


@converts("matmul mm bmm mv dot linalg_matmul")
def _matmul(build: Builder, call: TorchCall) -> Value:
    return _product(build, call, call[0], call[1])


@converts("linear")
def _linear(build: Builder, call: TorchCall) -> Value:
    y = _product(build, call, call[0], formulas.exchanged(build, call[1]))
    return y if call["bias"] is None else build.add("add", y, call["bias"])


@converts("addmm baddbmm addmv")
def _product_and_sum(build: Builder, call: TorchCall) -> Value:
    y = affine(build, _product(build, call, call[1], call[2]), call["alpha"])
    return build.add("add", y, affine(build, call[0], call["beta"])) if call["beta"] else y


@converts("scaled_dot_product_attention")
def _attention(build: Builder, call: TorchCall) -> Value:
    query, key, value, mask = call[0], call[1], call[2], call["attn_mask"]
    if call.get("enable_gqa"):
        key, value = (formulas.for_each_head(build, x, build.shape(query)[-3]) for x in (key, value))
    scores = build.add("matmul", query, formulas.exchanged(build, key))
    scores = affine(build, scores, build.shape(query)[-1] ** -0.5 if call["scale"] is None else call["scale"])
    if mask is not None and call.types[-1] == torch.bool:
        mask = build.add("keep_unless", -math.inf, mask)
    if call["is_causal"]:
        future = formulas.future(build, *build.shape(scores)[-2:])
        mask = future if mask is None else build.add("add", mask, future)
    if mask is None or not (isinstance(mask, str) or mask.any()):
        return build.add("matmul", build.add("softmax", scores, axis=-1), value)
    y = build.add("matmul", build.add("softmax", build.add("add", scores, mask), axis=-1), value)
    if call["attn_mask"] is None:
        return y
    sees_any = build.add("greater", build.reduce(mask, "max", [-1]), -math.inf)  # a query that sees no key gives zeros
    return build.add("keep_if", y, sees_any) if isinstance(sees_any, str) or not sees_any.all() else y
