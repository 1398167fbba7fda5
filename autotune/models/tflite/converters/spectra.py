"""The Fourier transform of an audio model's frames, as two matrix products. A complex tensor is two real ones."""

from collections.abc import Sequence

import numpy as np

from autotune.models import formulas
from autotune.models.builder import Builder, Span, Value
from autotune.models.converters import UnsupportedError
from autotune.models.layered.call import LayerBuilder
from autotune.models.tflite.call import TfliteCall, converts

IMAGINARY = "\x01"
"""Before a tensor's name, which is that of its real part."""
TAKE_COMPLEX = ("RFFT2D", "COMPLEX_ABS", "REAL", "IMAG", "CAST", "SHAPE")


def part_of(call: TfliteCall, *, imaginary: bool) -> Value:
    return call.values[IMAGINARY + call.tensor(0).name] if imaginary else call.stored(0)


@converts("RFFT2D")
def _transform(build: LayerBuilder, call: TfliteCall) -> Sequence[Value]:
    x, (rows, length) = call[0], call.numbers(1)
    if rows != 1 or length < 1:
        raise UnsupportedError("along two axes")
    rank, count = len(build.shape(x)), min(build.shape(x)[-1], length)
    x = build.take(build.take(x, rank - 2, Span(0, 1)), rank - 1, Span(0, count))
    build.charge(4 * count * length)
    turns = np.outer(np.arange(length // 2 + 1), np.arange(count)) % length
    angles = np.arange(length) * (-2 * np.pi / length)
    return [formulas.dense(build, x, wave(angles).astype(np.float32)[turns]) for wave in (np.cos, np.sin)]


@converts("REAL IMAG")
def _part(build: Builder, call: TfliteCall) -> Value:
    return part_of(call, imaginary=call.layer.kind == "IMAG")


@converts("COMPLEX_ABS")
def _magnitude(build: Builder, call: TfliteCall) -> Value:
    squares = (formulas.unary(build, "square", part_of(call, imaginary=flag)) for flag in (False, True))
    return build.add("sqrt", build.add("add", *squares))
