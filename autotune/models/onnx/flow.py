"""What a walk of a model found: its computed nodes in order, and what is known of each tensor."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from google.protobuf.message import EncodeError

from autotune.errors import InputError
from autotune.models.onnx import messages as onnx
from autotune.models.onnx.file import OnnxFile, operator_label
from autotune.models.onnx.onnxruntime_parts import Part
from autotune.ops import Array, Shape
from autotune.ops.dims import Dim

_IR_VERSIONS = range(4, 11)  # from 4, weights need not be inputs; the later ones add only types


@dataclass(eq=False)
class Step:
    node: onnx.NodeProto
    reads: list[str]
    wanted: list[bool]
    """For each output, whether anything reads it."""
    makes_weights: bool = False
    native: bool = True
    """Whether our operators can express it."""
    multiplies: bool = False
    """Whether it is a product or a convolution, where our kernels gain the most."""

    @property
    def makes(self) -> list[str]:
        return [name for name, wanted in zip(self.node.output, self.wanted, strict=True) if wanted]


@dataclass
class Flow:
    file: OnnxFile
    steps: list[Step] = field(default_factory=list)
    constants: dict[str, Array] = field(default_factory=dict)
    shapes: dict[str, Shape] = field(default_factory=dict)
    types: dict[str, np.dtype] = field(default_factory=dict)
    """Of the computed tensors whose size is fixed, and of the constants that may be held in a wider type."""
    opaque: set[str] = field(default_factory=set)
    """Values that a tensor of numbers of a fixed size cannot hold, so that they must stay inside onnxruntime."""
    varying: set[str] = field(default_factory=set)
    """Those of them whose size depends on the data, and all that follows from them."""
    _makers: dict[str, int] = field(default_factory=dict)

    def record(self, step: Step) -> None:
        self._makers |= dict.fromkeys(step.makes, len(self.steps))
        self.steps.append(step)

    def upstream(self, names: Iterable[str], inside: Container[str] = ()) -> list[Step]:
        """In order, the makers of `names`, and of whatever those read that is `inside` or opaque."""
        found: set[int] = set()
        pending = list(names)
        while pending:
            index = self._makers.get(pending.pop())
            if index is not None and index not in found:
                found.add(index)
                pending += (name for name in self.steps[index].reads if name in inside or name in self.opaque)
        return [self.steps[index] for index in sorted(found)]

    def part(self, steps: Sequence[Step], outputs: Sequence[str]) -> Part:
        made = {name for step in steps for name in step.node.output}
        outside = list(dict.fromkeys(name for step in steps for name in step.reads if name not in made))
        inputs = [name for name in outside if name not in self.constants]
        graph = onnx.helper.make_graph(
            [self.file.self_contained(step.node) for step in steps],
            "part",
            [onnx.helper.make_value_info(name, self.type_proto(name)) for name in inputs],
            [onnx.helper.make_empty_tensor_value_info(name) for name in outputs],
            [self.initializer(name) for name in outside if name in self.constants],
        )
        operators = {operator_label(step.node) for step in steps}
        version = min(max(self.file.ir_version, _IR_VERSIONS[0]), _IR_VERSIONS[-1])
        try:
            model = onnx.helper.make_model(
                graph, opset_imports=self.file.opsets, ir_version=version
            ).SerializeToString()
        except (ValueError, EncodeError):
            raise InputError("the layers that run in onnxruntime hold more than 2 GiB; split the model") from None
        return Part(
            model, tuple((name, self.types[name].name) for name in inputs), tuple(outputs), tuple(sorted(operators))
        )

    def type_of(self, name: str) -> np.dtype:
        return self.types[name] if name in self.types else self.constants[name].dtype

    def initializer(self, name: str) -> onnx.TensorProto:
        return onnx.numpy_helper.from_array(self.constants[name].astype(self.type_of(name), copy=False), name)

    def type_proto(self, name: str) -> onnx.TypeProto:
        shape = self.constants[name].shape if name in self.constants else self.shapes[name]
        sizes = [str(size) if isinstance(size, Dim) else size for size in shape]
        return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(self.type_of(name)), sizes)
