"""An ONNX file's container: that it is whole, its inputs, its stored tensors and the order of its nodes."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from graphlib import TopologicalSorter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from autotune.errors import InputError
from autotune.graph.cut import outputs_to_read
from autotune.memo import cached_property
from autotune.models.axes import Declared
from autotune.models.files import check_file, check_node_count
from autotune.models.formats import refuse_by_suffix
from autotune.models.onnx import messages as onnx
from autotune.models.onnx.parsing import LARGE, parse_model
from autotune.models.onnx.types import NUMPY_TYPES, is_half, is_number, numpy_type, type_name
from autotune.models.wiring import in_order, needed
from autotune.native.memory import mapped
from autotune.ops import Array
from autotune.ops.shapes import check_size

OLDEST_OPSET = 7
STANDARD_DOMAINS = ("", "ai.onnx")

_KNOWN_OPSET = 22  # to every release of onnx that can be installed
_USUAL_OPSET = 17  # for a file that imports only other domains
_MAX_BYTES = 2**31  # protobuf's own limit


class WiredNode(NamedTuple):
    name: str
    inputs: list[str]
    outputs: list[str]
    node: onnx.NodeProto


class OnnxFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        if path.stat().st_size >= _MAX_BYTES:
            raise InputError(f"{str(path)!r} is past ONNX's limit of 2 GiB; save its weights as external data")
        try:
            model = parse_model(path)
        except (DecodeError, UnicodeDecodeError):
            model = onnx.ModelProto()
        # The operator sets are stored after the graph, so a cut between two fields parses, and loses them.
        if not model.graph.output or not model.opset_import:
            refuse_by_suffix(path)
            raise self.damaged("is cut off, or is not an ONNX file")
        # As in onnxruntime, a domain's last entry counts, and a function's operators are of the model's version.
        imports = [entry for owner in (*model.functions, model) for entry in owner.opset_import]
        versions = {"": _USUAL_OPSET} | {e.domain * (e.domain not in STANDARD_DOMAINS): e.version for e in imports}
        self.opset: int = versions[""]
        if self.opset < OLDEST_OPSET:
            raise InputError(f"{str(path)!r} uses opset {self.opset}; export it with opset {OLDEST_OPSET} or later")
        if self.opset > _KNOWN_OPSET and self.opset > onnx.defs.onnx_opset_version():
            raise InputError(
                f"{str(path)!r} uses opset {self.opset}, which is newer than onnx {onnx.__version__} knows; "
                "run `pip install --upgrade onnx`, or export it with an older opset"
            )
        self.opsets = [onnx.OperatorSetIdProto(domain=domain, version=version) for domain, version in versions.items()]
        self.graph, self.ir_version = model.graph, model.ir_version
        if model.functions:
            self._inline(model.functions)
        check_node_count(len(self.graph.node))
        names = [value.name for value in (*self.graph.input, *self.graph.output)]
        names += [name for node in self.graph.node for name in node.output]
        if not all(isinstance(name, str) and "\n" not in name for name in names):
            raise self.damaged("has names that are not one line of text")
        # Old exporters list the weights among the inputs too.
        weights = {tensor.name for tensor in self.graph.initializer}
        self._inputs = [value for value in self.graph.input if value.name not in weights]
        self.input_types = {value.name: _input_type(value) for value in self._inputs}

    def damaged(self, cause: str) -> InputError:
        return InputError(f"{str(self.path)!r} {cause}; download or export it again as ONNX")

    def end_at(self, wanted: Sequence[str]) -> None:
        made = {name for node in self.graph.node for name in node.output if name}
        names = outputs_to_read(wanted, made, [output.name for output in self.graph.output])
        del self.graph.output[:]
        self.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)

    def inputs(self) -> dict[str, Declared]:
        return {value.name: _declared(value) for value in self._inputs}

    def outputs(self) -> dict[str, Declared]:
        return {value.name: _declared(value) for value in self.graph.output}

    @cached_property
    def weights(self) -> dict[str, Array]:
        return self.stored_in(self.graph)

    def stored_in(self, graph: onnx.GraphProto) -> dict[str, Array]:
        sparse = {tensor.values.name: self.sparse_array(tensor) for tensor in graph.sparse_initializer}
        return {tensor.name: self.array(tensor) for tensor in graph.initializer} | sparse

    @cached_property
    def nodes(self) -> list[WiredNode]:
        return self.ordered(self.graph, lambda name: name in self.weights or name in self.input_types)

    def array(self, tensor: onnx.TensorProto) -> Array:
        check_size(tuple(tensor.dims))
        try:
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                content = self._external_bytes(tensor)
                if is_number(dtype := numpy_type(tensor.data_type)):
                    return content.view(dtype).reshape(tuple(tensor.dims))
                if dtype.name in ("int4", "uint4") and len(content) == _stored_bytes(tensor) > 0:
                    return _halves(content)[: math.prod(tensor.dims)].view(dtype).reshape(tuple(tensor.dims))
                tensor = onnx.TensorProto(
                    name=tensor.name, dims=tensor.dims, data_type=tensor.data_type, raw_data=content.tobytes()
                )
            values = _values(tensor)
            if tensor.int32_data and values.dtype.kind in "iu" and (values.ravel() != tensor.int32_data).any():
                raise ValueError  # narrower integers are written as int32, and have been wrapped round
            return values
        except InputError:
            raise
        except (KeyError, TypeError, ValueError):
            raise self.damaged(f"holds a tensor {tensor.name!r} whose data does not fit its shape and type") from None

    def sparse_array(self, tensor: onnx.SparseTensorProto) -> Array:
        check_size(tuple(tensor.dims))
        values, indices = self.array(tensor.values), self.array(tensor.indices)
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        dense.put(indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape), values)
        return dense

    def self_contained(self, node: onnx.NodeProto) -> onnx.NodeProto:
        """The node, with the external data of its attributes and subgraphs read into it."""
        attributes = [attribute for inner in nested([node]) for attribute in inner.attribute]
        tensors = [tensor for a in attributes for tensor in (a.t, *a.tensors, *a.g.initializer)]
        sparse = [
            tensor for a in attributes for tensor in (a.sparse_tensor, *a.sparse_tensors, *a.g.sparse_initializer)
        ]
        for tensor in (*tensors, *(part for pair in sparse for part in (pair.values, pair.indices))):
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                tensor.CopyFrom(onnx.numpy_helper.from_array(self.array(tensor), tensor.name))
        return node

    def ordered(self, graph: onnx.GraphProto, is_known: Callable[[str], bool]) -> list[WiredNode]:
        """The nodes that the outputs depend on, in the file's order as far as that can run."""
        nodes = [WiredNode(node_name(node), [*reads(node)], [*filter(None, node.output)], node) for node in graph.node]
        nodes = needed(in_order(nodes), results := [output.name for output in graph.output])
        made = {name for node in nodes for name in node.outputs}
        for name in (*results, *(name for node in nodes for name in node.inputs)):
            if name not in made and not is_known(name):
                raise self.damaged(f"reads a tensor {name!r} that nothing makes")
        return nodes

    def _inline(self, functions: Sequence[onnx.FunctionProto]) -> None:
        """ONNX's inliner knows no default attributes, so each call gets them before it is expanded, callers first."""
        from onnx.inliner import inline_selected_functions

        known, order = {(f.domain, f.name, f.overload): f for f in functions}, TopologicalSorter[tuple[str, str, str]]()
        for key, function in known.items():
            del function.opset_import[:]
            function.opset_import.extend(self.opsets)
            order.add(key)
            for callee in known.keys() & map(_callee, nested(function.node)):
                order.add(callee, key)
        graph = onnx.GraphProto(node=self.graph.node, input=self.graph.input, output=self.graph.output)
        model = onnx.ModelProto(graph=graph, functions=functions, opset_import=self.opsets, ir_version=self.ir_version)
        try:
            order.prepare()
            while ready := order.get_ready():
                for node in nested(model.graph.node):
                    if _callee(node) in ready:
                        given = {attribute.name for attribute in node.attribute}
                        node.attribute.extend(a for a in known[_callee(node)].attribute_proto if a.name not in given)
                model = inline_selected_functions(model, [key[:2] for key in ready])
                check_node_count(len(model.graph.node))
                order.done(*ready)
        except InputError:
            raise
        except (RuntimeError, ValueError, onnx.checker.ValidationError):
            raise self.damaged("has functions that cannot be expanded") from None
        del self.graph.node[:]
        self.graph.node.extend(model.graph.node)

    def _external_bytes(self, tensor: onnx.TensorProto) -> Array:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries["location"]
        path = self.path.parent / location
        # Download caches link a model and its weights into one store, so the folder behind the link counts too.
        folders = self.path.parent.resolve(), self.path.resolve().parent
        if not any(path.resolve().is_relative_to(folder) for folder in folders):
            raise InputError(
                f"{str(self.path)!r} keeps weights in {location!r}, outside its own folder; "
                "save the model again with its external data beside it"
            )
        check_file(path, "weights file")
        size, offset = path.stat().st_size, int(entries.get("offset", 0))
        length = int(entries.get("length", 0)) or _stored_bytes(tensor)
        if 0 <= offset <= offset + length <= size:
            content = mapped(length) if length >= LARGE else np.empty(length, np.uint8)
            with path.open("rb") as file:
                file.seek(offset)
                if file.readinto(content.data) == length:
                    content.flags.writeable = False
                    return content
        raise InputError(f"weights file {str(path)!r} is cut off; download or export it again")


