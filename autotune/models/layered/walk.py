"""Converts a net's layers one by one, and gathers all that cannot be converted into one refusal."""

from collections.abc import Collection, Mapping

from autotune.errors import InputError
from autotune.graph import Graph
from autotune.models.axes import OpenShapes
from autotune.models.builder import Value
from autotune.models.converters import Converters, UnsupportedError, blaming
from autotune.models.files import check_node_count
from autotune.models.layered.call import LayerBuilder, LayerCall
from autotune.models.layered.layer import Layer
from autotune.models.layered.net import Net
from autotune.models.layered.weights import Stored, Weights
from autotune.models.wiring import printable, quoted
from autotune.ops import Shape
from autotune.ops.dtypes import FP32, find_dtype


class UnsupportedLayersError(InputError):
    def __init__(self, net: Net, kinds: Collection[str]) -> None:
        super().__init__(
            f"{net.name!r} has unsupported layers: {', '.join(sorted(kinds))}; "
            "convert the model without them, or give the ONNX file that it was made from"
        )


def unknown_kinds(net: Net, converters: Converters) -> set[str]:
    return {printable(layer.kind) for layer in net.layers if layer.kind not in converters}


class Walk:
    allows_empty = False
    """Whether a layer may make a tensor with no values."""
    builder = LayerBuilder

    def __init__(
        self,
        net: Net,
        converters: Converters,
        shapes: Mapping[str, Shape],
        stored: Stored | None = None,
        *,
        blank: bool = False,
        types: Mapping[str, str] | None = None,
        axes: OpenShapes | None = None,
    ) -> None:
        """`types` are those of the inputs and the outputs that are not float32."""
        self.net, self.converters = net, converters
        self.build = self.builder(net.name, axes)
        self.types = {name: find_dtype(dtype) for name, dtype in (types or {}).items()}
        self.values = {x: self.build.input(x, shape, self.types.get(x, FP32)) for x, shape in shapes.items()}
        self.unsupported = unknown_kinds(net, converters)
        self.weights = Weights(self.build.graph, stored, blank=blank or bool(self.unsupported))
        self.done = 0
        """How many layers have been read."""
        self._wanted = {*net.outputs, *(blob for layer in net.layers for blob in layer.inputs)}
        self._lost: set[str] = set()
        """The blobs downstream of an unsupported layer."""

    def run(self) -> Graph:
        try:
            for layer in self.net.layers:
                self._read(layer)
                self.done += 1
        except InputError:
            if not self.unsupported:  # otherwise that list is the more useful of the two
                raise
        if self.unsupported:
            raise UnsupportedLayersError(self.net, self.unsupported)
        outputs = {blob: self.values[blob] for blob in self.net.outputs}
        if not outputs:
            raise InputError(f"{self.net.name!r} has no layer that makes an output; convert the model again")
        graph = self.build.finish(outputs, self.types)
        graph.notes[:0] = self.net.notes
        return graph

    def _read(self, layer: Layer) -> None:
        if layer.kind not in self.converters or self._lost.intersection(layer.inputs):
            self._lost.update(layer.outputs)
            return
        try:
            results = self._convert(layer)
        except UnsupportedError as error:
            self.unsupported.add(f"{layer.kind} {error}")
            self._lost.update(layer.outputs)
            return
        if self._wanted.intersection(layer.outputs[len(results) :]):
            raise layer.malformed(f"it has {len(layer.outputs)} outputs, where it makes {len(results)}")
        if not self.allows_empty and any(0 in self.build.shape(result) for result in results):
            raise self.build.misfit("it leaves no output")
        self.values.update(zip(layer.outputs, results, strict=False))
        check_node_count(len(self.build.graph.nodes))

    def _convert(self, layer: Layer) -> list[Value]:
        self.build.layer = layer.name
        self.weights.begin(layer)
        readers = frozenset(reader.kind for blob in layer.outputs for reader in self.net.readers[blob])
        inputs = [self.values.get(blob) for blob in layer.inputs]
        wanted = [blob in self._wanted for blob in layer.outputs]
        call = LayerCall(layer, inputs, self.weights, wanted, readers, bool(readers & self.converters.activations))
        with blaming(f"{quoted(layer.name)} ({layer.kind})"):
            return self.converters.convert(layer.kind, self.build, call)
