"""Moves a quantised model's layers onto its integers.

A file spells each layer in real numbers, between a `dequantize` and a `quantize`. Here a real tensor is not computed
until something needs it: it stays integers with a scale and a shift, which pass through products, pools, sums and
moves. A `quantize` then turns them into one multiply-add and one `saturate`, which join the layer's tail. Every
rounding of the file's is kept, and constants are combined in float64, so each layer is within a step of its definition.
"""

import math
from dataclasses import replace

import numpy as np

from autotune.graph.editor import Editor, pruned, rewrite, without_repeats
from autotune.graph.exactness import ORDINARY, are_ordinary
from autotune.graph.graph import Graph, Node
from autotune.graph.rewrites.canonical import with_padding
from autotune.graph.rewrites.scaled import Scaled, ScaledGraph, least
from autotune.ops import Array
from autotune.ops.dtypes import FP32, INT8, INT32, find_dtype
from autotune.ops.operators.quantisation import centred
from autotune.ops.problem import Elementwise
from autotune.ops.shapes import align

_ROUNDINGS = ("quantize", "dequantize")
_MOVES = ("reshape", "transpose", "slice", "expand", "shuffle", "gather", "max_pool2d")
_PRODUCTS = ("conv2d", "matmul", "dense")


def in_integers(graph: Graph) -> Graph:
    is_quantised = any(node.op in _ROUNDINGS for node in graph.nodes)
    return (
        _Pass(without_repeats(rewrite(graph, [_padding_of_bytes, _maximum_as_clip]))).run() if is_quantised else graph
    )


def _padding_of_bytes(graph: Editor, node: Node) -> str | None:
    """Zeros around a dequantised tensor round to its zero point, so they can be a convolution's own padding."""
    chain = [node]
    for op in ("dequantize", "quantize", "pad", "dequantize"):
        if node.op != "conv2d" or not (maker := graph.maker(chain[-1].inputs[0], op)):
            return None
        chain.append(maker)
    _, last, rounding, pad, first = chain
    steps = [[graph.constants.get(x) for x in own.inputs[1:]] for own in (first, rounding, last)]
    if any(x is None or x.size > 1 or x != usual for own in steps for x, usual in zip(own, steps[0], strict=True)):
        return None
    return with_padding(graph, node, pad) if first.problem.dtype is last.problem.dtype else None


def _maximum_as_clip(graph: Editor, node: Node) -> str | None:
    bound = graph.constant_operand(node) if node.op in ("max", "min") else None
    if bound is None or bound.size > 1 or not np.isfinite(bound).all():
        return None
    return graph.add("clip", node.inputs[0], **{"min" if node.op == "max" else "max": bound.item()})


