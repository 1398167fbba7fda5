"""A network as a list of nodes in an order that can run. Adding a node infers its shape and folds constants,
but for quantised weights, which a product may want as they are."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

from autotune.errors import InputError
from autotune.memo import cached_property
from autotune.ops import Array, Problem, Shape
from autotune.ops.catalogue import problem_for
from autotune.ops.dims import Sizes, at
from autotune.ops.dtypes import FP32, DType, find_dtype
from autotune.ops.fallback import Head
from autotune.ops.noise import noise
from autotune.ops.operators.loops import LOOPING
from autotune.ops.operators.uniform import SEED
from autotune.ops.shapes import check_size

_NEVER_FOLDED = ("dequantize", *LOOPING)


@dataclass(frozen=True)
class Node:
    name: str
    """Also the name of the tensor that it makes."""
    problem: Problem
    inputs: tuple[str, ...]
    label: str = ""
    """What reports call it, where a rewrite made it from a node with another name."""

    @cached_property
    def op(self) -> str:
        return self.problem.op


@dataclass(frozen=True)
class Cache:
    """An output that is an input with more after it along an axis, as a decoder's keys are. It is stored with room to
    grow, so that when it comes back as that input, what it holds can stay where it is."""

    input: str
    output: str
    axis: int
    room: int
    """The length that the output's strides leave along the axis."""
    stays: int
    """1 in a run whose input is the beginning of its output already, and else 0. Both come with each run."""


def first_state(values: Sequence[float], shape: Shape, dtype: Any) -> Array:
    """From its entry in a graph's `states`."""
    return np.resize(np.array(values).astype(dtype), shape)


