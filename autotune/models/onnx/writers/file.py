"""The nodes and the initializers of the file that is being written."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from autotune.graph import Graph, Node
from autotune.ops import Array, Shape
from autotune.ops.dtypes import FP32, INT16, UINT16, DType

_OPSET = 17


class Writer:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.readers = graph.readers()
        self.opset = max(map(_least_opset, graph.nodes), default=_OPSET)
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: dict[str, Array] = {}
        self.written: set[str] = set()
        """The graph's nodes that are already written, some as part of an earlier one."""
        self._taken = {*graph.shapes, *graph.outputs}
        self._renamed = {name: self._fresh(name) for name in graph.outputs if name in graph.shapes}
        self._renamed |= {tensor: name for name, tensor in graph.outputs.items()}
        self._renamed |= {name: name for name in graph.inputs}

    def tensor(self, tensor: str) -> str:
        """The name that a tensor of the graph has in the file."""
        name = self._renamed.get(tensor, tensor)
        if tensor in self.graph.constants:
            self.initializers[name] = self.graph.constants[tensor]
        return name

    def array(self, value: Any, name: str = "constant", dtype: Any = np.float32) -> str:
        name = self._fresh(name)
        self.initializers[name] = np.asarray(value, dtype)
        return name

    def integers(self, *values: int) -> str:
        return self.array(values, "integers", np.int64)

    def operands(self, node: Node) -> list[str]:
        return [self.tensor(tensor) for tensor in node.inputs]

    def step(self, op: str, *inputs: str, **attributes: Any) -> str:
        """Write a node whose result the graph has no name for."""
        name = self._fresh(op.lower())
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def finish(self, results: Node | Sequence[Node], op: str, *inputs: str, **attributes: Any) -> None:
        """Write the node that makes the results of these nodes of the graph."""
        names = [node.name for node in ([results] if isinstance(results, Node) else results)]
        outputs = [self.tensor(name) for name in names]
        self.nodes.append(helper.make_node(op, inputs, outputs, names[0], **attributes))
        self.written.update(names)

    def with_bias(self, node: Node) -> tuple[Node, list[str]]:
        """A product's operands, with the bias that is added to it if there is one, and the last node they cover."""
        readers, result = self.readers[node.name], node.problem.result
        if len(readers) == 1 and readers[0].op == "add" and node.name not in self.graph.outputs.values():
            (other,) = set(readers[0].inputs) - {node.name}
            if other in self.graph.constants and _is_per_channel(self.graph.shapes[other], result):
                return readers[0], [*self.operands(node), self.array(self.graph.constants[other].ravel(), other)]
        return node, self.operands(node)

    def _fresh(self, stem: str) -> str:
        name, number = stem, len(self._taken)
        while name in self._taken:
            name, number = f"{stem}_{number}", number + 1
        self._taken.add(name)
        return name


def _least_opset(node: Node) -> int:
    problem = node.problem
    match node.op:
        case "bit_and" | "bit_or" | "bit_xor":
            return 18
        case "scatter" if problem["reduction"] in ("max", "min"):
            return 18
        case "quantize" | "dequantize" if {problem.dtype, problem.result_type} & {INT16, UINT16}:
            return 21
        case "gelu_tanh":
            return 20
        case "avg_pool2d" if problem["dilation"] != (1, 1):
            return 19
        case "pad" if problem["mode"] == "wrap":
            return 19
        case "resize" if problem["antialias"] or problem["coordinates"] == "half_pixel_symmetric":
            return 19
    return _OPSET


def _is_per_channel(shape: Shape, result: Shape) -> bool:
    per_channel = (1, result[1], *[1] * (len(result) - 2))
    return shape in (per_channel, per_channel[1:])


def element_type(dtype: DType) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype.numpy))


def as_floats(writer: Writer, node: Node) -> list[str]:
    """Its operands, where an operator of floats reads integers."""
    pairs = zip(writer.operands(node), node.problem.operand_types, strict=True)
    return [x if dtype.is_float else writer.step("Cast", x, to=element_type(FP32)) for x, dtype in pairs]


def reduced(writer: Writer, kind: str, x: str, axes: Sequence[int]) -> str:
    if writer.opset >= 18:
        return writer.step(f"Reduce{kind}", x, writer.integers(*axes))
    return writer.step(f"Reduce{kind}", x, axes=axes)