class _Pass(ScaledGraph):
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

    def _lazily(self, node: Node) -> Scaled | None:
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

    def _converted(self, node: Node, x: Scaled | None) -> Scaled | None:
        if not (found := self.parameters(node)):
            return None
        if node.op == "quantize":
            unsigned = np.asarray(128.0 * (node.problem.result_type is INT8))
            return Scaled(self.quantised(node.inputs[0], *found), zero=unsigned)
        x = x or Scaled(self.tensor(node.inputs[0]))
        x = Scaled(x.base, found[0], found[1] + x.zero)
        if self._gates_itself(node.name) and self.graph.dtype(x.base).is_byte and x.is_uniform:
            self.widened.add(steps := self.affine(x.base, np.ones(()), -x.zero))
            return Scaled(steps, x.scale)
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
            gate = self.only_reader(gate.name) if gate.problem.result == self.source.shapes[name] else None
        return gate is product and product.op == "mul"

    def _takes_tail(self, name: str) -> bool:
        """Whether its reader could join the layer that makes it."""
        if not self.only_reader(name) or not (maker := self.makers.get(name)):
            return False
        return self._takes_tail(maker.inputs[0]) if maker.op in _ROUNDINGS else maker.op not in ("concat", *_MOVES)

    def _quantised_early(self, pool: Node) -> Scaled | None:
        found = self.target(pool.inputs[0])
        return Scaled(self.quantised(pool.inputs[0], *found), *found[:2]) if found and found[2].is_byte else None

    def _averaged(self, node: Node, x: Scaled) -> Scaled | None:
        """Padding is 0 in bytes too, so the offset counts by the share of each window that lies in the image."""
        if not (node.problem["count_include_pad"] and any(node.problem["padding"]) and x.offset):
            return replace(x, base=self.again(node, x.base))
        if not (found := self.target(node.name)) or not (x.fits_steps(found[0]) and x.fits_steps(x.scale)):
            return None
        offsets = self.graph.add("expand", x.offset / x.scale, to=(1, 1, *node.problem.shapes[0][2:]))
        return Scaled(self.add("add", self.again(node, x.base), self.again(node, offsets)), x.scale)

    def _bounded(self, node: Node, x: Scaled) -> Scaled | None:
        """Ahead of a quantize, the bounds are set in its steps, unless it saturates at them anyway."""
        if not (found := self.target(node.name)) or not x.fits_steps(found[0]):
            return None
        (scale, zero, dtype), bounds = found, dict(node.problem.attributes) or {"min": 0, "max": np.inf}
        low, high = (float(np.rint(bounds[end] / scale) + zero) for end in ("min", "max"))
        if low <= dtype.limits.min and high >= dtype.limits.max:
            return x
        steps = self.affine(x.base, x.scale / scale, x.offset / scale + zero)
        return Scaled(self.add("clip", steps, min=low, max=high), scale, zero)

    def _rectified(self, node: Node, x: Scaled) -> Scaled | None:
        """A positive scale passes through, to meet the next one."""
        if x.scale.min() <= 0 or not x.fits_steps(x.scale) or self.source.shapes[node.inputs[0]] != node.problem.result:
            return None
        steps = self.affine(x.base, np.ones(()), x.offset / x.scale)
        return Scaled(self.again(node, steps, *map(self.tensor, node.inputs[1:])), x.scale)

    def _normalised(self, node: Node, x: Scaled) -> Scaled | None:
        values = [value for value in map(self.constant, node.inputs[1:]) if value is not None]
        if len(values) < len(node.inputs) - 1:
            return None
        gain, bias, mean, variance = (value.reshape(-1, *[1] * (len(node.problem.result) - 2)) for value in values)
        x = replace(x, shift=x.shift - mean).times(gain / np.sqrt(variance + node.problem["epsilon"]))
        return replace(x, shift=least(x.shift + bias)) if np.isfinite(x.offset).all() else None

    def _joined(self, node: Node) -> Scaled | None:
        """Each part is quantised by its own maker, which can then write it in place. Parts that others read too stay as
        they are, each with its own scale."""
        parts = [x for x in map(self.scaled.get, node.inputs) if x and x.is_uniform]
        dtypes = {self.graph.dtype(x.base) for x in parts}
        are_bytes = len(parts) == len(node.inputs) and len(dtypes) == 1 and dtypes.pop().is_byte
        are_shared = any(len(self.readers[x]) > 1 for x in node.inputs)
        if (found := self.target(node.name)) and not (are_bytes and are_shared):
            return Scaled(self.again(node, *(self.quantised(x, *found) for x in node.inputs)), *found[:2])
        if not are_bytes:
            return None
        axis, shapes = node.problem["axis"], node.problem.shapes
        spread = (
            np.repeat(values, [shape[axis] for shape in shapes])
            for values in zip(*((x.scale.item(), x.zero.item(), x.shift.item()) for x in parts), strict=True)
        )
        along = (-1, *[1] * (len(shapes[0]) - axis - 1))
        return Scaled(self.again(node, *(x.base for x in parts)), *(least(x.reshape(along)) for x in spread))

    def _moved(self, node: Node, x: Scaled) -> Scaled | None:
        shape, dtype = self.source.shapes[node.inputs[0]], self.graph.dtype(x.base)
        if not (dtype.is_byte or self.is_stored(x)) or (
            node.op == "max_pool2d" and (not dtype.is_byte or x.scale.min() < 0)
        ):
            return None
        if node.op == "gather" and self.source.dtype(node.inputs[1]).is_float:
            return None
        moved = x.moved(node, shape)
        return moved and replace(moved, base=self.again(node, x.base, *map(self.tensor, node.inputs[1:])))

    def _product(self, node: Node, x: Scaled, w: Scaled | None) -> Scaled | None:
        dtype, shape = self.graph.dtype(x.base), self.source.shapes[node.inputs[1]]
        if not (w and self.is_stored(w) and self.graph.dtype(w.base).is_byte and dtype.is_byte and x.is_uniform):
            return None
        outputs = shape[-1 if node.op == "matmul" else 0]
        by_output = align((outputs,), len(shape)) if node.op == "matmul" else (outputs, *[1] * (len(shape) - 1))
        if x.shift or w.shift.any() or (w.scale.size > 1 and align(w.scale.shape, len(shape)) != by_output):
            return None
        values = centred(self.graph.constants[w.base], w.zero)
        if (node.op == "matmul" and math.prod(shape[:-2]) != 1) or _may_overflow(values, -(node.op == "matmul")):
            return None
        is_same = values is self.graph.constants[w.base]
        weights = w.base if is_same else self.graph.constant(values, "weights", find_dtype(values.dtype))
        zero = [self.graph.constant(x.zero, dtype=dtype)] if x.zero else []
        scale = w.scale.reshape((1, -1, 1, 1) if node.op == "conv2d" else -1) * x.scale
        return Scaled(self.again(node, x.base, weights, *zero), least(scale))

    def _arithmetic(self, node: Node, x: Scaled) -> Scaled | None:
        if node.op not in ("add", "sub", "mul", "div"):
            return None
        if (value := self.constant(node.inputs[1])) is not None:
            if not are_ordinary(value) or (node.op == "div" and abs(value).min() < 1 / ORDINARY) or _is_table(value):
                return None
            if node.op in ("mul", "div"):
                return x.times(value if node.op == "mul" else 1 / value)
            return replace(x, shift=least(x.shift + (value if node.op == "add" else -value)))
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

    def _is_whole(self, x: Scaled) -> bool:
        return self.graph.dtype(x.base).is_byte or x.base in self.widened

    def _times(self, x: Scaled, y: Scaled) -> Scaled | None:
        if not all(self._is_whole(z) and z.is_uniform and not z.shift for z in (x, y)):
            return None
        first, second = (self.affine(z.base, np.ones(()), -z.zero) for z in (x, y))
        return Scaled(self.add("mul", first, second if y.zero else y.base), x.scale * y.scale)

    def _sum(self, x: Scaled, y: Scaled) -> Scaled | None:
        if not self.graph.dtype(y.base).is_byte or not x.fits_steps(y.scale):
            return None
        total = self.add("add", self.affine(x.base, x.scale / y.scale, np.zeros(())), y.base)
        return Scaled(total, y.scale, shift=least(x.offset + y.offset))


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
