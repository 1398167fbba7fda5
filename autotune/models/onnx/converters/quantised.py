"""Static quantisation. An operator on integers is read as its float namesake between a dequantize and a quantize."""

from collections.abc import Sequence

from autotune.models.builder import Builder, Value
from autotune.models.onnx.call import OnnxCall, contrib, converts
from autotune.models.onnx.scales import Quantised, integers, real


@converts("QuantizeLinear", *contrib("QuantizeLinear"), any_type=True)
def _quantize(build: Builder, call: OnnxCall) -> Value:
    return integers(build, call, call[0], 1, call.names[0], call.get("axis", 1))


@converts("DequantizeLinear", *contrib("DequantizeLinear"), any_type=True)
def _dequantize(build: Builder, call: OnnxCall) -> Value:
    return real(build, call, 0, call.get("axis", 1), is_weights=call.makes_weights)


def _in_reals(build: Builder, call: OnnxCall, inputs: Sequence[Value], output_scale: int) -> Value:
    x, *others = inputs
    last = len(build.shape(x)) - 1 if call.get("channels_last") else 0
    x = build.transpose(x, (0, last, *range(1, last))) if last else x
    y, *_ = call.as_if(call.kind.removeprefix("QLinear").removeprefix("Q"), build, [x, *others])
    y = build.transpose(y, (0, *range(2, last + 1), 1)) if last else y
    is_real = call.kind == "QGemm" and call.optional(output_scale) is None
    return y if is_real else integers(build, call, y, output_scale, call.result_name)


@converts(*contrib("QLinearSigmoid QLinearLeakyRelu QLinearSoftmax QLinearAveragePool QLinearGlobalAveragePool"))
def _unary(build: Builder, call: OnnxCall) -> Value:
    return _in_reals(build, call, [real(build, call, 0)], 3)


@converts(*contrib("QLinearAdd QLinearMul"))
def _binary(build: Builder, call: OnnxCall) -> Value:
    return _in_reals(build, call, [real(build, call, 0), real(build, call, 3)], 6)


@converts(*contrib("QLinearWhere"))
def _where(build: Builder, call: OnnxCall) -> Value:
    return _in_reals(build, call, [call[0], real(build, call, 1), real(build, call, 4)], 7)


@converts(*contrib("QLinearConcat"))
def _concat(build: Builder, call: OnnxCall) -> Value:
    return _in_reals(build, call, [real(build, call, index) for index in range(2, len(call.inputs), 3)], 0)


@converts("QLinearMatMul")
def _matmul(build: Builder, call: OnnxCall) -> Value:
    return _in_reals(build, call, [real(build, call, 0, -2), real(build, call, 3, -1, is_weights=True)], 6)


def _with_bias(build: Builder, call: OnnxCall, axis: int, index: int) -> list[Value]:
    """A product's operands, with the weights' outputs along `axis`. The bias counts in the steps of the sums."""
    operands = [real(build, call, 0), real(build, call, 3, axis, is_weights=True)]
    if (bias := call.optional(index)) is None:
        return operands
    scales = build.reshape(Quantised.input(build, call, 3, axis).scale(4), (-1,))
    step = build.add("mul", build.add("mul", scales, build.reshape(call[1], ())), call.get("alpha", 1))
    return [*operands, build.add("mul", bias, step)]


@converts("QLinearConv", *contrib("QLinearConv"))
def _conv(build: Builder, call: OnnxCall) -> Value:
    return _in_reals(build, call, _with_bias(build, call, 0, 8), 6)


@converts(*contrib("QGemm"))
def _gemm(build: Builder, call: OnnxCall) -> Value:
    return _in_reals(build, call, _with_bias(build, call, 0 if call.get("transB") else 1, 6), 7)
