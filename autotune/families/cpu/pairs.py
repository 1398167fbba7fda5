"""What the products of `pairs.h` share: scaling their weights, and arranging those for Winograd's inner product."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from autotune.backends.cpu.device import CpuDevice
from autotune.families.common.products import (
    Product,
    describe_preactivation,
    describe_window,
    is_pointwise,
    is_windowed,
    pointwise_input,
    product_axes,
)
from autotune.families.constraints import ceil_div
from autotune.families.space import Columns
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem

WIDEST_VECTOR = 16
FLOATS_AT_ONCE = 1 << 17  # which stay in the cache through the passes over them


HEADER = 4  # as in paired_tile.h
MOST_RUNS = 16  # of selected channels, each of which has its own code


def _period(lanes: int) -> int:
    return 6 if lanes == WIDEST_VECTOR else 8


def in_periods(terms: Any, lanes: int) -> Any:
    return ceil_div(terms, _period(lanes)) * _period(lanes)


def scaled_words(terms: int, lanes: int) -> int:
    """A row in whole vectors, and then a line for its scale and its sum."""
    return ceil_div(in_periods(terms, lanes), lanes) * lanes + 16


def scaled_row(terms: int, lanes: int) -> int:
    """What that takes at most in whole chunks of the scratch."""
    chunk = 48 if lanes == WIDEST_VECTOR else 16
    return ceil_div(scaled_words(terms, lanes), chunk) * chunk


def _runs(problem: Problem) -> list[tuple[int, int, int]]:
    """Of selected channels: the first and the end among them, and how much further on they lie in the input."""
    starts, counts = problem["runs"][::2], problem["runs"][1::2]
    spans = pairwise((0, *accumulate(counts)))
    return [(first, end, start - first) for start, (first, end) in zip(starts, spans, strict=True)]


def _is_gathered(problem: Problem) -> bool:
    """A run's vector begins before the run, so that must be inside the input."""
    runs = _runs(problem) if problem.op == "selected_conv2d" else []
    return 0 < len(runs) <= MOST_RUNS and all(gap >= 0 for *_, gap in runs)


def scaled_product(problem: Problem) -> Product | None:
    """With a window's taps as further inputs. None for what these kernels cannot read."""
    is_copied = is_windowed(problem) and problem.shapes[0][1] % WIDEST_VECTOR == 0
    if not (is_copied or is_pointwise(problem) or _is_gathered(problem) or problem.op == "preact_conv2d"):
        return None
    product = Product.of(problem)
    return replace(product, taps=1, inputs=product.depth) if product.groups == 1 else None


def as_matrix(weights: Array) -> Array:
    """(depth, outputs), whose depth runs over a window's (row, column, channel)."""
    return weights if weights.ndim == 2 else weights.transpose(0, 2, 3, 1).reshape(len(weights), -1).T


def input_gains(weights: Array) -> Array:
    """Powers of two, at most 1, that move the size of each input's weights to the input. A large value with small
    weights would else cost its partner in a pair the digits. Whole weights stay whole when divided by them."""
    step, sizes = ceil_div(FLOATS_AT_ONCE, len(weights)), np.zeros(len(weights), np.float32)
    with np.errstate(all="ignore"):
        for first in range(0, weights.shape[1], step):
            part = np.abs(weights[:, first : first + step])
            if not (totals := part.sum(0)).max() < 2.0**60:
                return np.ones_like(sizes)
            sizes += np.einsum("kc,c->k", part, 1 / np.maximum(totals, 2.0**-100))
        return np.where(sizes > 0, 2 ** np.rint(np.log2(sizes / sizes.max())).clip(-60), 0).astype(np.float32)


