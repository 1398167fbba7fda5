"""Convolutions and matmuls of bytes, with exact sums in int32."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.launch import Launch
from autotune.families.common import costs
from autotune.families.common.cpu_products import CpuProduct, scratch_row, with_streaming
from autotune.families.common.dots import (
    DOTS,
    PACKED_AT_ONCE,
    OnBytes,
    as_matrices,
    describe_bands,
    dot_step_cycles,
    in_steps,
    read_windows,
    trait,
    weight_offsets,
    weight_totals,
    whole_steps,
)
from autotune.families.common.images import CHANNELS, PIXELS
from autotune.families.common.products import Product, describe_activation
from autotune.families.constraints import ceil_div
from autotune.families.space import Columns, Facts
from autotune.families.spec import KernelSpec
from autotune.native.memory import mapped
from autotune.ops import Array, Problem
from autotune.ops.dims import most
from autotune.ops.dtypes import INT8, INT16, INT32, UINT8
from autotune.ops.operators.window import slides

_FUSED = ("preact_conv2d", "selected_conv2d")


def _some_panels(weights: Array, groups: int, merge: int, run: int, width: int, narrows: bool) -> Iterator[Array]:
    """The outputs' rows of weights, a few panels at a time, since a copy of them all would set the peak of memory."""
    matrices = as_matrices(weights, groups, merge, run)
    offsets = weight_offsets(weights, len(matrices), 1).astype(np.int8) if narrows else None
    step = ceil_div(PACKED_AT_ONCE, width * matrices.shape[2]) * width
    for group, first in itertools.product(range(len(matrices)), range(0, matrices.shape[1], step)):
        rows = matrices[group, first : first + step]
        if offsets is not None:  # they may wrap, as the difference then does
            rows = np.subtract(rows, offsets[group, first : first + step, None], dtype=np.int8, casting="unsafe")
        yield rows


