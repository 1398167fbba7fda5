"""The table of converters, and how they read lists and ranks."""

from autotune.models.builder import Builder, Value
from autotune.models.converters import Converters, UnsupportedError
from autotune.models.layered.call import LayerCall
from autotune.models.layered.layer import Layer

converts = Converters(("ReLU", "Relu", "ReLU6", "Relu6", "PReLU", "Clip", "Elu", "Selu", "GELU", "Swish", "HardSwish"))


def lists(layer: Layer, position: int, count: int) -> list[list[int]]:
    """`count` lists one after another, each written as its length and then its items."""
    found = []
    for _ in range(count):
        length = layer.integer(position)
        if length and not 0 < length < len(layer.settings) - position:
            raise layer.malformed(f"parameter {position} starts a list of {length} that is not there")
        found.append([layer.integer(position + 1 + item) for item in range(length)])
        position += 1 + length
    return found


def rest(layer: Layer, position: int) -> list[int]:
    return [layer.integer(key) for key in range(position, len(layer.settings))]


def with_rank(build: Builder, x: Value, rank: int) -> Value:
    """Early TNN kept four axes for every blob, so its files count on axes of size 1 after a dense layer's two."""
    shape = build.shape(x)
    if len(shape) > rank:
        raise build.misfit(f"it takes {rank} axes, not {len(shape)}")
    return build.reshape(x, (*shape, *[1] * (rank - len(shape))))


def numbers(call: LayerCall, index: int) -> list[int]:
    """An input that has to be known before the model runs."""
    value = call[index]
    if isinstance(value, str):
        raise UnsupportedError("with computed sizes")
    return [int(number) for number in value.flat]
