"""The table of converters, and how they count axes."""

from autotune.models.builder import Builder, Value
from autotune.models.converters import Converters

converts = Converters(("ReLU", "PReLU", "Clip", "ELU", "CELU", "SELU", "GELU", "Swish", "HardSwish", "Mish"))


def blob_axis(build: Builder, x: Value, axis: int) -> int:
    """Our axis for one of ncnn's, which counts without the batch."""
    return build.axis(axis, len(build.shape(x)) - 1) + 1


def with_rank(build: Builder, x: Value, rank: int) -> Value:
    """The blob with axes of size 1 ahead of its own, which is how ncnn sees a row or a matrix as an image."""
    batch, *sizes = build.shape(x)
    if len(sizes) >= rank:
        raise build.misfit(f"it takes a blob of {rank - 1} axes, not {len(sizes)}")
    return build.reshape(x, (batch, *[1] * (rank - 1 - len(sizes)), *sizes))


def with_channels(build: Builder, x: Value) -> Value:
    """To a layer that goes by channels, a row or a matrix is one channel."""
    return with_rank(build, x, max(len(build.shape(x)), 4))
