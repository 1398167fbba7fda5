"""What every reader needs beyond `Graph.add`: operators of other frameworks, spelled out in ours."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from autotune.models.builder.gates import DataSizeError, GateBuilder
from autotune.models.builder.values import Span, Value, held, holds_sizes, is_zero
from autotune.ops import Array, Shape
from autotune.ops.dtypes import FP32, INT64, DType, TensorType
from autotune.ops.fallback import joined_layout
from autotune.ops.operators.uniform import SEED
from autotune.ops.shapes import broadcast

__all__ = ["Builder", "DataSizeError", "Span", "Value", "held", "holds_sizes"]


class Builder(GateBuilder):
    """Adds the operators that are more than one call of `add`, such as those whose operands differ in type."""

    def quantize(self, x: Value, scale: Value, zero: Value, dtype: DType) -> Value:
        """The scale and the zero point broadcast to `x`."""
        return self._node("quantize", [self._tensor(value, FP32) for value in (x, scale, zero)], {"to": dtype.name})

    def dequantize(self, x: Value, scale: Value, zero: Value) -> Value:
        """Of constants too it gives a tensor, so that a product with quantised input can have their integers."""
        tensors = [self._tensor(x, self.dtype(x)), self._tensor(scale, FP32), self._tensor(zero, FP32)]
        return self._node("dequantize", tensors, {})

    def integer_product(self, op: str, x: Value, weights: Array, zero: Value, **attributes: Any) -> Value:
        """The sums in int32 of bytes, less their one zero point, times integers."""
        dtype = self.dtype(x)
        tensors = [self._tensor(x, dtype), self._tensor(weights, self.dtype(weights))]
        return self._node(op, tensors if is_zero(zero) else [*tensors, self._tensor(zero, dtype)], attributes)

    def nbits_product(self, x: Value, weights: Sequence[Array], **attributes: Any) -> Value:
        """`weights` are the operands of `matmul_nbits`, each in its own type."""
        tensors = [self._tensor(values, self.dtype(values)) for values in weights]
        return self._node("matmul_nbits", [self._tensor(x, FP32), *tensors], attributes)

    def dequantised(self, x: Value) -> list[Array] | None:
        """The integers, the scale and the zero point, if `x` is made of such constants."""
        maker = self._makers.get(x) if isinstance(x, str) else None
        if not maker or maker.op != "dequantize" or not self.graph.constants.keys() >= set(maker.inputs):
            return None
        return [self.graph.constants[name] for name in maker.inputs]

    def uniform(self, shape: Shape, seed: int | None, count: int = 1) -> list[Value]:
        """Independent tensors of random numbers between 0 and 1. Without a seed, each run draws new ones."""
        if seed is None and SEED not in self.graph.inputs:
            self.graph.input(SEED, (), INT64)
        source = SEED if seed is None else self._tensor(seed, INT64)
        first = sum(node.op == "uniform" for node in self.graph.nodes) if seed is None else 0
        return [self._node("uniform", [source], {"to": shape, "stream": first + more}) for more in range(count)]

    def where(self, condition: Value, a: Value, b: Value) -> Value:
        """`a` where the condition is not 0, and `b` elsewhere."""
        parts = [self.add(op, x, condition) for op, x in (("keep_if", a), ("keep_unless", b)) if not is_zero(x)]
        y = self.add("add", *parts) if len(parts) == 2 else parts[0] if parts else a
        return self.expand(y, broadcast(*map(self.shape, (condition, a, b))))

    def fall_back(
        self, operands: Sequence[Value], results: Sequence[TensorType], region: Callable[..., Any]
    ) -> list[Value]:
        """The results of a layer that another framework runs, which gives several as `autotune.ops.fallback.joined`."""
        types = [replace(result, dtype=held(result.dtype)) for result in results]
        dtype, spans = joined_layout(types) if len(types) > 1 else (types[0].dtype, [])
        # A layer with no computed operand would be taken for a constant, which a random one is not.
        operands = [*operands, *self.graph.inputs[: not any(isinstance(operand, str) for operand in operands)]]
        runs = region(result=types[0].shape if len(types) == 1 else (spans[-1].stop,), dtype=dtype)
        y = self._node("fallback", [self._tensor(x, held(self.dtype(x))) for x in operands], {"runs": runs})
        if len(types) == 1:
            return [y]
        parts = (self.take(y, 0, span) for span in spans)
        typed = (
            x if own.dtype is dtype else self._node("bitcast", [self._tensor(x, dtype)], {"to": own.dtype})
            for x, own in zip(parts, types, strict=True)
        )
        return [self.reshape(x, own.shape) for x, own in zip(typed, types, strict=True)]

    def standardise(self, x: Value, axes: Sequence[int], epsilon: float) -> Value:
        """Mean 0 and variance 1 over `axes`: the core of layer, group and instance normalisation."""
        return self.add("layer_norm", x, axes=axes, epsilon=epsilon)

    def divide_by_rms(self, x: Value, axes: Sequence[int], epsilon: float) -> Value:
        return self.add("layer_norm", x, axes=axes, epsilon=epsilon, centred=False)
