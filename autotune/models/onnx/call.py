"""One ONNX node as its converter sees it, and the table of converters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from autotune.models.builder import Builder, Value
from autotune.models.converters import Converters, UnsupportedError
from autotune.ops import Array

_CONTRIB = "com.microsoft."


def contrib(names: str) -> list[str]:
    """What onnxruntime's own operators are called in the table."""
    return [_CONTRIB + name for name in names.split()]


@dataclass(frozen=True)
class OnnxCall:
    op: str
    """With its domain, unless that is the standard one."""
    opset: int
    inputs: Sequence[Value | None]
    types: Sequence[np.dtype | None]
    attributes: dict[str, Any]
    wanted: Sequence[bool]
    """For each output, whether anything reads it."""
    names: Sequence[str]
    """Of the inputs."""
    result_name: str
    makes_weights: bool = False
    """Whether its result is only ever the weights of products, or a table."""

    def __getitem__(self, index: int) -> Value:
        value = self.inputs[index]
        if value is None:
            raise ValueError(f"input {index} is missing")
        return value

    @property
    def operands(self) -> list[Value]:
        return [self[index] for index in range(len(self.inputs))]

    @property
    def kind(self) -> str:
        return self.op.removeprefix(_CONTRIB)

    def as_if(self, op: str, build: Builder, inputs: Sequence[Value | None]) -> list[Value]:
        """The results of a standard operator with the same attributes, on these floats."""
        types = [np.dtype(np.float32)] * len(inputs)
        call = replace(self, op=op, opset=self.get("opset", self.opset), inputs=inputs, types=types)
        return converts.convert(op, build, call)

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)

    def optional(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def type_of(self, index: int) -> np.dtype:
        dtype = self.types[index]
        if dtype is None:
            raise ValueError(f"input {index} is missing")
        return dtype

    def constant(self, index: int, role: str) -> Array | None:
        """An optional input that has to be known before the model runs."""
        value = self.optional(index)
        if isinstance(value, str):
            raise UnsupportedError(f"with computed {role}")
        return value

    def setting(self, name: str, index: int) -> list[Any] | None:
        """Numbers that older opsets give as an attribute, and newer ones as an input."""
        value = self.attributes[name] if name in self.attributes else self.constant(index, name)
        return None if value is None else np.ravel(value).tolist()

    def numbers(self, name: str, index: int) -> list[Any]:
        """A setting that has no default."""
        values = self.setting(name, index)
        if values is None:
            raise KeyError(name)
        return values


converts = Converters()
