"""Activations and broadcast arithmetic."""

import math
from functools import reduce

import numpy as np

from autotune.models.builder import Builder, Value
from autotune.models.onnx.call import Call, UnsupportedError, converts

_UNARY: dict[str, tuple[str, dict[str, float]]] = {
    "LeakyRelu": ("leaky_relu", {"alpha": 0.01}),
    "Elu": ("elu", {"alpha": 1}),
    "HardSigmoid": ("hardsigmoid", {"alpha": 0.2, "beta": 0.5}),
    **{
        op: (op.lower(), {})
        for op in (
            "Relu",
            "Sigmoid",
            "HardSwish",
            "Softplus",
            "Tanh",
            "Erf",
            "Exp",
            "Log",
            "Sqrt",
            "Abs",
            "Neg",
            "Reciprocal",
        )
    },
}
"""Our operator, and ONNX's defaults for its attributes."""

_MAX_POWER = 16


@converts(*_UNARY)
def _unary(build: Builder, call: Call) -> Value:
    op, defaults = _UNARY[call.op]
    return build.add(op, call[0], **{name: call.get(name, default) for name, default in defaults.items()})


@converts("Add", "Sub", "Mul", "Div", "PRelu")
def _binary(build: Builder, call: Call) -> Value:
    return build.add(call.op.lower(), call[0], call[1])


@converts("Sum", "Mean", "Max", "Min")
def _variadic(build: Builder, call: Call) -> Value:
    op = "add" if call.op in ("Sum", "Mean") else call.op.lower()
    y = reduce(lambda a, b: build.add(op, a, b), call.operands)
    return build.add("div", y, len(call.inputs)) if call.op == "Mean" else y


@converts("Clip")
def _clip(build: Builder, call: Call) -> Value:
    x, low, high = call[0], call.optional(1), call.optional(2)
    if isinstance(low, str) or isinstance(high, str):
        x = x if low is None else build.add("max", x, low)
        return x if high is None else build.add("min", x, high)
    bounds = {name: value[0] for index, name in ((1, "min"), (2, "max")) if (value := call.setting(name, index))}
    return build.add("clip", x, **bounds) if bounds else x


@converts("Pow")
def _power(build: Builder, call: Call) -> Value:
    x, exponent = call.operands
    if isinstance(exponent, str):
        if isinstance(x, str) or x.dtype.kind != "f" or not (x > 0).all():
            raise UnsupportedError("with a computed exponent")
        return build.add("exp", build.add("mul", exponent, np.log(x)))
    if (exponent != exponent.flat[0]).any():
        raise UnsupportedError("with several exponents")
    return build.expand(_raised(build, x, float(exponent.flat[0])), exponent.shape)


def _raised(build: Builder, x: Value, exponent: float) -> Value:
    if exponent == 0:
        return np.ones(build.shape(x), np.float32)
    if exponent == 1:
        return x
    if exponent < 0:
        return build.add("reciprocal", _raised(build, x, -exponent))
    if exponent == 0.5:
        return build.add("sqrt", x)
    if not exponent.is_integer():  # defined only where x is not negative, like the logarithm
        return build.add("exp", build.add("mul", build.add("log", x), exponent))
    if exponent > _MAX_POWER:
        raise UnsupportedError(f"with an exponent past {_MAX_POWER}")
    if exponent % 2:
        return build.add("mul", _raised(build, x, exponent - 1), x)
    root = _raised(build, x, exponent / 2)
    return build.add("mul", root, root)


@converts("Gelu")
def _gelu(build: Builder, call: Call) -> Value:
    x = call[0]
    if call.get("approximate") != "tanh":
        return build.add("gelu", x)
    # (1 + tanh(u)) / 2 is sigmoid(2u).
    scale = 2 * math.sqrt(2 / math.pi)
    factor = build.add("add", build.add("mul", build.add("mul", x, x), 0.044715 * scale), scale)
    return build.add("mul", x, build.add("sigmoid", build.add("mul", factor, x)))


@converts("Swish")
def _swish(build: Builder, call: Call) -> Value:
    x, alpha = call[0], call.get("alpha", 1)
    return build.add("silu", x) if alpha == 1 else build.add("mul", x, build.add("sigmoid", build.add("mul", x, alpha)))


@converts("Mish")
def _mish(build: Builder, call: Call) -> Value:
    return build.add("mul", call[0], build.add("tanh", build.add("softplus", call[0])))


@converts("Selu")
def _selu(build: Builder, call: Call) -> Value:
    return build.add("mul", build.add("elu", call[0], alpha=call.get("alpha", 1.6732632)), call.get("gamma", 1.050701))


@converts("Celu")
def _celu(build: Builder, call: Call) -> Value:
    alpha = call.get("alpha", 1)
    return build.add("mul", build.add("elu", build.add("div", call[0], alpha)), alpha)


@converts("Softsign")
def _softsign(build: Builder, call: Call) -> Value:
    return build.add("div", call[0], build.add("add", build.add("abs", call[0]), 1))
