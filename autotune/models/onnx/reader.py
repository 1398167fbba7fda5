"""Walks an ONNX graph: constant nodes are evaluated, and the others are converted to our operators."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from autotune.errors import InputError
from autotune.graph import Graph
from autotune.models.builder import Builder, Value
from autotune.models.files import check_node_count
from autotune.models.onnx.call import ANY_TYPE, Call, UnsupportedError
from autotune.models.onnx.constants import can_evaluate, evaluate
from autotune.models.onnx.converters import CONVERTERS
from autotune.models.onnx.file import STANDARD_DOMAINS, OnnxFile, node_name, reads
from autotune.models.sizes import InputShapes, resolve_shapes

_ALWAYS_CONSTANT = ("Constant", "Shape", "Size")
_MALFORMED = (ArithmeticError, AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)
"""What a converter, or ONNX's evaluator, raises on a node that breaks its operator's specification."""


def read_onnx(path: Path, input_shapes: InputShapes | None = None) -> Graph:
    file = OnnxFile(path)
    reader = _Reader(file)
    for name, shape in resolve_shapes(file.inputs(), input_shapes).items():
        reader.values[name] = reader.build.graph.input(name, shape)
    try:
        reader.read(file.graph)
    except InputError:
        if not reader.unsupported:  # otherwise that list is the more useful of the two
            raise
    if reader.unsupported:
        raise InputError(
            f"{str(path)!r} has unsupported operators: {', '.join(sorted(reader.unsupported))}; "
            "export the model without them, or cut them off with onnx.utils.extract_model"
        )
    return reader.build.finish({output.name: reader.output(output.name) for output in file.graph.output})


class _Reader:
    def __init__(self, file: OnnxFile) -> None:
        self.file = file
        self.build = Builder(file.path.stem)
        self.values: dict[str, Value] = {}
        self.unsupported: set[str] = set()
        self._lost: dict[str, bool] = {}
        """The tensors downstream of an unsupported node, and whether each would have been a constant."""

    def read(self, graph: onnx.GraphProto) -> None:
        self.values |= {tensor.name: self.file.array(tensor) for tensor in graph.initializer}
        self.values |= {tensor.values.name: self.file.sparse_array(tensor) for tensor in graph.sparse_initializer}
        nodes = self.file.ordered(graph, self.values.keys() | self._lost.keys())
        wanted = {name for node in nodes for name in reads(node)} | {output.name for output in graph.output}
        for node in nodes:
            self.build.layer = node_name(node)
            if any(name in self._lost for name in node.input):
                self._pass_over(node)
                continue
            try:
                self._read_node(node, [name in wanted for name in node.output])
            except UnsupportedError as error:
                self.unsupported.add(f"{_label(node)} {error}".strip())
                self._lost |= dict.fromkeys(filter(None, node.output), False)
            except InputError:
                raise
            except _MALFORMED as error:
                raise self._malformed(node, error) from error
            check_node_count(len(self.build.graph.nodes))

    def output(self, name: str) -> Value:
        value = self.values[name]
        if not isinstance(value, str) and value.dtype.kind in "OSUc":
            raise InputError(f"output {name!r} does not hold real numbers; export the model without it")
        return value

    def _read_node(self, node: onnx.NodeProto, wanted: list[bool]) -> None:
        if node.domain not in STANDARD_DOMAINS:
            raise UnsupportedError
        inputs = [self.values[name] if name else None for name in node.input]
        attributes = {attribute.name: self._attribute(attribute) for attribute in node.attribute}
        call = Call(node.op_type, self.file.opset, inputs, attributes, wanted)
        if call.op == "If":
            self._read_branch(node, call)
            return
        results = self._results(node, call)
        if any(wanted[len(results) :]):
            raise UnsupportedError(f"with its output {wanted.index(True, len(results)) + 1} in use")
        self.values.update(zip(node.output, results, strict=False))

    def _results(self, node: onnx.NodeProto, call: Call) -> Sequence[Value]:
        constant = not any(isinstance(value, str) for value in call.inputs) and can_evaluate(call.op)
        first = call.optional(0)
        is_fp32 = not isinstance(first, np.ndarray) or (first.dtype == np.float32 and first.size > 0)
        if call.op in ANY_TYPE or (call.op in CONVERTERS and (is_fp32 or not constant)):
            try:
                results = CONVERTERS[call.op](self.build, call)
                return [results] if isinstance(results, str | np.ndarray) else results
            except UnsupportedError:
                if not constant:
                    raise
        if not constant:
            raise UnsupportedError
        return evaluate(node, call)

    def _read_branch(self, node: onnx.NodeProto, call: Call) -> None:
        """Exporters guard a squeeze or a resize with a test of a shape, which is known here."""
        branch = call.attributes["then_branch" if call.numbers("condition", 0)[0] else "else_branch"]
        self.read(branch)
        for name, output in zip(node.output, branch.output, strict=True):
            if output.name in self._lost:
                self._lost[name] = self._lost[output.name]
            else:
                self.values[name] = self.values[output.name]

    def _pass_over(self, node: onnx.NodeProto) -> None:
        """With its inputs unknown, a node can still be found unsupported by name."""
        constant = node.op_type in _ALWAYS_CONSTANT or all(
            self._lost[name] if name in self._lost else not isinstance(self.values[name], str)
            for name in filter(None, node.input)
        )
        readable = node.op_type in CONVERTERS or (constant and can_evaluate(node.op_type))
        if node.domain not in STANDARD_DOMAINS or not readable:
            self.unsupported.add(_label(node))
        self._lost |= dict.fromkeys(filter(None, node.output), constant)

    def _attribute(self, attribute: onnx.AttributeProto) -> Any:
        match attribute.type:
            case onnx.AttributeProto.TENSOR:
                return self.file.array(attribute.t)
            case onnx.AttributeProto.SPARSE_TENSOR:
                return self.file.sparse_array(attribute.sparse_tensor)
            case onnx.AttributeProto.STRING:
                return attribute.s.decode(errors="replace")
            case onnx.AttributeProto.STRINGS:
                return [text.decode(errors="replace") for text in attribute.strings]
        return onnx.helper.get_attribute_value(attribute)

    def _malformed(self, node: onnx.NodeProto, error: Exception) -> InputError:
        cause = f"it has no {error}" if isinstance(error, KeyError) else " ".join(str(error).split())[:200]
        return InputError(
            f"layer {node_name(node)!r} ({_label(node)}) is malformed or does not fit its input: {cause}; "
            "check the input shape, or export the model again"
        )


def _label(node: onnx.NodeProto) -> str:
    text = str(node.op_type) if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"
    return text if text.isprintable() else repr(text)
