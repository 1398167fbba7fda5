"""A TFLite file's operators and tensors, through the schema's generated reader.

That reader checks nothing but that it stays inside the file, and any number of tables may point at one long vector. So
every count is checked before it is used, and all that is read is counted against the file's size.
"""

import itertools
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import tflite as schema
from flatbuffers.number_types import Int32Flags

from autotune.errors import InputError, naming
from autotune.models.files import check_node_count
from autotune.models.formats import TFLITE_MARK
from autotune.models.layered.layer import Layer
from autotune.models.tflite.tensors import Blocks, Level, Sparsity, Tensor
from autotune.models.wiring import quoted
from autotune.ops import Array, Shape
from autotune.ops.operators.uniform import SEED
from autotune.ops.problem import FAULT, SIZE
from autotune.ops.shapes import MAX_RANK, check_size

MAX_BYTES = 2**31
_VERSION = 3
_BUILTIN_CODE = 10  # the field's place in its table
_DEEPEST_COMPOSITE = 8
# What is newer than the package's schema: types, and the table `BlockwiseQuantization` with its fields' places.
_LATER_TYPES = {19: "INT2", 20: "UINT4"}
_BLOCKWISE, _SCALES, _ZERO_POINTS, _BLOCK_SIZE, _BLOCK_SHAPE = 2, 4, 6, 8, 10


@dataclass(frozen=True)
class Operator(Layer):
    """An optional input that is left out has the empty name."""

    options: Mapping[str, Any] = field(default_factory=dict)
    """By the schema's names, as its reader writes them: `StrideW`."""
    custom: bytes = b""
    """A custom operator's options."""


@dataclass(frozen=True)
class Subgraph:
    inputs: Sequence[str]
    outputs: Sequence[str]
    operators: Sequence[Operator]


@cache
def _names(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if not name.startswith("_")}


@cache
def _getters(table: type) -> list[str]:
    """Those of a table's numbers and strings."""
    methods = {name: x for name, x in vars(table).items() if hasattr(x, "__code__") and x.__code__.co_argcount == 1}
    return [name for name in methods if not name.endswith(("AsNumpy", "Length", "IsNone"))]