def column_scales(terms: Array, depth: int) -> Array | None:
    """Powers of two near the mean size of each column, and 0 for one of zeros. One with a few large weights gets a
    larger scale, nearer to its norm, or they would drown the columns that they are added to.

    None for whole numbers, which are multiplied plainly so that their sums stay exact, and for infinities."""
    sizes = (absolute := np.abs(terms)).sum(0) * np.float32(1.41 / depth)
    if not sizes.max() < 2.0**100 or all((x == np.rint(x)).all() for x in (terms[0], terms)):
        return None
    mean, peak = np.frexp(sizes)[1], np.frexp(absolute.max(0))[1]
    return np.ldexp(np.float32(0.5), np.maximum(mean + np.maximum((peak - mean) // 2 - 1, 0), -120)) * (sizes > 0)


def arrange_pairs(terms: Array, width: int, lanes: int) -> Array:
    """Makes (..., depth, column) what the loop reads from panels of this width, in place.
    Returns each column's sum of b0 b1."""
    period = _period(lanes)
    added, taken = (
        np.einsum("...kc,...kc->...c", terms[..., k::period, :], terms[..., k + 1 :: period, :]) for k in (0, 4)
    )
    follows = (np.arange(lanes, terms.shape[-1]) % width >= lanes).astype(np.float32)  # not a panel's first vector
    for k in (4, 5):
        terms[..., k::period, :] *= -1
    for k in (0, 1, 4, 5):
        terms[..., k::period, lanes:] -= terms[..., k::period, :-lanes] * follows
    return added - taken


def pack_paired(weights: Array, vectors: int, lanes: int) -> Array:
    """The panels of `paired_tile.h`, and then the inputs' gains."""
    weights = as_matrix(weights)
    (depth, outputs), width, gains = weights.shape, vectors * lanes, input_gains(weights)
    shape = ceil_div(outputs, width), HEADER + in_periods(depth, lanes), width
    whole = np.empty(math.prod(shape) + depth, np.float32)
    packed, whole[-depth:] = whole[:-depth].reshape(shape), gains
    count, line = max(FLOATS_AT_ONCE // packed[0].size, 1), f"V{4 * width}"
    divisors = np.where(gains > 0, gains, np.float32(1))[:, None]
    for first in range(0, len(packed), count):
        panels, part = packed[first : first + count], weights[:, first * width : (first + count) * width]
        rows = np.zeros((packed.shape[1], len(panels) * width), np.float32)
        with np.errstate(all="ignore"):
            np.divide(part, divisors, out=rows[HEADER : HEADER + depth, : part.shape[1]])
            _pair(rows, depth, width, lanes)
        panels.view(line)[..., 0] = rows.view(line).T
    return whole


def _pair(rows: Array, depth: int, width: int, lanes: int) -> None:
    """In place, for some panels side by side."""
    if (scales := column_scales(terms := rows[HEADER:], depth)) is None:
        rows[0], rows[1] = -1, 1
    else:
        terms *= 1 / np.where(scales > 0, scales, np.float32(1))
        rows[1], rows[2] = scales, arrange_pairs(terms, width, lanes)


def _has_adders(device: CpuDevice) -> bool:
    """From Zen 3 on, two vector additions issue beside two multiply-adds."""
    vendor, family, *_ = (*device.chip.split(), "", "")
    return vendor == "AuthenticAMD" and family.isdecimal() and int(family) >= 25 and device.lanes > 4


def paired_step_cycles(device: CpuDevice, c: Columns, vectors: Any) -> Array:
    if device.lanes == WIDEST_VECTOR:
        step, without_adders = 0.345 * c["mr"] * vectors + 0.2 * vectors + 0.4, 2.0
    else:
        step, without_adders = 0.36 * c["mr"] * vectors + 0.3 * (c["mr"] + vectors) / 2 + 0.2, 1.5
    return np.maximum(step * (1 if _has_adders(device) else without_adders), 3)


def scaling_cycles(depth: Any) -> Any:
    """Of one row, which mostly waits for the caches."""
    return depth / 3 + 40


def share_of_row(vectors: Any, c: Columns, parts: Any, tile_cycles: Callable[[Any], Array]) -> Array:
    """The cycles of the longest of so many parts of a row of tiles. Its last panel may have fewer vectors, but it reads
    as many lines of rows and of weights."""
    (whole, rest), full = np.divmod(vectors, c["nv"]), tile_cycles(c["nv"])
    most, longer = np.divmod(whole, parts)
    return most * full + np.where(longer > 0, full, (rest > 0) * (0.3 * tile_cycles(rest) + 0.7 * full))


def describe_scaled_product(spec: KernelSpec) -> Product:
    """All but the weights and the blocks."""
    product, axes = Product.of(spec.problem), product_axes(spec.problem)
    if is_windowed(spec.problem):
        describe_window(spec)
        spec.read_image(spec.layer.operands[0])
        spec.fix(TAP_INPUTS=product.inputs)
    else:
        spec.read("x", pointwise_input(spec), *axes)
    if spec.problem.op == "selected_conv2d":
        spec.macro("EACH_RUN(F)", " ".join(f"F{run}" for run in _runs(spec.problem)))
    describe_preactivation(spec)
    spec.sizes(PIXELS=product.pixels, K=product.depth, N=product.outputs)
    spec.fix(GROUPS=1, PREFETCH=1, ACTIVATES=spec.problem.op == "preact_conv2d")
    has_gelu = [link.operator.name for link in spec.problem.post[:2]] == ["add", "gelu"]
    if has_gelu and (bias := spec.tail()[0][1]):
        spec.read("e0", bias, *axes)
    spec.fix(HAS_GELU=has_gelu)
    spec.write(*axes, done=2 * has_gelu)
    return replace(product, taps=1, inputs=product.depth)
