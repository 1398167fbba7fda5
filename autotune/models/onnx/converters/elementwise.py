"""Activations and broadcast arithmetic."""

from functools import reduce

from autotune.models import formulas
from autotune.models.builder import Builder, Value
from autotune.models.converters import UnsupportedError
from autotune.models.onnx.call import OnnxCall, converts
from autotune.models.onnx.types import is_whole

_PLAIN = "Relu Sigmoid HardSwish Softplus Softsign Tanh Erf Exp Log Sqrt Abs Neg Reciprocal Mish Sin Cos Tan Sign"
_WITH_DEFAULTS: dict[str, tuple[str, dict[str, float]]] = {
    "LeakyRelu": ("leaky_relu", {"alpha": 0.01}),
    "Elu": ("elu", {"alpha": 1}),
    "HardSigmoid": ("hardsigmoid", {"alpha": 0.2, "beta": 0.5}),
}
"""Our operator, and ONNX's defaults for its attributes."""


@converts(_PLAIN, "Round Floor Ceil IsNaN")
def _plain(build: Builder, call: OnnxCall) -> Value:
    return formulas.unary(build, call.op.lower(), call[0])


@converts(*_WITH_DEFAULTS)
def _unary(build: Builder, call: OnnxCall) -> Value:
    op, defaults = _WITH_DEFAULTS[call.op]
    return build.add(op, call[0], **{name: call.get(name, default) for name, default in defaults.items()})


@converts("Add", "Sub", "Mul", "Div", "PRelu")
def _binary(build: Builder, call: OnnxCall) -> Value:
    a, b = call.operands
    if call.op == "PRelu" and is_whole(call.type_of(0)):
        return build.where(build.add("less", a, 0), build.add("mul", a, b), a)
    return build.add(call.op.lower(), a, b)


@converts("Mod")
def _remainder(build: Builder, call: OnnxCall) -> Value:
    if not is_whole(call.type_of(0)):
        raise UnsupportedError("of fractions")
    return build.add("fmod" if call.get("fmod") else "mod", *call.operands)


@converts("Sum", "Mean", "Max", "Min")
def _variadic(build: Builder, call: OnnxCall) -> Value:
    op = "add" if call.op in ("Sum", "Mean") else call.op.lower()
    y = reduce(lambda a, b: build.add(op, a, b), call.operands)
    return build.add("div", y, len(call.inputs)) if call.op == "Mean" else y


@converts("Clip")
def _clip(build: Builder, call: OnnxCall) -> Value:
    x, low, high = call[0], call.optional(1), call.optional(2)
    if isinstance(low, str) or isinstance(high, str):
        return formulas.bounded(build, x, low, high)
    bounds = {name: value[0] for index, name in ((1, "min"), (2, "max")) if (value := call.setting(name, index))}
    return build.add("clip", x, **bounds) if bounds else x


@converts("Pow")
def _power(build: Builder, call: OnnxCall) -> Value:
    x, exponent = call.operands
    if is_whole(call.type_of(0)):
        raise UnsupportedError("of integers")
    if isinstance(exponent, str) or (exponent != exponent.flat[0]).any():
        return build.add("pow", x, exponent)
    return build.expand(formulas.power(build, x, float(exponent.flat[0])), exponent.shape)


@converts("Gelu")
def _gelu(build: Builder, call: OnnxCall) -> Value:
    return build.add("gelu_tanh" if call.get("approximate") == "tanh" else "gelu", call[0])


@converts("Swish")
def _swish(build: Builder, call: OnnxCall) -> Value:
    x, alpha = call[0], call.get("alpha", 1)
    return build.add("silu", x) if alpha == 1 else build.add("mul", x, build.add("sigmoid", build.add("mul", x, alpha)))


@converts("Selu")
def _selu(build: Builder, call: OnnxCall) -> Value:
    return build.add("mul", build.add("elu", call[0], alpha=call.get("alpha", 1.6732632)), call.get("gamma", 1.050701))


@converts("Celu")
def _celu(build: Builder, call: OnnxCall) -> Value:
    return formulas.celu(build, call[0], call.get("alpha", 1))