class TfliteFile:
    def __init__(self, path: Path) -> None:
        self.path, self.size = path, path.stat().st_size
        if self.size > MAX_BYTES:
            raise InputError(f"{str(path)!r} is past the limit of 2 GiB for a TFLite file; split the model")
        self.content = path.read_bytes()
        self.tensors: dict[str, Tensor] = {}
        """Those of the subgraphs that have been read, by names that are made unique."""
        self._called: dict[int, Subgraph] = {}
        self._allowance, self._operator_count, self._numbering = 16 * self.size, 0, itertools.count(1)
        if self.content[4:8] != TFLITE_MARK:
            raise InputError(f"{str(path)!r} does not start as a TFLite file does; download or convert it again")
        with self._in_bounds():
            self._model = schema.Model.GetRootAs(self.content)
            version, self.signature_count = self._model.Version(), self._model.SignatureDefsLength()
        if version != _VERSION:
            raise self._damaged(f"its schema has the version {version}, not {_VERSION}")

    def subgraph(self, index: int) -> Subgraph:
        """With each composite operator replaced by its parts."""
        with self._in_bounds():
            graph = self._subgraph(index, None, 0)
        return replace(graph, outputs=list(dict.fromkeys(graph.outputs)))

    def called(self, index: int) -> Subgraph:
        """One that IF or WHILE calls. It is read once, and has each output as often as the file says."""
        if index not in self._called:
            with self._in_bounds():
                self._called[index] = self._subgraph(index, None, 0)
        return self._called[index]

    def add(self, tensor: Tensor) -> str:
        """Returns its name, which has a number if another tensor has that name already."""
        name = stem = tensor.name.lstrip(FAULT + SEED[0] + SIZE) or "tensor"
        while name in self.tensors:
            name = f"{stem}_{next(self._numbering)}"
        self.tensors[name] = replace(tensor, name=name)
        return name

    def _damaged(self, cause: str) -> InputError:
        return InputError(f"TFLite file {str(self.path)!r} is damaged: {cause}; download or convert it again")

    def _past_the_end(self) -> InputError:
        return self._damaged(f"it is cut off, or an offset in it points outside its {self.size} bytes")

    @contextmanager
    def _in_bounds(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (struct.error, TypeError, ValueError):  # of a number, of an offset below 0, and of a vector
            raise self._past_the_end() from None

    def _spend(self, count: int) -> None:
        self._allowance -= count
        if self._allowance < 0:
            raise self._damaged("its tables refer to many times more than it holds")

    def _entry(self, table: Any, vector: str, index: int) -> Any:
        count = getattr(table, f"{vector}Length")()
        if not 0 <= index < count:
            raise self._damaged(f"it refers to entry {index} of its {count} {vector}")
        return getattr(table, vector)(index)

    def _vector(self, table: Any, name: str) -> Array | None:
        values = getattr(table, f"{name}AsNumpy")()
        self._spend(np.size(values))
        return values if isinstance(values, np.ndarray) and values.size else None

    def _numbers(self, table: Any, name: str) -> list[int]:
        if (values := self._vector(table, name)) is None:
            return []
        self._spend(15 * values.size)  # each is an object, and perhaps a tensor to read
        return list(values.tolist())

    def _text(self, text: bytes | None) -> str:
        if text and self.content.endswith(text):  # a zero follows a whole one
            raise self._past_the_end()
        self._spend(len(text or b""))
        return (text or b"").decode(errors="replace")

    def _subgraph(self, index: int, bound: tuple[Sequence[str], Sequence[str]] | None, depth: int) -> Subgraph:
        """`bound` has the names that a composite operator gives to its inputs and outputs."""
        graph, names = self._entry(self._model, "Subgraphs", index), {-1: ""}

        def named(table: Any, vector: str) -> tuple[str, ...]:
            numbers = self._numbers(table, vector)
            for number in (number for number in numbers if number not in names):
                names[number] = self.add(self._tensor(graph, number))
            return tuple(map(names.__getitem__, numbers))

        for vector, given in zip(("Inputs", "Outputs"), bound or (), strict=False):
            numbers = self._numbers(graph, vector)
            if len(numbers) != len(given) or depth > _DEEPEST_COMPOSITE:
                raise self._damaged(f"subgraph {index} does not fit the composite operator that it stands for")
            names |= dict(zip(numbers, given, strict=True))
        inputs, outputs, operators = named(graph, "Inputs"), named(graph, "Outputs"), list[Operator]()
        self._operator_count += graph.OperatorsLength()
        check_node_count(self._operator_count)
        for table in map(graph.Operators, range(graph.OperatorsLength())):
            kind, reads, makes = self._kind(table.OpcodeIndex()), named(table, "Inputs"), named(table, "Outputs")
            if kind == "STABLEHLO_COMPOSITE" and (found := table.BuiltinOptions2()):
                parts = _as(schema.StableHLOCompositeOptions, found).DecompositionSubgraphIndex()
                operators += self._subgraph(parts, (reads, makes), depth + 1).operators
                continue
            name = next(iter(makes), "").partition(";")[0] or kind  # converters join the names of what they fuse
            custom = self._vector(table, "CustomOptions")
            options = self._options(table), b"" if custom is None else custom.tobytes()
            operators.append(Operator(len(operators), kind, name[-120:], reads, makes, {}, *options))
        if "" in (*inputs, *outputs):
            raise self._damaged("one of its inputs or outputs is no tensor")
        return Subgraph(inputs, outputs, operators)

    def _kind(self, index: int) -> str:
        code = self._entry(self._model, "OperatorCodes", index)
        # The larger of two fields counts. The package's `BuiltinCode` takes the older one, which a file may leave at 0.
        number = max(code.DeprecatedBuiltinCode(), code._tab.GetSlot(_BUILTIN_CODE, 0, Int32Flags))
        if number == schema.BuiltinOperator.CUSTOM:
            return f"custom:{self._text(code.CustomCode())}"
        return _names(schema.BuiltinOperator).get(number, f"operator number {number}")

    def _options(self, operator: Any) -> dict[str, Any]:
        name, found = _names(schema.BuiltinOptions).get(operator.BuiltinOptionsType()), operator.BuiltinOptions()
        if not found or not (table := getattr(schema, name or "", None)):
            return {}
        own = _as(table, found)
        options = {name: getattr(own, name)() for name in _getters(table)}
        options |= {name: self._text(x) for name, x in options.items() if isinstance(x, bytes | None)}
        vectors = (name.removesuffix("AsNumpy") for name in vars(table) if name.endswith("AsNumpy"))
        return options | {name: self._numbers(own, name) for name in vectors}

    def _tensor(self, graph: Any, number: int, *, may_have_blocks: bool = True) -> Tensor:
        table = self._entry(graph, "Tensors", number)
        name = self._text(table.Name())
        shape, signature = tuple(self._numbers(table, "Shape")), self._numbers(table, "ShapeSignature")
        if len(shape) > MAX_RANK or min(shape, default=0) < 0:
            cause = f"more than the limit of {MAX_RANK} axes" if len(shape) > MAX_RANK else f"the size {min(shape)}"
            raise self._damaged(f"tensor {quoted(name)} has {cause}")
        with naming(f"tensor {quoted(name)}"):
            check_size(tuple(size or 1 for size in shape))
        declared = tuple(None if signature[axis : axis + 1] == [-1] else size for axis, size in enumerate(shape))
        kind = (_names(schema.TensorType) | _LATER_TYPES).get(table.Type(), f"type number {table.Type()}")
        data = np.zeros(0, np.uint8) if 0 in declared else self._buffer(table.Buffer())
        more: dict[str, Any] = {"sparsity": self._sparsity(table.Sparsity()), "is_variable": table.IsVariable()}
        if scaling := table.Quantization():
            more |= {"scales": self._vector(scaling, "Scale"), "zero_points": self._vector(scaling, "ZeroPoint")}
            more |= {"scaled_axis": scaling.QuantizedDimension(), "has_other_scales": bool(scaling.DetailsType())}
            if scaling.DetailsType() == _BLOCKWISE and may_have_blocks and (details := scaling.Details()):
                more |= {"blocks": self._blocks(graph, details, shape), "has_other_scales": False}
        return Tensor(name, kind, shape, declared, data, **more, number=number)

    def _blocks(self, graph: Any, table: Any, shape: Shape) -> Blocks:
        """With no shape of their own they lie along the last axis."""
        scales, zeros, size = (table.GetSlot(field, 0, Int32Flags) for field in (_SCALES, _ZERO_POINTS, _BLOCK_SIZE))
        stated = table.GetVectorAsNumpy(Int32Flags, at)[: MAX_RANK + 1] if (at := table.Offset(_BLOCK_SHAPE)) else ()
        sizes = tuple(map(int, stated)) or (*[1] * (len(shape) - 1), size)
        if len(sizes) != len(shape) or min(sizes) < 1:
            raise self._damaged(f"a tensor of {len(shape)} axes has scales for blocks of {list(sizes)}")
        read = partial(self._tensor, graph, may_have_blocks=False)
        return Blocks(sizes, read(scales), read(zeros) if zeros >= 0 else None)

    def _buffer(self, index: int) -> Array | None:
        """The first is always empty. A large model's lie after its tables."""
        if not index:
            return None
        buffer = self._entry(self._model, "Buffers", index)
        if (offset := buffer.Offset()) > 1:
            if offset + buffer.Size() > self.size:
                raise self._past_the_end()
            return np.frombuffer(self.content, np.uint8, buffer.Size(), offset)
        return buffer.DataAsNumpy() if buffer.DataLength() else None

    def _sparsity(self, table: Any) -> Sparsity | None:
        if not table:
            return None
        if (count := table.DimMetadataLength()) > 2 * MAX_RANK:
            raise self._damaged(f"a sparse tensor has {count} axes")
        levels = [
            Level(level.DenseSize(), self._indices(level, "ArraySegments"), self._indices(level, "ArrayIndices"))
            for level in map(table.DimMetadata, range(count))
        ]
        return Sparsity(self._numbers(table, "TraversalOrder"), self._numbers(table, "BlockMap"), levels)

    def _indices(self, level: Any, name: str) -> Array | None:
        if level.Format() == schema.DimensionType.DENSE:
            return None
        kind, found = _names(schema.SparseIndexVector).get(getattr(level, f"{name}Type")()), getattr(level, name)()
        if not found or not hasattr(schema, kind or ""):
            raise self._damaged("a sparse tensor has no indices")
        values = self._vector(_as(getattr(schema, kind or ""), found), "Values")
        return np.zeros(0, np.int32) if values is None else values


def _as(table: type, union: Any) -> Any:
    (member := table()).Init(union.Bytes, union.Pos)
    return member
