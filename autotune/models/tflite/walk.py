"""The walk over a TFLite file's operators, with what they all share: fused activations, scales, and the order of axes.

Our images have the axes N, C, H, W, and lie in memory as the file's do. So the transposes around each layer are views,
and those between two layers cancel.
"""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autotune.models.axes import OpenShapes
from autotune.models.builder import Value, holds_sizes
from autotune.models.converters import UnsupportedError, blaming
from autotune.models.layered.layer import Layer
from autotune.models.layered.net import Net
from autotune.models.layered.walk import Walk
from autotune.models.tflite.call import TfliteCall, any_order, moves, spatial
from autotune.models.tflite.converters import CONVERTERS
from autotune.models.tflite.converters.elementwise import activated
from autotune.models.tflite.converters.sizes import on_open_sizes
from autotune.models.tflite.converters.spectra import IMAGINARY, TAKE_COMPLEX
from autotune.models.tflite.file import TfliteFile
from autotune.models.tflite.tensors import Tensor
from autotune.models.wiring import quoted
from autotune.ops import Shape
from autotune.ops.dtypes import FP32, DType

_FREE_CONSTANTS = 2**25
_CONSTANTS_PER_BYTE = 16
_BY_THEIR_INPUT = ("ARG_", "CAST", "EQUAL", "NOT_EQUAL", "LESS", "GREATER")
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

    def __init__(self, file: TfliteFile, net: Net, shapes: Mapping[str, Shape], axes: OpenShapes | None) -> None:
        self.tensors, self._near_images = file.tensors, _near_images(net.layers, file.tensors)
        types = {name: self._type_of(name).name for name in (*shapes, *net.outputs)}
        super().__init__(net, CONVERTERS, shapes, types=types, axes=axes)
        self.build.most_constants = _FREE_CONSTANTS + _CONSTANTS_PER_BYTE * file.size
        for tensor in (self.tensors[name] for name in net.outputs if self.tensors[name].data is not None):
            self.build.charge(int(np.prod(tensor.shape)))
            self.values[tensor.name] = tensor.values()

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
        call = TfliteCall(self.build, layer, self.tensors, self.values, self._is_turned(layer), readers)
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
