"""From a `.param` file, and the `.bin` beside it, to a graph."""

import os
from collections.abc import Sequence
from pathlib import Path

from autotune.errors import InputError
from autotune.graph import Graph
from autotune.models.files import check_file
from autotune.models.layered.layer import Layer
from autotune.models.layered.net import Net, ending_at, missing_blob, pruned, without_head
from autotune.models.layered.walk import UnsupportedLayersError, Walk, unknown_kinds
from autotune.models.ncnn.converters import CONVERTERS
from autotune.models.ncnn.inputs import input_sizes
from autotune.models.ncnn.layout import int8_term, slots
from autotune.models.ncnn.param import parse_param
from autotune.models.ncnn.weights_file import WeightsFile
from autotune.models.sizes import InputShapes
from autotune.models.wiring import in_order

_INT8_IN_FLOATS = ("Gemm", "MultiHeadAttention", "LSTM", "GRU", "RNN")
_ANCHORS = ("PriorBox",)
_HEADS = {"DetectionOutput", "YoloDetectionOutput", "Yolov3DetectionOutput"}
_HEADS |= {"Proposal", "ROIPooling", "ROIAlign", "PSROIPooling"}


def read_ncnn(path: Path, input_shapes: InputShapes | None = None, wanted: Sequence[str] = ()) -> Graph:
    layers, notes = parse_param(path)
    inputs = [layer for layer in layers if layer.kind == "Input" and layer.outputs]
    if not inputs:
        raise InputError(f"{str(path)!r} has no Input layer; convert the model again")
    net = wired(path.stem, layers, wanted)
    unknown = unknown_kinds(net, CONVERTERS)
    try:
        shapes, size_notes = input_sizes(net, inputs, input_shapes)
    except InputError as error:
        if unknown and not isinstance(error, UnsupportedLayersError):
            raise UnsupportedLayersError(net, unknown) from None
        raise

    notes += size_notes
    weights_path = path.with_suffix(".bin")
    types = {blob: "int32" for layer in net.layers if layer.kind == "Embed" for blob in layer.inputs}
    has_weights = any(map(slots, layers))
    if has_weights and not unknown and os.path.lexists(weights_path):  # an unknown layer's share is unknown too
        check_file(weights_path, "weights file")
        with weights_path.open("rb") as file:
            weights = WeightsFile(weights_path, file, layers)
            graph = Walk(net, CONVERTERS, shapes, weights.array, types=types).run()
    else:
        graph = Walk(net, CONVERTERS, shapes, types=types).run()
        if has_weights:
            notes.append(f"There is no {weights_path.name!r} beside the model, so its weights are random")
    if kinds := sorted({layer.kind for layer in net.layers if int8_term(layer) and layer.kind in _INT8_IN_FLOATS}):
        notes.append(f"Warning: the int8 layers of the kinds {', '.join(kinds)} run in fp32, and round no input")
    graph.notes[:0] = notes
    graph.open_axes = {name: (2, 3) for name, shape in shapes.items() if len(shape) == 4}  # as in ncnn itself
    return graph


def wired(name: str, layers: Sequence[Layer], wanted: Sequence[str] = ()) -> Net:
    """The outputs are the blobs that nothing reads. Benchmark files gather theirs in a Noop, to name them as one."""
    made = {blob for layer in layers for blob in layer.outputs}
    read = {blob for layer in layers for blob in layer.inputs}
    for layer in layers:
        for blob in (blob for blob in layer.inputs if blob not in made):
            raise missing_blob(layer, blob)
    ordered = [layer for layer in in_order(layers) if layer.kind != "Input"]
    outputs: list[str] = []
    for layer in ordered:
        unread = [blob for blob in layer.outputs if blob not in read]
        if layer.kind == "Noop" and len(layer.inputs) > len(layer.outputs) == len(unread):
            outputs += layer.inputs
        else:
            outputs += unread
    return pruned(without_head(ending_at(Net(name, ordered, outputs), wanted), _HEADS, _ANCHORS))