@dataclass
class Graph:
    """Images have the axes N, C, H, W whatever their order in memory. A tensor is fp32 unless `dtypes` has it.

    graph = Graph("tiny")
    x = graph.input("x", (1, 3, 8, 8))
    y = graph.add("relu", graph.add("conv2d", x, weights, padding=1))
    graph.outputs["y"] = y
    """

    name: str
    inputs: list[str] = field(default_factory=list)
    outputs: dict[str, str] = field(default_factory=dict)
    """The name that the application sees, to the tensor."""
    nodes: list[Node] = field(default_factory=list)
    shapes: dict[str, Shape] = field(default_factory=dict)
    constants: dict[str, Array] = field(default_factory=dict)
    types: dict[str, str] = field(default_factory=dict)
    """The numpy type of each input and output that the application sees as another than float32."""
    notes: list[str] = field(default_factory=list)
    """What the user should know of how the model was read, such as that its weights are random."""
    open_axes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """The axes of each input whose size the model's file leaves open."""
    head: Head | None = None
    """What a session runs on the outputs before it returns them. The reference and the tuner stop short of it."""
    origins: dict[str, str] = field(default_factory=dict)
    """Names that follow their tensors through rewrites, for tracing a layer back to the graph that was read."""
    dtypes: dict[str, DType] = field(default_factory=dict)
    caches: tuple[Cache, ...] = ()
    states: dict[str, list[float]] = field(default_factory=dict)
    """The inputs that a session may carry from run to run, each with its first values, or one for them all."""
    reading_planes: frozenset[str] = frozenset()
    writing_planes: frozenset[str] = frozenset()
    """The convolutions that take an image, or give one, in the caller's order and not with its channels last."""

    def dtype(self, tensor: str) -> DType:
        return self.dtypes.get(tensor, FP32)

    def declare(self, tensor: str, shape: Shape, dtype: DType) -> str:
        self.shapes[tensor] = shape
        if dtype is not FP32:
            self.dtypes[tensor] = dtype
        return tensor

    def input(self, name: str, shape: Shape, dtype: Any = FP32) -> str:
        check_size(shape)
        self.inputs.append(self.declare(name, shape, find_dtype(dtype)))
        return name

    def constant(self, value: Any, name: str = "constant", dtype: DType = FP32) -> str:
        name = self.fresh_name(name)
        self.constants[name] = dtype.convert(value)
        return self.declare(name, self.constants[name].shape, dtype)

    def add(self, op: str, *operands: str | Array | float, name: str | None = None, **attributes: Any) -> str:
        """Apply an operator to tensors (by name) and arrays, and return the name of the result. An array takes the
        type of the first tensor."""
        like = next((self.dtype(x) for x in operands if isinstance(x, str) and op != "gather"), FP32)
        inputs = tuple(x if isinstance(x, str) else self.constant(x, dtype=like) for x in operands)
        try:
            problem = self._problem(op, tuple(self.shapes[x] for x in inputs), attributes, (*map(self.dtype, inputs),))
        except InputError as error:
            cause = str(error).partition("; for example")[0]
            raise InputError(f"layer {name or op!r} does not fit its input: {cause}; check the input shape") from None
        return self.append(Node(name or op, problem, inputs))

    @cached_property
    def _problems(self) -> dict[object, Problem]:
        return {}

    def _problem(
        self, op: str, shapes: tuple[Shape, ...], attributes: Mapping[str, Any], dtypes: tuple[DType, ...]
    ) -> Problem:
        """A model repeats its blocks, and equal layers share all that has been worked out of their problem."""
        settings = tuple((name, tuple(x) if isinstance(x, list) else x) for name, x in attributes.items())
        try:
            known = self._problems.get(key := (op, shapes, settings, dtypes))
        except TypeError:  # an array among its attributes
            return problem_for(op, shapes, attributes, dtypes)
        return known or self._problems.setdefault(key, problem_for(op, shapes, attributes, dtypes))

    def append(self, node: Node) -> str:
        problem, rule = node.problem, node.problem.operator.precondition(node.problem)
        if rule and (known := self.constants.get(node.inputs[rule.operand])) is not None and rule.fails(known):
            raise InputError(f"layer {node.label or node.name!r} {rule.fault}; check the input shape")
        if not problem.is_open and (values := self._known_result(node)) is not None:
            return self.constant(values, node.name, problem.result_type)
        node = Node(self.fresh_name(node.name), node.problem, node.inputs, node.label)
        self.nodes.append(node)
        return self.declare(node.name, problem.result, problem.result_type)

    def _known_result(self, node: Node) -> Array | None:
        """An empty tensor is as well known as a constant, so no layer makes one."""
        if 0 in node.problem.result:
            return np.zeros(node.problem.result)
        if node.op in _NEVER_FOLDED or not all(x in self.constants or 0 in self.shapes[x] for x in node.inputs):
            return None
        operands = (self.constants.get(x) for x in node.inputs)
        pairs = zip(operands, node.inputs, strict=True)
        return node.problem.reference(
            *(np.zeros(self.shapes[x], self.dtype(x).numpy) if known is None else known for known, x in pairs)
        )

    def at(self, sizes: Sizes) -> "Graph":
        """With these values for its open axes. A size that it would read from a tensor is taken as given, so such a
        graph does the same work as the model, and does not give its answers."""
        graph = replace(self, inputs=[], nodes=[], constants=dict(self.constants), dtypes=dict(self.dtypes))
        graph.shapes = {name: self.shapes[name] for name in self.constants}
        for name in self.inputs:
            graph.input(name, tuple(at(size, sizes) for size in self.shapes[name]), self.dtype(name))
        fixed = cache(lambda problem: problem.at(sizes))
        for node in self.nodes:
            problem, inputs = fixed(node.problem), node.inputs
            if node.op == "store":  # one turn stands for all
                problem = problem_for("expand", problem.shapes[:1], {"to": problem.result}, [problem.dtype])
                inputs = inputs[:1]
            graph.append(replace(node, problem=problem, inputs=inputs))
        return graph

    def fresh_name(self, stem: str) -> str:
        name, number = stem, len(self.shapes)
        while name in self.shapes:
            name, number = f"{stem}_{number}", number + 1
        return name

    @property
    def input_shapes(self) -> dict[str, Shape]:
        """Of those that the application gives."""
        return {name: self.shapes[name] for name in self.inputs if name != SEED}

    @property
    def output_shapes(self) -> dict[str, Shape]:
        return {name: self.shapes[tensor] for name, tensor in self.outputs.items()}

    @property
    def flops(self) -> int:
        return sum(node.problem.flops for node in self.nodes)

    def readers(self) -> defaultdict[str, list[Node]]:
        """The nodes that read each tensor, once for each time that they read it."""
        readers = defaultdict(list)
        for node in self.nodes:
            for tensor in node.inputs:
                readers[tensor].append(node)
        return readers

    def reference(self, inputs: Mapping[str, Array], evaluate: Callable[..., Array] | None = None) -> dict[str, Array]:
        """The outputs by numpy, with floats in float64: what every plan is checked against."""
        values = {SEED: np.zeros((), np.int64), **self.constants, **inputs}

        def wide(tensor: str) -> Array:
            return np.asarray(values[tensor], self.dtype(tensor).widest)

        last_reader = {tensor: node for node in self.nodes for tensor in node.inputs}
        for node in self.nodes:
            values[node.name] = (evaluate or Problem.reference)(node.problem, *(wide(tensor) for tensor in node.inputs))
            for tensor in set(node.inputs) - set(self.outputs.values()):
                if last_reader[tensor] is node:
                    del values[tensor]
        return {name: wide(tensor) for name, tensor in self.outputs.items()}

    def random_inputs(self, seed: int = 0) -> dict[str, Array]:
        rules = ((node, node.problem.operator.precondition(node.problem)) for node in self.nodes)
        checked = (rule for node, rule in rules if rule and node.inputs[rule.operand] not in self.constants)
        inputs = noise(self.input_shapes, {**self.types, **self.dtypes}, seed, checked)
        for node in (node for node in self.nodes if inputs.keys() >= set(node.inputs)):
            suited = node.problem.operator.suited(node.problem, [inputs[tensor] for tensor in node.inputs])
            inputs.update(zip(node.inputs, suited, strict=True))
        return inputs

    def first_states(self) -> dict[str, Array]:
        return {
            name: first_state(first, self.shapes[name], self.dtype(name).numpy) for name, first in self.states.items()
        }
