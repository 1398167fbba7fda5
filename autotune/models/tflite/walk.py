"""The walk over a TFLite file's operators, with what they all share: fused activations, scales, and the order of axes.

Our images have the axes N, C, H, W, and lie in memory as the file's do. So the transposes around each layer are views,
and those between two layers cancel.
"""

import copy
import itertools
import math
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autotune.errors import InputError
from autotune.models.axes import OpenShapes
from autotune.models.builder import Value, holds_sizes
from autotune.models.converters import UnsupportedError, blaming
from autotune.models.files import check_node_count
from autotune.models.layered.layer import Layer
from autotune.models.layered.net import Net, pruned
from autotune.models.layered.walk import Walk, unknown_kinds
from autotune.models.tflite.builder import TfliteBuilder
from autotune.models.tflite.call import TfliteCall, any_order, as_stored, moves, spatial
from autotune.models.tflite.converters import CONVERTERS
from autotune.models.tflite.converters.elementwise import activated
from autotune.models.tflite.converters.sizes import on_open_sizes
from autotune.models.tflite.converters.spectra import IMAGINARY, TAKE_COMPLEX
from autotune.models.tflite.file import Subgraph, TfliteFile
from autotune.models.tflite.tensors import Tensor
from autotune.models.tflite.wiring import wired
from autotune.models.wiring import quoted
from autotune.ops import Shape
from autotune.ops.dtypes import FP32, DType

_FREE_CONSTANTS = 2**25
_CONSTANTS_PER_BYTE = 16
_DEEPEST = 8
_BY_THEIR_INPUT = ("ARG_", "CAST", "EQUAL", "NOT_EQUAL", "LESS", "GREATER", "WHERE")
"""How the kinds begin that compute in their input's type, and not in their result's."""


def _near_images(layers: Sequence[Layer], tensors: Mapping[str, Tensor]) -> set[int]:
    """The places of the layers that can work in any order of axes, and that lead to a layer on images or follow one."""
    free = [layer for layer in layers if layer.kind in any_order]

    def of_four_axes(names: Iterable[str]) -> set[str]:
        return {name for name in names if name and len(tensors[name].shape) == 4}

    images = of_four_axes(x for layer in layers if layer.kind in spatial for x in (*layer.inputs, *layer.outputs))
    for layer in reversed(free):
        images |= of_four_axes(layer.inputs) if images.intersection(layer.outputs) else set()
    for layer in free:
        images |= of_four_axes(layer.outputs) if images.intersection(layer.inputs) else set()
    return {layer.index for layer in free if images.intersection(layer.inputs)}


