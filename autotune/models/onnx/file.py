"""An ONNX file's container: that it is whole, its inputs, its stored tensors and the order of its nodes."""

import heapq
from collections import defaultdict
from collections.abc import Container, Iterator
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from autotune.errors import InputError
from autotune.models.files import check_file, check_node_count
from autotune.models.sizes import Declared
from autotune.ops import Array
from autotune.ops.shapes import check_size

OLDEST_OPSET = 7
STANDARD_DOMAINS = ("", "ai.onnx")

_MAX_BYTES = 2**31  # protobuf's own limit


class OnnxFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        if path.stat().st_size >= _MAX_BYTES:
            raise InputError(f"{str(path)!r} is past ONNX's limit of 2 GiB; save its weights as external data")
        try:
            model = onnx.ModelProto.FromString(path.read_bytes())
        except (DecodeError, UnicodeDecodeError):
            raise self.damaged("is cut off, or is not an ONNX file") from None
        # The operator sets are stored after the graph, so a cut between two fields parses, and loses them.
        versions = [entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS]
        if not model.graph.output or not versions:
            raise self.damaged("is cut off, or is not an ONNX file")
        self.opset: int = versions[0]
        if self.opset < OLDEST_OPSET:
            raise InputError(f"{str(path)!r} uses opset {self.opset}; export it with opset {OLDEST_OPSET} or later")
        if self.opset > onnx.defs.onnx_opset_version():
            raise InputError(
                f"{str(path)!r} uses opset {self.opset}, which is newer than onnx {onnx.__version__} knows; "
                "run `pip install --upgrade onnx`, or export it with an older opset"
            )
        self.graph = (self._inlined(model) if model.functions else model).graph
        check_node_count(len(self.graph.node))

    def damaged(self, cause: str) -> InputError:
        return InputError(f"{str(self.path)!r} {cause}; download or export it again as ONNX")

    def inputs(self) -> dict[str, Declared]:
        """Old exporters list the weights among the inputs too; those are left out."""
        weights = {tensor.name for tensor in self.graph.initializer}
        return {value.name: _declared(value) for value in self.graph.input if value.name not in weights}

    def array(self, tensor: onnx.TensorProto) -> Array:
        check_size(tuple(tensor.dims))
        try:
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                content = self._external_bytes(tensor)
                tensor = onnx.TensorProto(
                    name=tensor.name, dims=tensor.dims, data_type=tensor.data_type, raw_data=content
                )
            return numpy_helper.to_array(tensor)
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

    def ordered(self, graph: onnx.GraphProto, known: Container[str]) -> list[onnx.NodeProto]:
        """The nodes that the outputs depend on, in the file's order as far as that can run."""
        nodes = list(graph.node)
        makers: dict[str, int] = {}
        for index, node in enumerate(nodes):
            for name in filter(None, node.output):
                if makers.setdefault(name, index) != index:
                    raise self.damaged(f"makes the tensor {name!r} twice")

        waiting: dict[int, int] = {}
        readers = defaultdict(list)
        wanted = [output.name for output in graph.output]
        while wanted:
            name = wanted.pop()
            if name not in makers and name not in known:
                raise self.damaged(f"reads a tensor {name!r} that nothing makes")
            if name in makers and (index := makers[name]) not in waiting:
                names = list(reads(nodes[index]))
                sources = {makers[name] for name in names if name in makers}
                waiting[index] = len(sources)
                for source in sources:
                    readers[source].append(index)
                wanted += names

        order, ready = [], sorted(index for index, count in waiting.items() if not count)
        while ready:
            index = heapq.heappop(ready)
            order.append(nodes[index])
            for reader in readers[index]:
                waiting[reader] -= 1
                if not waiting[reader]:
                    heapq.heappush(ready, reader)
        if len(order) < len(waiting):
            stuck = nodes[min(index for index, count in waiting.items() if count)]
            raise self.damaged(f"has a cycle, so {node_name(stuck)!r} can never run")
        return order

    def _inlined(self, model: onnx.ModelProto) -> onnx.ModelProto:
        from onnx.inliner import inline_local_functions

        try:
            return inline_local_functions(model)
        except (RuntimeError, ValueError, onnx.checker.ValidationError):
            raise self.damaged("has functions that cannot be expanded") from None

    def _external_bytes(self, tensor: onnx.TensorProto) -> bytes:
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
        length = int(entries.get("length", size - offset))
        if not 0 <= offset <= offset + length <= size:
            raise InputError(f"weights file {str(path)!r} is cut off; download or export it again")
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)


def node_name(node: onnx.NodeProto) -> str:
    return str(node.name or next(filter(None, node.output), node.op_type))


def reads(node: onnx.NodeProto) -> Iterator[str]:
    """A node's inputs, and the tensors that its subgraphs take from outside."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        if attribute.type == onnx.AttributeProto.GRAPH:
            body = attribute.g
            own = {name for inner in body.node for name in inner.output}
            own |= {value.name for value in body.input} | {tensor.name for tensor in body.initializer}
            used = [name for inner in body.node for name in reads(inner)] + [value.name for value in body.output]
            yield from (name for name in used if name not in own)


def type_name(element: int) -> str:
    types = onnx.TensorProto.DataType
    return types.Name(element).lower() if element in types.values() else "unknown"


def _declared(value: onnx.ValueInfoProto) -> Declared:
    tensor = value.type.tensor_type
    if tensor.elem_type != onnx.TensorProto.FLOAT:
        kind = f"of type {type_name(tensor.elem_type)}" if value.type.HasField("tensor_type") else "not a tensor"
        raise InputError(f"input {value.name!r} is {kind}; export the model with float32 inputs only")
    if not tensor.HasField("shape"):
        return None
    return tuple(size.dim_value if size.dim_value > 0 else None for size in tensor.shape.dim)
