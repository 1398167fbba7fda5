"""Walks an ONNX graph: constant nodes are evaluated, others are converted, and the rest are noted for onnxruntime."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from autotune.models.axes import OpenShapes
from autotune.models.builder import Builder, DataSizeError, Value, holds_sizes
from autotune.models.converters import UnsupportedError, blaming
from autotune.models.files import check_node_count
from autotune.models.onnx import messages as onnx
from autotune.models.onnx.constants import can_evaluate
from autotune.models.onnx.conversion import call_of, convert
from autotune.models.onnx.converters import CONVERTERS
from autotune.models.onnx.file import OnnxFile, node_name, operator_label
from autotune.models.onnx.flow import Flow, Step
from autotune.models.onnx.inference import results_of
from autotune.models.onnx.onnxruntime_parts import OnnxruntimeError
from autotune.models.onnx.subgraphs import read_if, read_loop
from autotune.models.onnx.types import is_number, result_type, seen_as
from autotune.ops import Shape

_WITH_SUBGRAPHS: dict[str, Callable[["Walk", Step], None]] = {"If": read_if, "Loop": read_loop}
_SHAPE_ONLY = ("Shape", "Size")
_WEIGHTS = {"Conv": 1, "ConvTranspose": 1, "Gemm": 1, "MatMul": 1, "Gather": 0}
_MOVES = ("Identity", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze")


def _integer_weights(nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]) -> set[str]:
    """Dequantised tensors that only serve as tables or weights. Where nothing else is quantised, floats serve a
    convolution better."""
    roles = defaultdict(set, {name: {"value"} for name in outputs})
    for node in reversed(nodes):
        for place, name in enumerate(node.input):
            if node.op_type in _MOVES and not place:
                roles[name].update(*(roles[result] for result in node.output))
            elif node.op_type not in _SHAPE_ONLY:
                roles[name].add(node.op_type if _WEIGHTS.get(node.op_type) == place else "value")
    made = [name for node in nodes if node.op_type == "DequantizeLinear" for name in node.output]
    kept = set(_WEIGHTS) if any("value" in roles[name] for name in made) else {"Gather", "Gemm", "MatMul"}
    return {name for name in made if roles[name] <= kept}


class Walk:
    """If every step is native, `build` holds the whole model. Otherwise the others' results are inputs of it."""

    def __init__(
        self, file: OnnxFile, input_shapes: Mapping[str, Shape], axes: OpenShapes | None = None, *, defers: bool = False
    ) -> None:
        """With `defers`, a node that needs axes to run here goes to the head, which has the model read with them."""
        self._defers, self.has_deferred = defers, False
        self.flow, self.build = Flow(file), Builder(file.path.stem, axes)
        self.tensors: dict[str, Value] = {}
        self.unsupported: set[str] = set()
        """The operators that we cannot run, each with the form that is the reason."""
        self.refused: dict[str, OnnxruntimeError] = {}
        """Those that onnxruntime cannot run either."""
        self._sizes: set[str] = set()
        """The varying values that follow from shapes alone, and would be constants if those were known."""
        for name, shape in input_shapes.items():
            self.hold(name, self.build.input(name, shape, seen_as(file.input_types[name])), file.input_types[name])

    def read(self, graph: onnx.GraphProto) -> None:
        flow, file = self.flow, self.flow.file
        flow.constants |= file.weights if graph is file.graph else file.stored_in(graph)
        nodes = file.nodes if graph is file.graph else file.ordered(graph, self._knows)
        wanted = {name for node in nodes for name in node.inputs} | {output.name for output in graph.output}
        weights = _integer_weights([wired.node for wired in nodes], (output.name for output in graph.output))
        for _, read, _, node in nodes:
            self.visit(Step(node, read, [name in wanted for name in node.output], not weights.isdisjoint(node.output)))

    def _knows(self, name: str) -> bool:
        return name in self.flow.constants or name in self.tensors or name in self.flow.opaque

    def visit(self, step: Step) -> None:
        node, flow = step.node, self.flow
        with blaming(f"{node_name(node)!r} ({operator_label(node)})"):
            if not flow.varying.isdisjoint(step.reads):
                self._pass_over(step)
            elif (
                flow.opaque.isdisjoint(step.reads)
                or (node.op_type in _SHAPE_ONLY and step.reads[0] in flow.shapes)
                or (node.op_type == "If" and node.input[0] in flow.constants)
            ):
                self._take(step)
            else:
                self._note_by_name(node)
                self._hand_over(step)
        check_node_count(len(self.build.graph.nodes))

    def _take(self, step: Step) -> None:
        label = operator_label(step.node)
        try:
            _WITH_SUBGRAPHS.get(label, Walk._convert)(self, step)
        except (UnsupportedError, DataSizeError) as error:
            self.unsupported.add(f"{label} {error}".strip())
            if label in _WITH_SUBGRAPHS and self.build.axes:
                self.build.axes.without_read_sizes()
            is_deferred = self._defers and isinstance(error, DataSizeError)
            self.has_deferred |= is_deferred
            self._hand_over(step, is_deferred)

    def _convert(self, step: Step) -> None:
        node, flow, count = step.node, self.flow, len(self.build.graph.nodes)
        call = call_of(flow, step, self.tensors)
        results = convert(self.build, node, call)
        for index, (name, value) in enumerate(zip(node.output, results, strict=False)):
            if isinstance(value, str):
                self.hold(name, value, result_type(call, index))
            else:
                flow.constants[name] = value
                if holds_sizes(value) or (
                    value.dtype == np.float32 and call.op in CONVERTERS and call.op != "Constant"
                ):
                    flow.types[name] = result_type(call, index)
        if any(isinstance(value, str) for value in results):
            step.multiplies = any(added.problem.flops for added in self.build.graph.nodes[count:])
            flow.record(step)

    def hold(self, name: str, tensor: Value, dtype: np.dtype) -> None:
        self.flow.types[name] = dtype
        if isinstance(tensor, str):
            self.tensors[name], self.flow.shapes[name] = tensor, self.build.shape(tensor)
        else:
            self.flow.constants[name] = tensor

    def _hand_over(self, step: Step, is_deferred: bool = False) -> None:
        flow, graph = self.flow, self.build.graph
        step.native = False
        try:
            results = None if is_deferred else results_of(flow, step)
        except OnnxruntimeError as error:
            results = None
            self.refused[operator_label(step.node)] = error
        flow.record(step)
        if results is None:
            flow.varying.update(step.makes)
            flow.opaque.update(step.makes)
        for name, result in zip(step.makes, results or (), strict=False):
            if result:
                self.hold(name, self.build.input(graph.fresh_name(name), result[0], seen_as(result[1])), result[1])
            if not result or not is_number(result[1]):
                flow.opaque.add(name)

    def _pass_over(self, step: Step) -> None:
        flow = self.flow
        step.native = False
        flow.record(step)
        flow.varying.update(step.makes)
        flow.opaque.update(step.makes)
        from_sizes = all(name in self._sizes or name in flow.constants for name in step.reads)
        if step.node.op_type in _SHAPE_ONLY or (from_sizes and can_evaluate(step.node)):
            self._sizes.update(step.makes)
        else:
            self._note_by_name(step.node)

    def _note_by_name(self, node: onnx.NodeProto) -> None:
        """With its inputs out of reach, a node can still be found unsupported by name."""
        if operator_label(node) not in CONVERTERS:
            self.unsupported.add(operator_label(node))
