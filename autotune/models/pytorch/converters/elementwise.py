"""Activations, arithmetic, comparisons and casts. True is 1 and false 0."""

import math
from typing import Any

import numpy as np
import torch

from autotune.models import formulas
from autotune.models.builder import Builder, Value
from autotune.models.converters import require
from autotune.models.formulas import affine
from autotune.models.pytorch.call import TorchCall, converts
from autotune.ops.dims import Dim
from autotune.ops.dtypes import find_dtype

COMPARISONS = {"ne": "equal", "eq": "equal", "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}
_ROUNDED = {"trunc": "div", "floor": "floor_div", "floor_divide": "floor_div", "remainder": "mod", "fmod": "fmod"}
_ALIASES = {"subtract": "sub", "multiply": "mul", "maximum": "max", "minimum": "min"}


def truth(build: Builder, x: Value, dtype: torch.dtype) -> Value:
    return x if dtype == torch.bool else build.add("equal", build.add("equal", x, 0), 0)


@converts("relu sigmoid silu hardswish hardsigmoid mish tanh erf exp log sqrt abs neg reciprocal")
@converts("sin cos sign round floor ceil trunc rsqrt log2 log10 exp2 tan isnan log_sigmoid")
def _unary(build: Builder, call: TorchCall) -> Value:
    require(not call.get("decimals"))
    return formulas.unary(build, call.op, call[0])


@converts("gelu")
def _gelu(build: Builder, call: TorchCall) -> Value:
    return build.add("gelu_tanh" if call["approximate"] == "tanh" else "gelu", call[0])


@converts("leaky_relu")
def _leaky_relu(build: Builder, call: TorchCall) -> Value:
    return build.add("leaky_relu", call[0], alpha=call[1])


@converts("rrelu")
def _rrelu(build: Builder, call: TorchCall) -> Value:
    return build.add("leaky_relu", call[0], alpha=(call["lower"] + call["upper"]) / 2)


@converts("elu selu celu")
def _elu(build: Builder, call: TorchCall) -> Value:
    x, alpha, scale, inner = call[0], call.get("alpha", 1.6732632), call.get("scale", 1), call.get("input_scale", 1)
    if call.op == "celu" or (inner != 1 and scale == 1 and math.isclose(alpha * inner, 1)):
        return formulas.celu(build, x, alpha)
    scale = 1.050701 if call.op == "selu" else scale
    require(inner > 0)
    return affine(build, build.add("elu", affine(build, x, inner), alpha=alpha * inner), scale / inner)


@converts("softplus")
def _softplus(build: Builder, call: TorchCall) -> Value:
    require(call["threshold"] >= 15)  # from there on, fp32 cannot tell the curve from the line
    y = build.add("softplus", affine(build, call[0], call["beta"]))
    return y if call["beta"] == 1 else build.add("div", y, call["beta"])


@converts("prelu")
def _prelu(build: Builder, call: TorchCall) -> Value:
    return build.add("prelu", call[0], build.per_channel(call[1], call[0]) if len(call.shape) > 1 else call[1])


@converts("relu6 hardtanh clamp clip clamp_min clamp_max")
def _clip(build: Builder, call: TorchCall) -> Value:
    x, low, high = call[0], call.get("min", call.get("min_val")), call.get("max", call.get("max_val"))
    low, high = (0, 6) if call.op == "relu6" else (low, high)
    if any(isinstance(bound, str | np.ndarray | Dim) for bound in (low, high)):
        return formulas.bounded(build, x, low, high)
    return build.add("clip", x, min=-math.inf if low is None else low, max=math.inf if high is None else high)


@converts("add sub subtract rsub mul multiply maximum minimum")
def _arithmetic(build: Builder, call: TorchCall) -> Value:
    op, a, b = _ALIASES.get(call.op, call.op), call[0], call[1]
    if op == "add" and call.dtype == torch.bool:
        return build.add("max", a, affine(build, b, call.get("alpha", 1)))
    if op == "rsub":
        op, a, b = "sub", b, a
    return build.add(op, a, affine(build, b, call.get("alpha", 1)))


@converts("div divide true_divide floor_divide remainder fmod")
def _divide(build: Builder, call: TorchCall) -> Value:
    op = _ROUNDED.get(call.get("rounding_mode", call.op))
    require(call.dtype.is_floating_point == (op is None))
    return build.add(op or "div", call[0], call[1])


@converts("pow square")
def _power(build: Builder, call: TorchCall) -> Value:
    exponent = 2 if call.op == "square" else call[1]
    require(call.dtype.is_floating_point or (isinstance(exponent, int) and exponent <= 16))
    if isinstance(exponent, str | np.ndarray):
        return build.add("pow", call[0], exponent)
    return formulas.power(build, call[0], float(exponent))


@converts("eq ne lt le gt ge")
def _compare(build: Builder, call: TorchCall) -> Value:
    y = build.add(COMPARISONS[call.op], call[0], call[1])
    return build.add("equal", y, 0) if call.op == "ne" else y


@converts("logical_not bitwise_not")
def _not(build: Builder, call: TorchCall) -> Value:
    if call.dtype == torch.bool:
        return build.add("equal", call[0], 0)
    return build.add("bit_xor", call[0], ~np.zeros((), build.arithmetic.numpy))


@converts("logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor __and__ __or__ __xor__")
def _logic(build: Builder, call: TorchCall) -> Value:
    if call.dtype != torch.bool:
        return build.add("bit_" + call.op.strip("_").removeprefix("bitwise_"), call[0], call[1])
    require(set(call.types) == {torch.bool})
    if "xor" in call.op:
        return build.add("equal", build.add("equal", call[0], call[1]), 0)
    return build.add("mul" if "and" in call.op else "max", call[0], call[1])


@converts("__lshift__ __rshift__ bitwise_left_shift bitwise_right_shift")
def _shift(build: Builder, call: TorchCall) -> Value:
    return build.add("shift_left" if "lshift" in call.op or "left" in call.op else "shift_right", call[0], call[1])


def _as_value(x: Any) -> Value:
    return x if isinstance(x, str) else np.asarray(x)


@converts("where")
def _where(build: Builder, call: TorchCall) -> Value:
    return build.where(call[0], _as_value(call[1]), _as_value(call[2]))


@converts("masked_fill")
def _masked_fill(build: Builder, call: TorchCall) -> Value:
    return build.where(call[1], call.filling(call[2]), call[0])


@converts("to _to_copy type_as convert_element_type")
def _cast(build: Builder, call: TorchCall) -> Value:
    require(call.dtype.itemsize > 1 or not call.dtype.is_floating_point)
    return call[0] if call.types[0] == call.dtype else build.convert(call[0], find_dtype(call.dtype))
