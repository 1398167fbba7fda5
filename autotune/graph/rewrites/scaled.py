"""Real tensors that stay integers with a scale and a shift, and a graph that computes them only when it has to."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from autotune.graph.exactness import LARGE, ORDINARY, exact_tensors
from autotune.graph.graph import Graph, Node
from autotune.graph.view import View
from autotune.ops import Array, DType, Shape
from autotune.ops.dtypes import FP32, INT8, UINT8
from autotune.ops.shapes import align


@dataclass(frozen=True)
class Scaled:
    """(base - zero) · scale + shift, where the last three broadcast."""

    base: str
    scale: Array = field(default_factory=lambda: np.ones(()))
    zero: Array = field(default_factory=lambda: np.zeros(()))
    shift: Array = field(default_factory=lambda: np.zeros(()))

    @property
    def offset(self) -> Array:
        return np.asarray(self.shift - self.zero * self.scale)

    @property
    def is_uniform(self) -> bool:
        return self.scale.size == self.zero.size == self.shift.size == 1

    def fits_steps(self, step: Array) -> bool:
        """Whether fp32 can count it in such steps, with no overflow and no factor that magnifies its rounding."""
        gain = abs(self.scale) * np.maximum(abs(self.zero) / 256, 1)  # a zero point of 16 bits cancels more
        return bool(((gain <= LARGE * abs(step)) & (abs(self.offset) < ORDINARY * abs(step))).all())

    def times(self, factor: Array) -> "Scaled":
        return replace(self, scale=least(self.scale * factor), shift=least(self.shift * factor))

    def moved(self, node: Node, shape: Shape) -> "Scaled | None":
        """With its constants as they broadcast to the result of a move, whose input has this shape."""
        values = [_spread(node, x, shape) for x in (self.scale, self.zero, self.shift)]
        return None if any(x is None for x in values) else Scaled(self.base, *map(least, values))


def least(values: Any) -> Array:
    """As one number, if they are all the same."""
    values = np.asarray(values, np.float64)
    return np.asarray(values.flat[0]) if (values == values.flat[0]).all() else values


def _spread(node: Node, values: Array, shape: Shape) -> Array | None:
    """Values that broadcast to a move's input, as they broadcast to its result."""
    aligned = values.reshape(align(values.shape, len(shape)))
    if values.size == 1 or (node.op == "max_pool2d" and aligned.shape[2:] == (1, 1)):
        return values
    if node.op == "transpose":
        return aligned.transpose(node.problem["axes"])
    view = View.dense("", aligned.shape).expanded(shape).reshaped(node.problem.result) if node.op == "reshape" else None
    if view is None:
        return None
    return values.reshape([size if stride else 1 for size, stride in zip(view.shape, view.strides, strict=True)])


class ScaledGraph:
    """`graph` is built from `source`, each of whose tensors is scaled or computed, or both."""

    def __init__(self, source: Graph) -> None:
        self.source, self.readers, self.exact = source, source.readers(), exact_tensors(source)
        self.makers = {node.name: node for node in source.nodes}
        self.graph = replace(
            source, nodes=[], shapes={**source.shapes}, constants={**source.constants}, dtypes={**source.dtypes}
        )
        self.scaled: dict[str, Scaled] = {}
        self.computed = {name: name for name in (*source.inputs, *source.constants)}
        """Both by the source's names."""
        self.widened: set[str] = set()
        """Tensors of floats that hold bytes less their zero point."""
        self.label = ""

    def add(self, op: str, *operands: Any, **attributes: Any) -> str:
        name = self.graph.add(op, *operands, name=f"{self.label}.{op}", **attributes)
        if name not in self.graph.constants:
            self.graph.nodes[-1] = replace(self.graph.nodes[-1], label=self.label)
        return name

    def affine(self, x: str, scale: Array, shift: Array, zero: Any = 0) -> str:
        x = x if self.graph.dtype(x) is FP32 else self.add("cast", x, to=FP32)
        for op, value, neutral in (("add", -zero, 0), ("mul", scale, 1), ("add", shift, 0)):
            x = self.add(op, x, least(value)) if np.any(np.float32(value) != neutral) else x
        return x

    def tensor(self, name: str) -> str:
        """The source's tensor, computed."""
        if name not in self.computed:
            value, dtype = self.scaled[name], self.source.dtype(name)
            self.computed[name] = (
                self.affine(value.base, value.scale, value.shift, value.zero)
                if dtype.is_float
                else self.saturated(value, np.ones(()), np.zeros(()), dtype)
            )
        return self.computed[name]

    def saturated(self, x: Scaled, scale: Array, zero: Array, dtype: DType) -> str:
        factor, shift = x.scale / scale, np.round(x.offset / scale + zero, 9)
        if self.graph.dtype(x.base) is dtype and (abs(factor - 1) * 256**dtype.bytes + abs(shift) < 0.49).all():
            return x.base  # every value would round to itself
        return self.add("saturate", self.affine(x.base, factor, shift), to=dtype.name)

    def quantised(self, name: str, scale: Any, zero: Any, dtype: DType) -> str:
        """The scale and the zero point are arrays, or the tensors that hold them."""
        if name in self.scaled and not isinstance(scale, str) and self.scaled[name].fits_steps(scale):
            return self.saturated(self.scaled[name], scale, zero, dtype)
        steps = self.add("round_div", self.tensor(name), scale)
        return self.add("saturate", self.add("add", steps, zero) if np.any(zero != 0) else steps, to=dtype.name)

    def constant(self, name: str) -> Array | None:
        is_known = name in self.source.constants or (name in self.scaled and self.is_stored(self.scaled[name]))
        known = self.tensor(name) if is_known else self.computed.get(name)
        return least(self.graph.constants[known]) if known in self.graph.constants else None

    def is_stored(self, x: Scaled) -> bool:
        return x.base in self.graph.constants

    def again(self, node: Node, *operands: str) -> str:
        return self.add(node.op, *operands, **dict(node.problem.attributes))

    def parameters(self, node: Node) -> tuple[Array, Array, DType] | None:
        """Of a quantize or a dequantize, if they are constants. Signed bytes are made unsigned, as x86 wants them."""
        scale, zero = map(self.constant, node.inputs[1:])
        if scale is None or zero is None:
            return None
        dtype = node.problem.result_type
        return (scale, zero + 128, UINT8) if dtype is INT8 else (scale, zero, dtype)

    def target(self, name: str) -> tuple[Array, Array, DType] | None:
        """How a tensor is quantised, if that is all that becomes of it, and the same for all its values. A maximum
        on the way makes no difference."""
        if not (reader := self.only_reader(name)) or reader.op not in ("quantize", "max_pool2d"):
            return None
        found = self.parameters(reader) if reader.op == "quantize" else self.target(reader.name)
        return found if found and found[0].size == found[1].size == 1 else None

    def only_reader(self, name: str) -> Node | None:
        is_private = len(self.readers[name]) == 1 and name not in self.source.outputs.values()
        return self.readers[name][0] if is_private else None
