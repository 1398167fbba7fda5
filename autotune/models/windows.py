"""What the formats' windows over images share: their padding, resizing and transposed convolution."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autotune.errors import naming
from autotune.models.builder import Builder, Span, Value
from autotune.models.formulas import depth_to_space
from autotune.ops import Array
from autotune.ops.catalogue import problem_for
from autotune.ops.dims import FixedSizeError, are_fixed, exact_quotient, most
from autotune.ops.operators.resize import positions, resize_taps
from autotune.ops.shapes import check_size

_MOST_PHASES = 16
_LONGEST_COMPARED = 2**20  # positions along an axis
_DRIFT = 2**-16  # of a pixel: a blend of noise then moves by up to 1e-4


class Padding(NamedTuple):
    """For rows and columns."""

    before: Sequence[int]
    after: Sequence[int]


def spans(kernel: Sequence[int], dilation: Sequence[int]) -> list[int]:
    return [(taps - 1) * gap + 1 for taps, gap in zip(kernel, dilation, strict=True)]


def same_totals(image: Sequence[int], span: Sequence[int], stride: Sequence[int]) -> list[int]:
    """The padding that makes the result ceil(size / stride) long. It is negative where the stride skips the end."""
    return [
        (size - 1) // step * step + reach - size if are_fixed(size) or reach > 1 or step > 2 else 0  # -1 crops nothing
        for size, reach, step in zip(image, span, stride, strict=True)
    ]


def halved(totals: Sequence[int], *, odd_after: bool) -> Padding:
    """A total below zero is no padding."""
    smaller, larger = [most(total, 0) // 2 for total in totals], [most(total + 1, 0) // 2 for total in totals]
    return Padding(smaller, larger) if odd_after else Padding(larger, smaller)


def scaled_size(size: int, scale: float) -> int:
    """Rounded down from a product in fp32, where 10 · 0.7 is 7. An open size takes only a scale of few bits."""
    if are_fixed(size):
        return int(np.float32(size) * np.float32(scale))
    numerator, denominator = float(scale).as_integer_ratio()
    if numerator > 256 or (numerator > 1 and size * numerator > 2**24):
        raise FixedSizeError(f"a resize scales an open size by {scale:g}")
    return size * numerator // denominator


def size_ratio(new: int, old: int) -> float:
    """Infinity stands for a ratio of open sizes."""
    if are_fixed(new, old):
        return new / old
    return factor if isinstance(factor := exact_quotient(new, old), int) else math.inf


def resize(build: Builder, x: Value, steps: Sequence[float] = (), **attributes: Any) -> Value:
    """As an engine that works out its positions in fp32: by multiplying by `steps`, or else by dividing by the scales.

    The problem says so only where it changes the result, so that elsewhere all formats give one key.
    """
    image, in_fp32 = build.shape(x)[2:], attributes | {"fp32": True, "steps": steps}
    if not are_fixed(*image, *attributes["size"]) or max(attributes["size"], default=0) > _LONGEST_COMPARED:
        return build.add("resize", x, **in_fp32)
    with naming(f"layer {build.layer!r}"):
        problems = [problem_for("resize", [build.shape(x)], given) for given in (attributes, in_fp32)]
    for axis, (old, new) in enumerate(zip(image, attributes["size"], strict=True)):
        if attributes["mode"] == "nearest":
            differs = np.not_equal(*(resize_taps(problem, axis)[0] for problem in problems)).any()
        else:
            differs = (
                new % old and old % new and abs(np.subtract(*(positions(p, axis) for p in problems))).max() > _DRIFT
            )
        if differs:
            return build.add("resize", x, **in_fp32)
    return build.add("resize", x, **attributes)


def resize_by_steps(
    build: Builder,
    x: Value,
    size: Sequence[int],
    scales: Sequence[float],
    mode: str,
    corners: bool = False,
    **method: Any,
) -> Value:
    """As torch, ncnn and TNN do. Their nearest pixel takes no notice of aligned corners."""
    coordinates = "asymmetric" if mode == "nearest" else "align_corners" if corners else "half_pixel"
    if not are_fixed(*build.shape(x)[2:], *size):  # by a power of two, a product and a quotient are the same
        ratios = [exact_quotient(new, old) for new, old in zip(size, build.shape(x)[2:], strict=True)]
        if mode == "nearest" and not all(ratio in (1, 2, 4, 8, 16, 32) for ratio in ratios):
            raise FixedSizeError(f"layer {build.layer!r} rounds its positions in a way that depends on its sizes")
        return resize(build, x, (), size=size, scales=scales, mode=mode, **{"coordinates": coordinates} | method)
    steps = [1 / scale for scale in scales]
    if coordinates == "align_corners":
        steps = [(old - 1) / max(new - 1, 1) for old, new in zip(build.shape(x)[2:], size, strict=True)]
    return resize(build, x, steps, size=size, scales=scales, mode=mode, **{"coordinates": coordinates} | method)


def conv_transpose(
    build: Builder,
    x: Value,
    weights: Array,
    bias: Array | None,
    *,
    stride: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    crop: Sequence[int],
    size: Sequence[int],
    scales: Array | None = None,
) -> Value:
    """The `size` rows and columns that follow the first `crop` of the full result. Weights are in, out/groups, H, W.
    With `scales`, one for each output channel, they are signed bytes.

    Along one axis, with stride s, full[q·s + r] = Σ x[q − t] · w[t·s + r] over the taps t. For each phase r that is a
    convolution of stride 1, so no zero is ever put between the input's pixels and multiplied.
    """
    filters = _phase_filters(weights, stride, dilation, groups)
    before, after, starts = [], [], []
    for length, taps, step, first, count in zip(build.shape(x)[2:], filters.shape[2:], stride, crop, size, strict=True):
        before.append(max(taps - 1 - first // step, 0))
        after.append(max((first + count - 1) // step - (length - 1), 0))
        starts.append(first - (taps - 1 - before[-1]) * step)
    # A sub-pixel's channels are best kept together, to move as whole vectors, but a group's outputs have to be.
    # So a depthwise layer of few phases, whose groups would not fill a vector either, is a convolution for each phase.
    phases = stride[0] * stride[1]
    by_phase = groups > 1 and weights.shape[:2] == (groups, 1) and phases <= _MOST_PHASES
    together = groups == 1 or by_phase
    orders, parts = np.arange(len(filters)).reshape(-1, phases if together else 1).T, []
    for order in orders if by_phase else [orders.ravel()]:
        own: Value = filters[order]
        if scales is not None:
            steps = np.repeat(scales, phases)[order].reshape(-1, 1, 1, 1)
            own = build.dequantize(filters[order].astype(np.int8), steps, np.zeros(()))
        y = build.add("conv2d", x, own, padding=(*before, *after), groups=groups)
        parts.append(y if bias is None else build.add("add", y, build.per_channel(np.repeat(bias, phases)[order], y)))
    y = depth_to_space(build, build.concat(parts, 1), stride[0], stride[1], channels_first=not together)
    for axis, (start, count) in enumerate(zip(starts, size, strict=True), start=2):
        y = build.take(y, axis, Span(start, count))
    return y


def _phase_filters(weights: Array, stride: Sequence[int], dilation: Sequence[int], groups: int) -> Array:
    inputs, outputs, *kernel = weights.shape
    reach = spans(kernel, dilation)
    rows, columns = (-(-span // step) for span, step in zip(reach, stride, strict=True))
    shape = inputs, outputs, rows * stride[0], columns * stride[1]
    check_size(shape)
    spread = np.zeros(shape, np.result_type(weights, np.float32))
    spread[:, :, : reach[0] : dilation[0], : reach[1] : dilation[1]] = weights
    phases = spread.reshape(groups, inputs // groups, outputs, rows, stride[0], columns, stride[1])
    return phases.transpose(0, 2, 4, 6, 1, 3, 5)[..., ::-1, ::-1].reshape(-1, inputs // groups, rows, columns)
