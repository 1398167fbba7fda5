"""Moves a quantised model's layers onto its integers.

A file spells each layer in real numbers, between a `dequantize` and a `quantize`. Here a real tensor is not computed
until something needs it: it stays integers with a scale and a shift, which pass through products, pools, sums and
moves. A `quantize` then turns them into one multiply-add and one `saturate`, which join the layer's tail. Every
rounding of the file's is kept, and constants are combined in float64, so each layer is within a step of its definition.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from autotune.graph.editor import pruned, without_repeats
from autotune.graph.exactness import LARGE, ORDINARY, are_ordinary, exact_tensors
from autotune.graph.graph import Graph, Node
from autotune.graph.view import View
from autotune.ops import Array, DType
from autotune.ops.dtypes import FP32, INT8, INT32, UINT8, find_dtype
from autotune.ops.problem import Elementwise
from autotune.ops.quantisation import centred
from autotune.ops.shapes import align

_ROUNDINGS = ("quantize", "dequantize")
_MOVES = ("reshape", "transpose", "slice", "expand", "shuffle", "gather", "max_pool2d")
_PRODUCTS = ("conv2d", "matmul", "dense")


@dataclass(frozen=True)
class _Scaled:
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

    def times(self, factor: Array) -> "_Scaled":
        return replace(self, scale=_least(self.scale * factor), shift=_least(self.shift * factor))


def _least(values: Any) -> Array:
    """As one number, if they are all the same."""
    values = np.asarray(values, np.float64)
    return np.asarray(values.flat[0]) if (values == values.flat[0]).all() else values


def in_integers(graph: Graph) -> Graph:
    is_quantised = any(node.op in _ROUNDINGS for node in graph.nodes)
    return _Pass(without_repeats(graph)).run() if is_quantised else graph


class _Pass:
    def __init__(self, source: Graph) -> None:
        self.source, self.readers, self.exact = source, source.readers(), exact_tensors(source)
        self.makers = {node.name: node for node in source.nodes}
        self.graph = replace(
            source, nodes=[], shapes={**source.shapes}, constants={**source.constants}, dtypes={**source.dtypes}
        )
        self.scaled: dict[str, _Scaled] = {}
        self.computed = {name: name for name in (*source.inputs, *source.constants)}
        """Both by the source's names."""
        self.widened: set[str] = set()
        """Tensors of floats that hold bytes less their zero point."""
        self.label = ""

    def run(self) -> Graph:
        for node in self.source.nodes:
            self.label = node.label or node.name
            if found := self._lazily(node):
                self.scaled[node.name] = found
            else:
                self.computed[node.name] = self._as_it_is(node)
        outputs = {name: self.tensor(tensor) for name, tensor in self.source.outputs.items()}
        origins = {self.computed[old]: origin for old, origin in self.source.origins.items() if old in self.computed}
        return pruned(replace(self.graph, outputs=outputs, origins=origins))

    def add(self, op: str, *operands: Any, **attributes: Any) -> str:
        name = self.graph.add(op, *operands, name=f"{self.label}.{op}", **attributes)
        if name not in self.graph.constants:
            self.graph.nodes[-1] = replace(self.graph.nodes[-1], label=self.label)
        return name

    def affine(self, x: str, scale: Array, shift: Array, zero: Any = 0) -> str:
        x = x if self.graph.dtype(x) is FP32 else self.add("cast", x, to=FP32)
        for op, value, neutral in (("add", -zero, 0), ("mul", scale, 1), ("add", shift, 0)):
            x = self.add(op, x, _least(value)) if np.any(np.float32(value) != neutral) else x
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

    def saturated(self, x: _Scaled, scale: Array, zero: Array, dtype: DType) -> str:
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
        is_known = name in self.source.constants or (name in self.scaled and self._is_stored(self.scaled[name]))
        known = self.tensor(name) if is_known else self.computed.get(name)
        return _least(self.graph.constants[known]) if known in self.graph.constants else None

    def _is_stored(self, x: _Scaled) -> bool:
        return x.base in self.graph.constants

    def _as_it_is(self, node: Node) -> str:
        if node.op == "quantize":
            scale, zero = self.tensor(node.inputs[1]), self.constant(node.inputs[2])
            point = self._before_cast(node.inputs[2]) if zero is None else zero
            return self.quantised(node.inputs[0], scale, point, node.problem.result_type)
        if node.op == "cast" and (terms := self._biased_sums(node)):
            return self.add("add", *(self.add("cast", self.tensor(term), to=FP32) for term in terms))
        x, *others = map(self.tensor, node.inputs)
        if node.op == "dequantize":
            return self.add("mul", self.add("sub", self.add("cast", x, to=FP32), others[1]), others[0])
        del self.graph.shapes[node.name]
        return self.graph.append(replace(node, inputs=(x, *others)))

    def _before_cast(self, name: str) -> str:
        """A sum can read bytes as they are."""
        maker = self.makers.get(name)
        return self.tensor(maker.inputs[0] if maker and maker.op == "cast" and maker.problem.dtype.is_byte else name)

    def _biased_sums(self, cast: Node) -> tuple[str, ...]:
        """An integer product and its bias, if the cast takes their sum to floats. Added there, it joins the tail."""
        total = self.makers.get(cast.inputs[0])
        if not total or (total.op, total.problem.dtype, cast.problem.result_type) != ("add", INT32, FP32):
            return ()
        product = self.makers.get(total.inputs[0])
        return total.inputs if product and product.op in _PRODUCTS and product.problem.dtype.is_byte else ()

    def _lazily(self, node: Node) -> _Scaled | None:
        x = self.scaled.get(node.inputs[0])
        if node.op in _ROUNDINGS:
            return self._converted(node, x)
        if node.op == "concat":
            return self._joined(node)
        if node.problem.dtype is not FP32 and node.op not in _MOVES:
            return None
        if node.op == "max_pool2d" and not (x and self.graph.dtype(x.base).is_byte):
            x = self._quantised_early(node)
        if node.op in ("add", "mul") and not x:
            node = replace(node, inputs=node.inputs[::-1])
            x = self.scaled.get(node.inputs[0])
        if not x:
            return None
        if node.op in _MOVES:
            return self._moved(node, x)
        if node.op in _PRODUCTS:
            return self._product(node, x, self.scaled.get(node.inputs[1]))
        if node.op == "avg_pool2d" and self.graph.dtype(x.base).is_byte and x.is_uniform:
            return self._averaged(node, x)
        if node.name in self.exact:
            return None
        if _is_global_mean(node) and self.graph.dtype(x.base).is_byte and x.is_uniform:
            return replace(x, base=self.add("avg_pool2d", x.base, kernel=node.problem.shapes[0][2:]))
        if node.op in ("relu", "clip") and (bounded := self._bounded(node, x)):
            return bounded
        if node.op in ("relu", "leaky_relu", "prelu"):
            return self._rectified(node, x)
        if node.op == "batch_norm":
            return self._normalised(node, x)
        return self._arithmetic(node, x) if self.source.shapes[node.inputs[0]] == node.problem.result else None

    def _again(self, node: Node, *operands: str) -> str:
        return self.add(node.op, *operands, **dict(node.problem.attributes))

    def _parameters(self, node: Node) -> tuple[Array, Array, DType] | None:
        """Of a quantize or a dequantize, if they are constants. Signed bytes are made unsigned, as x86 wants them."""
        scale, zero = map(self.constant, node.inputs[1:])
        if scale is None or zero is None:
            return None
        dtype = node.problem.result_type
        return (scale, zero + 128, UINT8) if dtype is INT8 else (scale, zero, dtype)

    def _converted(self, node: Node, x: _Scaled | None) -> _Scaled | None:
        if not (found := self._parameters(node)):
            return None
        if node.op == "quantize":
            unsigned = np.asarray(128.0 * (node.problem.result_type is INT8))
            return _Scaled(self.quantised(node.inputs[0], *found), zero=unsigned)
        x = x or _Scaled(self.tensor(node.inputs[0]))
        x = _Scaled(x.base, found[0], found[1] + x.zero)
        if self._gates_itself(node.name) and self.graph.dtype(x.base).is_byte and x.is_uniform:
            self.widened.add(steps := self.affine(x.base, np.ones(()), -x.zero))
            return _Scaled(steps, x.scale)
        return x

    def _gates_itself(self, name: str) -> bool:
        """Whether all that becomes of it is x · gate(x), as in SiLU. Widened once for both, it stays in one tail."""
        if len(self.readers[name]) != 2 or name in self.source.outputs.values():
            return False
        gate: Node | None
        gate, product = self.readers[name]
        while (
            gate and gate is not product and (isinstance(gate.problem.operator, Elementwise) or gate.op in _ROUNDINGS)
        ):
            gate = self._only_reader(gate.name) if gate.problem.result == self.source.shapes[name] else None
        return gate is product and product.op == "mul"

    def _target(self, name: str) -> tuple[Array, Array, DType] | None:
        """How a tensor is quantised, if that is all that becomes of it, and the same for all its values. A maximum
        on the way makes no difference."""
        if not (reader := self._only_reader(name)) or reader.op not in ("quantize", "max_pool2d"):
            return None
        found = self._parameters(reader) if reader.op == "quantize" else self._target(reader.name)
        return found if found and found[0].size == found[1].size == 1 else None

    def _only_reader(self, name: str) -> Node | None:
        is_private = len(self.readers[name]) == 1 and name not in self.source.outputs.values()
        return self.readers[name][0] if is_private else None

    def _takes_tail(self, name: str) -> bool:
        """Whether its reader could join the layer that makes it."""
        if not self._only_reader(name) or not (maker := self.makers.get(name)):
            return False
        return self._takes_tail(maker.inputs[0]) if maker.op in _ROUNDINGS else maker.op not in ("concat", *_MOVES)

    def _quantised_early(self, pool: Node) -> _Scaled | None:
        found = self._target(pool.inputs[0])
        return _Scaled(self.quantised(pool.inputs[0], *found), *found[:2]) if found and found[2].is_byte else None

    def _averaged(self, node: Node, x: _Scaled) -> _Scaled | None:
        """Padding is 0 in bytes too, so the offset counts by the share of each window that lies in the image."""
        if not (node.problem["count_include_pad"] and any(node.problem["padding"]) and x.offset):
            return replace(x, base=self._again(node, x.base))
        if not (found := self._target(node.name)) or not (x.fits_steps(found[0]) and x.fits_steps(x.scale)):
            return None
        offsets = self.graph.constant(np.full((1, 1, *node.problem.shapes[0][2:]), x.offset / x.scale))
        return _Scaled(self.add("add", self._again(node, x.base), self._again(node, offsets)), x.scale)

    def _bounded(self, node: Node, x: _Scaled) -> _Scaled | None:
        """Ahead of a quantize, the bounds are set in its steps, unless it saturates at them anyway."""
        if not (found := self._target(node.name)) or not x.fits_steps(found[0]):
            return None
        (scale, zero, dtype), bounds = found, dict(node.problem.attributes) or {"min": 0, "max": np.inf}
        low, high = (float(np.rint(bounds[end] / scale) + zero) for end in ("min", "max"))
        if low <= dtype.limits.min and high >= dtype.limits.max:
            return x
        steps = self.affine(x.base, x.scale / scale, x.offset / scale + zero)
        return _Scaled(self.add("clip", steps, min=low, max=high), scale, zero)

    def _rectified(self, node: Node, x: _Scaled) -> _Scaled | None:
        """A positive scale passes through, to meet the next one."""
        if x.scale.min() <= 0 or not x.fits_steps(x.scale) or self.source.shapes[node.inputs[0]] != node.problem.result:
            return None
        steps = self.affine(x.base, np.ones(()), x.offset / x.scale)
        return _Scaled(self._again(node, steps, *map(self.tensor, node.inputs[1:])), x.scale)

    def _normalised(self, node: Node, x: _Scaled) -> _Scaled | None:
        values = [value for value in map(self.constant, node.inputs[1:]) if value is not None]
        if len(values) < len(node.inputs) - 1:
            return None
        gain, bias, mean, variance = (value.reshape(-1, *[1] * (len(node.problem.result) - 2)) for value in values)
        x = replace(x, shift=x.shift - mean).times(gain / np.sqrt(variance + node.problem["epsilon"]))
        return replace(x, shift=_least(x.shift + bias)) if np.isfinite(x.offset).all() else None

    def _joined(self, node: Node) -> _Scaled | None:
        """Each part is quantised by its own maker, which can then write it in place. Parts that others read too stay as
        they are, each with its own scale."""
        parts = [x for x in map(self.scaled.get, node.inputs) if x and x.is_uniform]
        dtypes = {self.graph.dtype(x.base) for x in parts}
        are_bytes = len(parts) == len(node.inputs) and len(dtypes) == 1 and dtypes.pop().is_byte
        are_shared = any(len(self.readers[x]) > 1 for x in node.inputs)
        if (found := self._target(node.name)) and not (are_bytes and are_shared):
            return _Scaled(self._again(node, *(self.quantised(x, *found) for x in node.inputs)), *found[:2])
        if not are_bytes:
            return None
        axis, shapes = node.problem["axis"], node.problem.shapes
        spread = (
            np.repeat(values, [shape[axis] for shape in shapes])
            for values in zip(*((x.scale.item(), x.zero.item(), x.shift.item()) for x in parts), strict=True)
        )
        along = (-1, *[1] * (len(shapes[0]) - axis - 1))
        return _Scaled(self._again(node, *(x.base for x in parts)), *(_least(x.reshape(along)) for x in spread))

    def _moved(self, node: Node, x: _Scaled) -> _Scaled | None:
        shape, dtype = self.source.shapes[node.inputs[0]], self.graph.dtype(x.base)
        if not (dtype.is_byte or self._is_stored(x)) or (
            node.op == "max_pool2d" and (not dtype.is_byte or x.scale.min() < 0)
        ):
            return None
        if node.op == "gather" and self.source.dtype(node.inputs[1]).is_float:
            return None
        if not x.is_uniform:
            moved = [_spread(node, values, shape) for values in (x.scale, x.zero, x.shift)]
            if any(values is None for values in moved):
                return None
            x = _Scaled(x.base, *map(_least, moved))
        return replace(x, base=self._again(node, x.base, *map(self.tensor, node.inputs[1:])))

    def _product(self, node: Node, x: _Scaled, w: _Scaled | None) -> _Scaled | None:
        dtype, shape = self.graph.dtype(x.base), self.source.shapes[node.inputs[1]]
        if not (w and self._is_stored(w) and self.graph.dtype(w.base).is_byte and dtype.is_byte and x.is_uniform):
            return None
        outputs = shape[-1 if node.op == "matmul" else 0]
        by_output = align((outputs,), len(shape)) if node.op == "matmul" else (outputs, *[1] * (len(shape) - 1))
        if x.shift or w.shift.any() or (w.scale.size > 1 and align(w.scale.shape, len(shape)) != by_output):
            return None
        values = centred(self.graph.constants[w.base], w.zero)
        if (node.op == "matmul" and math.prod(shape[:-2]) > 1) or _may_overflow(values, -(node.op == "matmul")):
            return None
        is_same = values is self.graph.constants[w.base]
        weights = w.base if is_same else self.graph.constant(values, "weights", find_dtype(values.dtype))
        zero = [self.graph.constant(x.zero, dtype=dtype)] if x.zero else []
        scale = w.scale.reshape((1, -1, 1, 1) if node.op == "conv2d" else -1) * x.scale
        return _Scaled(self._again(node, x.base, weights, *zero), _least(scale))

    def _arithmetic(self, node: Node, x: _Scaled) -> _Scaled | None:
        if node.op not in ("add", "sub", "mul", "div"):
            return None
        if (value := self.constant(node.inputs[1])) is not None:
            if not are_ordinary(value) or (node.op == "div" and abs(value).min() < 1 / ORDINARY) or _is_table(value):
                return None
            if node.op in ("mul", "div"):
                return x.times(value if node.op == "mul" else 1 / value)
            return replace(x, shift=_least(x.shift + (value if node.op == "add" else -value)))
        if node.op not in ("add", "mul") or not (y := self.scaled.get(node.inputs[1])):
            return None
        # It joins the tail of one operand, and reads the other as it is stored.
        places = {made.name: place for place, made in enumerate(self.graph.nodes)}
        first, second = (
            (not self._is_whole(z), self._takes_tail(name), places.get(z.base, -1))
            for z, name in zip((x, y), node.inputs, strict=True)
        )
        if second > first and self.graph.shapes[y.base] == node.problem.result:
            x, y = y, x
        return self._sum(x, y) if node.op == "add" else self._times(x, y)

    def _is_whole(self, x: _Scaled) -> bool:
        return self.graph.dtype(x.base).is_byte or x.base in self.widened

    def _times(self, x: _Scaled, y: _Scaled) -> _Scaled | None:
        if not all(self._is_whole(z) and z.is_uniform and not z.shift for z in (x, y)):
            return None
        first, second = (self.affine(z.base, np.ones(()), -z.zero) for z in (x, y))
        return _Scaled(self.add("mul", first, second if y.zero else y.base), x.scale * y.scale)

    def _sum(self, x: _Scaled, y: _Scaled) -> _Scaled | None:
        if not self.graph.dtype(y.base).is_byte or not x.fits_steps(y.scale):
            return None
        total = self.add("add", self.affine(x.base, x.scale / y.scale, np.zeros(())), y.base)
        return _Scaled(total, y.scale, shift=_least(x.offset + y.offset))


def _is_global_mean(node: Node) -> bool:
    problem = node.problem
    return node.op == "reduce" and (problem["kind"], problem["axes"], len(problem.result)) == ("mean", (2, 3), 4)


def _may_overflow(weights: Array, outputs_axis: int) -> bool:
    """Whether some bytes could take a sum past int32, which the file's real numbers would not mind."""
    if weights.size // weights.shape[outputs_axis] * 255**2 < 2**31:
        return False
    rows = np.moveaxis(weights, outputs_axis, 0)
    return any(255 * np.abs(row, dtype=np.int64).sum() >= 2**31 for row in rows)


def _is_table(values: Array) -> bool:
    """Whether they vary along several axes, so that a scale combined with them could be as large as a tensor."""
    return sum(size > 1 for size in values.shape) > 1


def _spread(node: Node, values: Array, shape: tuple[int, ...]) -> Array | None:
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