class TfliteWalk(Walk):
    allows_empty = True  # parts of shapes often are
    builder = TfliteBuilder

    def __init__(self, file: TfliteFile, net: Net, shapes: Mapping[str, Shape], axes: OpenShapes | None) -> None:
        self._file, self._depth, self._visits = file, 0, itertools.count(1)
        self.tensors, self._near_images = file.tensors, _near_images(net.layers, file.tensors)
        types = {name: self._type_of(name).name for name in (*shapes, *net.outputs)}
        super().__init__(net, CONVERTERS, shapes, types=types, axes=axes)
        self.build.most_constants = _FREE_CONSTANTS + _CONSTANTS_PER_BYTE * file.size
        for tensor in (self.tensors[name] for name in net.outputs if self.tensors[name].data is not None):
            self.build.charge(int(np.prod(tensor.shape)))
            self.values[tensor.name] = tensor.values()

    def routine(self, index: int) -> "_Routine":
        if self._depth >= _DEEPEST:
            raise InputError(f"{self.net.name!r} has subgraphs more than {_DEEPEST} deep; convert the model again")
        return _Routine(self, graph := self._file.called(index), wired(self._file, graph))

    def within(self, net: Net, values: dict[str, Value]) -> list[Value]:
        """The outputs of a subgraph's layers, which are added to the same graph. `values` has its inputs."""
        inner = copy.copy(self)
        inner.net, inner.values, inner._depth, inner._lost = net, values, self._depth + 1, set()
        inner._near_images = _near_images(net.layers, self.tensors)
        inner._wanted = {*net.outputs, *(name for layer in net.layers for name in layer.inputs)}
        self.unsupported |= unknown_kinds(net, CONVERTERS)
        check_node_count(next(self._visits))
        for layer in net.layers:
            check_node_count(next(self._visits))  # which bounds loops of constants too
            inner._read(layer)
        if inner._lost.intersection(net.outputs):
            raise UnsupportedError("that holds such layers")
        return [values[name] for name in net.outputs]

    def _type_of(self, name: str) -> DType:
        tensor = self.tensors[name]
        try:
            if tensor.type != "COMPLEX64":
                return tensor.dtype
        except UnsupportedError:
            pass
        raise tensor.fault(f"is an input or an output of {tensor.type.lower()}, and only real numbers can be")

    def _is_turned(self, layer: Layer) -> bool:
        """By the shapes that its operands have, since those that a file states may be wrong."""
        if layer.index not in self._near_images:
            return layer.kind in spatial
        values = [self.values.get(name) for name in layer.inputs]
        stored = (self.tensors[name].shape for name in layer.inputs if name and name not in self.values)
        shapes = [*stored, *(self.build.shape(x) for x in values if x is not None)]
        computed = (x for x in values if isinstance(x, str) and not self.build.dequantised(x))
        return {len(self.build.shape(x)) for x in computed} == {4} and max(map(len, shapes)) == 4

    def _convert(self, layer: Any) -> list[Value]:
        self.build.layer = layer.name
        readers = frozenset(reader.kind for name in layer.outputs for reader in self.net.readers[name])
        call = TfliteCall(self.build, layer, self.tensors, self.values, self._is_turned(layer), readers, self.routine)
        with blaming(f"{quoted(layer.name)} ({layer.kind})"):
            types = {self.tensors[name].type for name in (*layer.inputs, *layer.outputs) if name}
            if "COMPLEX64" in types and layer.kind not in TAKE_COMPLEX:
                if layer.kind not in moves:
                    raise UnsupportedError("of complex numbers")
                parts = {
                    name: self.values[IMAGINARY + name] for name in layer.inputs if IMAGINARY + name in self.values
                }
                imaginary = self._results(replace(call, values=ChainMap(parts, self.values)))
                self.values.update(zip((IMAGINARY + name for name in layer.outputs), imaginary, strict=False))
            return self._results(call)

    def _results(self, call: TfliteCall) -> list[Value]:
        build, layer = self.build, call.layer
        like = call.tensor(0) if layer.kind.startswith(_BY_THEIR_INPUT) else call.result
        build.arithmetic = FP32 if like.is_quantised else like.dtype
        known = on_open_sizes(build, call) if build.axes else None
        results = CONVERTERS.convert(layer.kind, build, call) if known is None else [known]
        if layer.kind == "RFFT2D":
            self.values[IMAGINARY + call.result.name] = results.pop()
        if layer.kind in as_stored and known is None:
            return results
        return [self._stored(call, y, self.tensors[name]) for y, name in zip(results, layer.outputs, strict=False)]

    def _stored(self, call: TfliteCall, y: Value, tensor: Tensor) -> Value:
        """A result in the file's type and order of axes."""
        build, kind, shape = self.build, call.layer.kind, self.build.shape(y)
        activation = 0 if "LSTM" in kind else call.get("FusedActivationFunction")
        y = activated(build, build.before_reshape(y) if activation else y, activation)
        if tensor.is_quantised and kind != "DENSIFY":
            y = build.quantize(y if kind in moves else build.before_reshape(y), *tensor.steps(), tensor.dtype)
        elif not holds_sizes(y):
            y = build.as_held(y, tensor.dtype)
        if not isinstance(y, str):
            build.charge(y.size)
        return call.in_file_order(build.reshape(y, shape))


class _Routine:
    """Its constants are read once for all the turns of a loop."""

    def __init__(self, walk: TfliteWalk, graph: Subgraph, net: Net) -> None:
        self.graph, self._walk, self._net = graph, walk, net
        names = {*net.outputs, *(name for layer in net.layers for name in (*layer.inputs, *layer.outputs) if name)}
        tensors = [walk.tensors[name] for name in names]
        self.has_open_sizes = any(None in (tensor.declared or ()) for tensor in tensors)
        stored = [tensor for tensor in tensors if tensor.data is not None]
        walk.build.charge(sum(math.prod(tensor.shape) for tensor in stored))
        self._constants: dict[str, Value] = {tensor.name: tensor.values() for tensor in stored}

    def _ending_at(self, results: Iterable[int]) -> Net:
        return pruned(replace(self._net, outputs=[self.graph.outputs[place] for place in results]))

    def reads(self, results: Iterable[int]) -> set[int]:
        net = self._ending_at(results)
        read = {*net.outputs, *(name for layer in net.layers for name in layer.inputs)}
        return {place for place, name in enumerate(self.graph.inputs) if name in read}

    def __call__(self, operands: Sequence[Value], results: Sequence[int] | None = None) -> list[Value]:
        if len(operands) != len(self.graph.inputs):
            raise ValueError(f"it gives {len(operands)} inputs to a subgraph that takes {len(self.graph.inputs)}")
        net = self._ending_at(range(len(self.graph.outputs)) if results is None else results)
        return self._walk.within(net, self._constants | dict(zip(self.graph.inputs, operands, strict=True)))
