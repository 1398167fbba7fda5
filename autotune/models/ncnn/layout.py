"""Which arrays each kind of layer keeps in the `.bin`, in their order. That follows from its parameters alone."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from autotune.models.layered.layer import Layer

CONVOLUTIONS = ("Convolution", "ConvolutionDepthWise", "Convolution1D", "ConvolutionDepthWise1D")
DECONVOLUTIONS = ("Deconvolution", "DeconvolutionDepthWise", "Deconvolution1D", "DeconvolutionDepthWise1D")
GATES = {"LSTM": (4, 4), "GRU": (3, 4), "RNN": (1, 1)}
"""For each hidden unit, the rows of weights and the biases."""
OPEN = -233
"""What ncnn writes for a value that is not given."""

_INT8_FLAG = dict.fromkeys(("Convolution", "ConvolutionDepthWise", "InnerProduct", "LSTM", "GRU", "RNN"), 8)
_INT8_FLAG |= dict.fromkeys(("Gemm", "MultiHeadAttention", "Embed"), 18)


class Slot(NamedTuple):
    name: str
    """The scales of int8 weights are called as those are, with ".scales" after it."""
    length: int
    tagged: bool = False
    """Whether four bytes that tell its type come first. Otherwise it is fp32."""


def int8_term(layer: Layer) -> int:
    return layer.integer(_INT8_FLAG[layer.kind]) if layer.kind in _INT8_FLAG else 0


def memory_shape(layer: Layer) -> tuple[int, ...]:
    """The blob of a MemoryData layer: as many axes as the last size that is given asks for."""
    w, h, d, c = (layer.integer(key) for key in (0, 1, 11, 2))
    return (c, d, h, w) if d else (c, h, w) if c else (h, w) if h else (w or 1,)


def bias_shape(layer: Layer) -> tuple[int, int] | None:
    """The constant addend of a Gemm layer."""
    rows, columns = layer.integer(7), layer.integer(8)
    shapes = {0: (1, 1), 1: (rows, 1), 2: (rows, 1), 3: (rows, columns), 4: (1, columns)}
    return shapes.get(layer.integer(10)) if layer.integer(6) else None


def slots(layer: Layer) -> list[Slot]:
    found = list(_slots(layer))
    for slot in found:
        if slot.length < 0:
            raise layer.malformed(f"it states {slot.length} values for its {slot.name}")
    return [slot._replace(length=int(slot.length)) for slot in found if slot.length]


def _slots(layer: Layer) -> Iterator[Slot]:
    number = layer.integer
    if (layer.kind in CONVOLUTIONS and not number(19)) or (layer.kind in DECONVOLUTIONS and not number(28)):
        yield from _product(layer, number(6), bool(number(5)))
    match layer.kind:
        case "InnerProduct":
            yield from _product(layer, number(2), bool(number(1)))
        case "Embed":
            yield Slot("weights", number(3), True)
            yield Slot("bias", number(0) * bool(number(2)))
            yield Slot("weights.scales", bool(int8_term(layer)))
        case "BatchNorm":
            yield from (Slot(name, number(0)) for name in ("scale", "mean", "variance", "bias"))
        case "Scale" if number(0) != OPEN:
            yield from (Slot("scale", number(0)), Slot("bias", number(0) * bool(number(1))))
        case "Bias":
            yield Slot("bias", number(0))
        case "PReLU":
            yield Slot("slope", number(0))
        case "Normalize":
            yield Slot("scale", number(3))
        case "Padding":
            yield Slot("values", number(6))
        case "InstanceNorm" | "LayerNorm" if number(2, 1):
            yield from (Slot("scale", number(0)), Slot("bias", number(0)))
        case "RMSNorm" if number(2, 1):
            yield Slot("scale", number(0))
        case "GroupNorm" if number(3, 1):
            yield from (Slot("scale", number(1)), Slot("bias", number(1)))
        case "MemoryData":
            yield Slot("values", math.prod(memory_shape(layer)), number(21, 1) == 0)
        case "Quantize":
            yield Slot("scale", number(0, 1))
        case "Dequantize":
            yield from (Slot("scale", number(0, 1)), Slot("bias", number(1)))
        case "Requantize":
            yield from (Slot("scale", number(0, 1)), Slot("new scale", number(1, 1)), Slot("bias", number(2)))
        case "Gemm":
            yield from _gemm(layer)
        case "MultiHeadAttention":
            yield from _attention(layer)
        case "LSTM" | "GRU" | "RNN":
            yield from _recurrent(layer)


def _product(layer: Layer, count: int, has_bias: bool) -> Iterator[Slot]:
    outputs, term = layer.integer(0), int8_term(layer)
    yield Slot("weights", count, True)
    yield Slot("bias", outputs * has_bias)
    if term:
        per_group = layer.integer(7, 1) if term % 100 == 1 else 1
        yield Slot("weights.scales", per_group if layer.kind == "ConvolutionDepthWise" else outputs)
        yield Slot("input scale", 1)
        yield Slot("output scale", term > 100 and layer.kind != "InnerProduct")


def _gemm(layer: Layer) -> Iterator[Slot]:
    rows, columns, depth = (layer.integer(key) for key in (7, 8, 9))
    has_a, has_b = bool(layer.integer(4)), bool(layer.integer(5))
    yield Slot("A", rows * depth * has_a, True)
    yield Slot("B", columns * depth * has_b, True)
    yield Slot("C", math.prod(bias_shape(layer) or (0,)), True)
    if int8_term(layer):
        yield from (Slot("A.scales", rows * has_a), Slot("B.scales", has_b))


def _attention(layer: Layer) -> Iterator[Slot]:
    width = layer.positive(0)
    features = layer.integer(2) // width
    for name, depth in (("query", features), ("key", layer.integer(3, width)), ("value", layer.integer(4, width))):
        yield from (Slot(name, width * depth, True), Slot(f"{name} bias", width))
    yield from (Slot("output", features * width, True), Slot("output bias", features))
    if int8_term(layer):
        yield from (Slot(f"{name}.scales", width) for name in ("query", "key", "value"))
        yield Slot("output.scales", 1)


def _recurrent(layer: Layer) -> Iterator[Slot]:
    outputs, directions = layer.integer(0), 2 if layer.integer(2) == 2 else 1
    hidden, (gates, biases) = layer.integer(3, outputs), GATES[layer.kind]
    yield Slot("weights", layer.integer(1), True)
    yield Slot("bias", directions * biases * hidden, True)
    yield Slot("recurrent", directions * gates * hidden * outputs, True)
    yield Slot("projection", directions * hidden * outputs * (hidden != outputs), True)
    if int8_term(layer):
        yield from (Slot(f"{name}.scales", directions * gates * hidden) for name in ("weights", "recurrent"))
