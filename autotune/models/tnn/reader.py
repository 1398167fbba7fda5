"""From a `.tnnproto` file to a graph with random weights."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from autotune.errors import InputError
from autotune.graph import Graph
from autotune.models.layered.layer import Layer
from autotune.models.layered.net import Net, ending_at, missing_blob, pruned, without_head
from autotune.models.layered.walk import Walk
from autotune.models.sizes import InputShapes, resolve_shapes
from autotune.models.tnn.converters import CONVERTERS
from autotune.models.tnn.proto import Proto, parse_proto
from autotune.models.wiring import in_order, quoted

_ANCHORS = ("PriorBox",)
_HEADS = ("DetectionOutput", "DetectionPostProcess", "NonMaxSuppression", "Proposal", "ROIPooling", "RoiAlign")
_TAKE_CONSTANTS = {"Add", "Sub", "Mul", "Div", "Maximum", "Minimum", "SquaredDifference", "Greater", "Less", "Equal"}


def read_tnn(path: Path, input_shapes: InputShapes | None = None, wanted: Sequence[str] = ()) -> Graph:
    proto = parse_proto(path)
    _check_blobs(path, proto)
    layers = _without_hidden_sizes(in_order(proto.layers, proto.inputs), proto)
    net = pruned(without_head(ending_at(Net(path.stem, layers, proto.outputs), wanted), _HEADS, _ANCHORS))
    walk = Walk(net, CONVERTERS, resolve_shapes(proto.inputs, input_shapes), types=proto.types)
    graph = walk.run()
    notes = ["A .tnnproto holds no weights and its .tnnmodel is not read, so the weights are random"]
    notes = notes if walk.weights.made_up else []
    if proto.is_int8:
        notes.append("Warning: the model is int8 and is read as its float equivalent, so its times are those of fp32")
    graph.notes[:0] = notes
    return graph


def _check_blobs(path: Path, proto: Proto) -> None:
    """A blob that no layer makes is a constant in the .tnnmodel, but some operands are never constants."""
    made = {*proto.inputs, *(blob for layer in proto.layers for blob in layer.outputs)}
    for blob in (blob for blob in proto.outputs if blob not in made):
        raise InputError(
            f"no layer of {str(path)!r} makes its output {quoted(blob)}; it may be cut off, so download it again"
        )
    for layer in proto.layers:
        if layer.kind in ("Convolution", "Pooling", "ReLU") and layer.inputs and layer.inputs[0] not in made:
            raise missing_blob(layer, layer.inputs[0])


def _without_hidden_sizes(layers: Sequence[Layer], proto: Proto) -> list[Layer]:
    """Drop the operands that are computed from constants in the .tnnmodel, where the layer can do without them.

    Exporters work out an LSTM's zero states, and the targets of reshapes and resizes, from shapes and such constants.
    A layer whose own parameters state its target needs none of that, and neither does one with a random operand.
    """
    data, known = set(proto.inputs), set(proto.inputs)
    result = []
    for layer in layers:
        hidden = [blob for blob in layer.inputs[1:] if blob not in known or blob in data]
        if layer.kind == "LSTMONNX":
            layer = replace(layer, inputs=layer.inputs[:1] + layer.inputs[4:] * data.issuperset(layer.inputs[4:]))
        elif hidden and _states_its_target(layer):
            layer = replace(layer, inputs=layer.inputs[:1])
        elif layer.kind in _TAKE_CONSTANTS and len(layer.inputs) == 2:
            first, second = layer.inputs
            if first in data and second not in known:
                layer = replace(layer, inputs=(first,), settings={0: "1"})
            elif second in data and first not in known:
                layer = replace(layer, inputs=(second,), settings={0: "0"})
        if layer.kind != "Shape" and data.intersection(layer.inputs):
            data.update(layer.outputs)
            known.update(layer.outputs)
        elif known.issuperset(layer.inputs) and len(layer.inputs) > (layer.kind in (*_TAKE_CONSTANTS, "Gather")):
            known.update(layer.outputs)
        result.append(layer)
    return result


def _states_its_target(layer: Layer) -> bool:
    if layer.kind == "Upsample":
        return layer.real(1) > 0 or layer.integer(4) > 0
    return layer.kind == "Reshape" and layer.integer(2) > 0