def pack_words(weights: Array, groups: int, merge: int, run: int, width: int, patch: int, dot: str) -> Array:
    """Weights that are narrowed are followed by a panel of ones."""
    if DOTS[dot].weight_bytes > 1 or weights.dtype == np.int8:
        return in_steps(as_matrices(weights, groups, merge, run), width, patch, dot)
    outputs, done = weights.shape[int(weights.ndim == 2)] // groups * merge, 0
    packed = mapped((groups // merge * ceil_div(outputs, width) + 1) * width * patch)
    for rows in _some_panels(weights, groups, merge, run, width, True):
        words = in_steps(rows[None], width, patch, dot)
        packed[done : (done := done + words.nbytes)] = words.view(np.uint8)
    packed[done:] = in_steps(np.ones((1, width, rows.shape[1]), np.int8), width, patch, dot).view(np.uint8)
    return packed.view(words.dtype)


def pack_bounds(weights: Array, groups: int, merge: int, run: int, width: int, patch: int) -> Array:
    """As `dot_bounded.h` has them: [panel][span][fours, twos]. The end serves a panel of ones, and a whole read."""
    parts = []
    for rows in _some_panels(weights, groups, merge, run, width, weights.dtype != np.int8):
        padded = np.zeros((ceil_div(len(rows), width), width, patch), np.int8)
        padded.reshape(-1, patch)[: len(rows), : rows.shape[1]] = rows
        fours = twos = np.ones((), np.int32)
        for signed in (np.maximum(padded, 0), np.minimum(padded, 0)):
            squares = np.square(signed, dtype=np.int16).view(np.uint16)
            pairs = (squares[..., ::2] + squares[..., 1::2]).reshape(*padded.shape[:2], -1, 4)
            sums = (np.add(pairs[..., at], pairs[..., at + 2], dtype=np.int32).max(1) for at in (0, 1))
            fours, twos = np.maximum(fours, np.maximum(*sums)), np.maximum(twos, pairs.max(1).max(-1))
        parts.append((32767**2 // 1024 // np.stack([fours, twos], -1)).clip(max=255).astype(np.uint8).ravel())
    return np.concatenate([*parts, np.full(patch // 4 + 32, 255, np.uint8)])


def _is_planar(problem: Problem) -> bool:
    return problem.orders[0][-1] == 3 or problem.shapes[0][1] == 1


def _line_pixels(problem: Problem) -> int:
    """The width of the result, if a row of the window is whole words of a line; else 0."""
    if problem.op != "conv2d" or problem["groups"] > 1 or problem["dilation"][1] > 1 or problem["kernel"] == (1, 1):
        return 0
    return problem.result[3] * (_is_planar(problem) or problem["kernel"][1] * problem.shapes[0][1] % 4 == 0)


def _line_words(problem: Problem) -> int:
    """In a row of the window, at four values each."""
    return int(ceil_div(problem["kernel"][1] * (1 if _is_planar(problem) else problem.shapes[0][1]), 4))


class Integer(OnBytes, CpuProduct):
    example = "conv2d 1x64x28x28 out_channels=64 kernel=3 padding=1 dtype=uint8,int8,uint8"

    def applies(self, problem: Problem) -> bool:
        return problem.op in ("conv2d", "matmul", *_FUSED)

    def facts(self, problem: Problem) -> Facts:
        own = {"weights_are_bytes": problem.dtypes[1] is INT8, "line_pixels": _line_pixels(problem)}
        own["line_is_even"] = own["line_pixels"] and _line_words(problem) % 2 == 0
        return {**super().facts(problem), **own}

    def weight_floats(self, problem: Problem, config: Any) -> Any:
        return super().weight_floats(problem, config) * trait(config["dot"], "weight_bytes") // 4

    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        product, (pixel_parts, channel_parts) = Product.of(problem).merged(c["merge"]), costs.thread_grid(c)
        terms, width = trait(c["dot"], "terms"), c["nv"] * c["lanes"]
        tiles = ceil_div(ceil_div(product.pixels, pixel_parts), c["mr"])
        panels = ceil_div(product.panels(width), channel_parts)
        vectors = ceil_div(product.outputs, c["lanes"]) / ceil_div(product.outputs, width)
        step = dot_step_cycles(c, vectors) + 0.45 * vectors * (c["dot"] == "widened")
        is_bounded = c["dot"] == "bounded"
        if len(problem.dtypes) == 3 or problem.dtype is INT8:  # large terms, and in an image all of them
            step *= np.where(is_bounded, 2 if product.taps > 1 and problem.shapes[0][1] <= 4 else 1.3, 1)
        tile = ceil_div(product.depth, terms) * step + c["mr"] * vectors * (1.5 + 0.4 * len(problem.post)) + 15
        tile += 20 * is_bounded  # its three loops
        tile += (c["dot"] == "amx") * (150 + 3 * c["mr"] * vectors)  # its sums pass through memory
        copies = (product.taps > 1) | (terms == 2) | (product.inputs % 4 > 0) | (problem.op in _FUSED)
        unfolding = copies * c["mr"] * product.groups * (product.depth / (terms * c["lanes"]) + 2 * product.taps**0.5)
        unfolding += (problem.op == "preact_conv2d") * c["mr"] * product.depth / c["lanes"] * 4
        unfolding += is_bounded * product.groups * ((c["mr"] + 2) * product.depth / 14 + 20)
        if problem.dtypes[1] is not INT8:  # one more vector for each block, and two more operations for each sum
            narrows = trait(c["dot"], "weight_bytes") == 1
            unfolding += narrows * product.groups * tile / vectors * 1.5
            tile += narrows * c["mr"] * vectors
        passes = np.where(
            c["order"] == "pixels", 1, ceil_div(panels * width * product.depth, c["block_kib"] * 256 * terms)
        )
        if row := _line_pixels(problem):
            by_lines = c["copies"] == "lines"
            tiles = np.where(by_lines, ceil_div(product.pixels // row, pixel_parts) * ceil_div(row, c["mr"]), tiles)
            unfolding = np.where(by_lines, c["mr"] * product.inputs / (terms * c["lanes"]) + 2, unfolding)
        cycles = tiles * (panels * tile + passes * unfolding) * (1 + 0.001 * c["lanes"])
        weight_bytes = product.depth * product.outputs * product.groups * trait(c["dot"], "weight_bytes")
        cycles = with_streaming(
            c, cycles, weight_bytes, product.pixels * product.groups * (product.inputs + product.outputs)
        )
        suits = (c["order"] == "pixels") == (weight_bytes > device.l1_bytes // 2)
        cycles *= np.where(suits, 1, 1.03) * costs.away_from(c["block_kib"], device.l2_bytes >> 14, 0.005)
        return costs.on_threads(c, cycles)

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        problem, config, weights = spec.problem, spec.config, spec.layer.operands[1]
        whole, dot, width = Product.of(problem), config["dot"], config["nv"] * config["lanes"]
        terms, weight_bytes, *_ = DOTS[dot]
        product, is_matmul, is_conv = whole.merged(config["merge"]), problem.op == "matmul", problem.op == "conv2d"
        x = read_windows(spec)
        (rows, columns), stride = (problem["kernel"], problem["stride"]) if is_conv else ((1, 1), (1, 1))
        run = ceil_div(columns, terms) * terms if columns > 1 and x.strides[3] == 1 else 0
        if by_lines := config["copies"] == "lines":
            run = ceil_div(columns, terms) * terms * _is_planar(problem)
        patch = whole_steps(dot, ceil_div(rows * (run or columns) * product.inputs, terms)) * terms
        is_plain = product.taps == 1 and (is_matmul or (is_conv and not any(problem["padding"]))) and x.strides[1] == 1
        unfolds = not (is_plain and terms == 4 and x.dtype is UINT8 and patch == product.inputs)
        seen = x
        if not unfolds and not is_matmul:  # a strided 1×1 convolution reads a strided view
            seen = x.sliced(2, 0, problem.result[2], stride[0]).sliced(3, 0, problem.result[3], stride[1])
        unfolds |= dot == "amx" and len(seen.runs(PIXELS)) > 1
        if problem.op == "preact_conv2d":
            describe_activation(spec)
        if problem.op == "selected_conv2d":
            runs = zip(problem["runs"][::2], problem["runs"][1::2], strict=True)
            spec.macro("EACH_RUN(COPY)", " ".join(f"COPY({start}, {count})" for start, count in runs))
        row = scratch_row(product.groups * patch // terms)
        spec.index("ROW_AT", seen, PIXELS)
        spec.define(EVEN_ROWS=len(seen.runs(PIXELS)) <= 1, UNFOLDS=unfolds, PLANAR=run > 0, RUN=run, X_TYPE=x.dtype.c)
        spec.define(FLIP=0x80 * (terms == 4 and x.dtype is INT8), ZERO_POINT="*zero" if spec.less_zero else 0)
        spec.define(KEEPS_SUMS=not problem.post, K=product.inputs, PATCH=patch, SCRATCH_ROW=row * terms)
        spec.pack("totals", weight_totals, weights, product.groups, width, dtype=INT32)
        spec.sizes(PIXELS=product.pixels, N=product.outputs, GROUPS=product.groups)
        spec.write(*(((0,), (1,)) if is_matmul else (PIXELS, CHANNELS)))
        spec.fix(NARROWS=(narrows := weight_bytes == 1 and weights.dtype is not INT8))
        order = whole.groups, config["merge"], run, width, patch
        if dot == "bounded":
            spec.pack("bounds", pack_bounds, weights, *order, dtype=UINT8)
        if narrows:
            spec.pack("offsets", weight_offsets, weights, product.groups, width, dtype=INT32)
        # Last, so that the weights are freed before these are copied to their place.
        spec.pack("w", pack_words, weights, *order, dot, dtype=INT32 if terms * weight_bytes == 4 else INT16)
        if by_lines:
            return spec.on_threads(scratch=self._bands(spec, terms, patch))
        # The blocks are sized in words, as those of floats are.
        in_words = replace(product, taps=1, inputs=patch // terms)
        pixels = self.blocks(spec, in_words)
        words = pixels * row * unfolds
        if dot == "bounded":
            spec.pass_at_launch(SIZES_AT=words)
            words += pixels // config["mr"] * product.groups * ceil_div(patch, 128) * 8
        if narrows:
            spec.pass_at_launch(PATCH_SUMS_AT=words)
            words += pixels * product.groups
        return spec.on_threads(scratch=words)

    def _bands(self, spec: KernelSpec, terms: int, patch: int) -> int:
        columns, channels = slides(spec.problem)[1], spec.problem.shapes[0][1]
        planes = channels if _is_planar(spec.problem) else 1
        pixels = most(columns.before + columns.size, (columns.steps - 1) * columns.stride + columns.kernel)
        line = scratch_row(pixels * channels // planes // terms + 2)  # a window's last word may pass the end
        return describe_bands(spec, terms, line, planes, patch)