def node_name(node: onnx.NodeProto) -> str:
    return str(node.name or next(filter(None, node.output), node.op_type))


def operator_label(node: onnx.NodeProto) -> str:
    text = str(node.op_type) if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"
    return text if text.isprintable() and text.split() == [text] else repr(text).replace(" ", "_")


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.type == onnx.AttributeProto.GRAPH:
            yield attribute.g


def nested(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """These nodes, each followed by those of its subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested(graph.node)


def _callee(node: onnx.NodeProto) -> tuple[str, str, str]:
    return node.domain, node.op_type, node.overload


def _own_names(graph: onnx.GraphProto) -> set[str]:
    names = {name for node in graph.node for name in node.output if name} | {value.name for value in graph.input}
    return names | {tensor.name for tensor in (*graph.initializer, *(t.values for t in graph.sparse_initializer))}


def reads(node: onnx.NodeProto) -> Iterator[str]:
    """A node's inputs, and the tensors that its subgraphs take from outside."""
    yield from filter(None, node.input)
    for body in subgraphs(node):
        own = _own_names(body)
        used = [name for inner in body.node for name in reads(inner)] + [value.name for value in body.output]
        yield from (name for name in used if name not in own)


def with_prefix(graph: onnx.GraphProto, prefix: str) -> onnx.GraphProto:
    """A copy of a subgraph whose own tensors cannot be taken for another's."""
    names, copy = {name: prefix + name for name in _own_names(graph)}, onnx.GraphProto()
    copy.CopyFrom(graph)
    pending = [copy]
    while pending:
        body = pending.pop()
        for value in (*body.input, *body.output, *body.initializer, *(t.values for t in body.sparse_initializer)):
            value.name = names.get(value.name, value.name)
        for node in body.node:
            node.input[:], node.output[:] = ([names.get(n, n) for n in side] for side in (node.input, node.output))
            pending += subgraphs(node)
    return copy


def _input_type(value: onnx.ValueInfoProto) -> np.dtype:
    element = value.type.tensor_type.elem_type
    is_known = element in NUMPY_TYPES or element in onnx.helper.get_all_tensor_dtypes()
    if is_known and (is_number(dtype := numpy_type(element)) or is_half(dtype)):
        return dtype
    kind = f"of type {type_name(element)}" if value.type.HasField("tensor_type") else "not a tensor"
    raise InputError(f"input {value.name!r} is {kind}; export the model with inputs of floats, integers or booleans")


def _declared(value: onnx.ValueInfoProto) -> Declared:
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return tuple(size.dim_value if size.dim_value > 0 else str(size.dim_param) or None for size in tensor.shape.dim)


def _values(tensor: onnx.TensorProto) -> Array:
    dtype, shape = numpy_type(tensor.data_type), tuple(tensor.dims)
    listed = {"float32": tensor.float_data, "int64": tensor.int64_data}
    listed |= dict.fromkeys(("int8", "uint8", "int32"), tensor.int32_data)
    if tensor.HasField("segment") or not (is_number(dtype) if tensor.HasField("raw_data") else dtype.name in listed):
        return onnx.numpy_helper.to_array(tensor)
    if tensor.HasField("raw_data"):
        return np.frombuffer(tensor.raw_data, dtype).reshape(shape)
    return np.array(listed[dtype.name]).astype(dtype).reshape(shape)


def _halves(content: Array) -> Array:
    """A byte for each half of a byte, with no other copy on the way."""
    values = mapped(2 * len(content))
    np.bitwise_and(content, 15, out=values[::2])
    np.right_shift(content, 4, out=values[1::2])
    return values


def _stored_bytes(tensor: onnx.TensorProto) -> int:
    """Types such as INT4 and FLOAT4E2M1 are packed."""
    name = type_name(tensor.data_type)
    bits = (
        int(narrow[1]) if (narrow := re.search(r"t([246])(e|$)", name)) else 8 * numpy_type(tensor.data_type).itemsize
    )
    return -(-math.prod(tensor.dims) * bits // 8)
