"""Convolutions and matmuls of floats, computed in a narrow format."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.launch import Launch
from autotune.families.common import costs
from autotune.families.common.cpu_products import CpuProduct, describe_zeros, scratch_row, with_streaming
from autotune.families.common.dots import (
    DOTS,
    as_matrices,
    describe_bands,
    dot_step_cycles,
    in_steps,
    read_windows,
    trait,
    whole_steps,
)
from autotune.families.common.images import CHANNELS, PIXELS
from autotune.families.common.products import Product, is_pointwise, is_windowed
from autotune.families.common.rounding import Rounding, by_panel, largest_norm, rounded
from autotune.families.constraints import ceil_div
from autotune.families.space import Columns, Config, Facts
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem
from autotune.ops.dims import most
from autotune.ops.dtypes import INT16, INT32
from autotune.ops.formats import FORMATS
from autotune.ops.operators.fused import selected_channels
from autotune.ops.operators.window import slides


def _pack(weights: Array, groups: int, merge: int, width: int, runs: int, patch: int, dot: str, splits: bool) -> Array:
    """Panels of `runs` runs of `patch` terms, or twice as many with `splits`, and then each panel's scales."""
    matrices = as_matrices(weights, groups, merge, 0)
    if gap := patch - matrices.shape[2] // runs:
        matrices = np.pad(matrices.reshape(*matrices.shape[:2], runs, -1), (*[(0, 0)] * 3, (0, gap)))
    terms, steps = rounded(matrices.reshape(*matrices.shape[:2], -1), dot, splits=splits)
    rows = [steps, terms.sum(-1)] if DOTS[dot].terms == 4 else [steps]
    panels, scales = in_steps(terms, width, terms.shape[2], dot), [by_panel(row, width) for row in rows]
    return np.concatenate([panels, np.concatenate(scales, 2).ravel().view(panels.dtype)])


def _line_pixels(problem: Problem) -> int:
    """The width of the result, if a row of the window is one run of a line; else 0."""
    has_runs = is_windowed(problem) and problem["groups"] == problem["dilation"][1] == 1
    return problem.result[3] if has_runs else 0


class Rounded(Rounding, CpuProduct):
    example = "conv2d 1x256x14x14 out_channels=256 kernel=1 arithmetic=int16"
    formats = FORMATS

    def applies(self, problem: Problem) -> bool:
        return is_pointwise(problem) or is_windowed(problem) or problem.op in ("preact_conv2d", "selected_conv2d")

    def facts(self, problem: Problem) -> Facts:
        own = {"depth": Product.of(problem).depth, "line_pixels": _line_pixels(problem)}
        return {**super().facts(problem), **own, **{f"in_{name}": problem.arithmetic == name for name in FORMATS}}

    def error_factor(self, config: Config) -> float:
        by_largest = config["copies"] == "lines" and self.format_of(config) == "int16"  # and not by a norm
        return {"fours": 3, "fmla16": 4}.get(config["dot"], 1 + by_largest)

    def weight_floats(self, problem: Problem, config: Any) -> Any:
        product, each = Product.of(problem).merged(config["merge"]), trait(config["dot"], "weight_bytes")
        return product.groups * product.outputs * (product.depth * each * (1 + config["splits"]) // 4 + 1)

    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        product, (pixel_parts, channel_parts) = Product.of(problem).merged(c["merge"]), costs.thread_grid(c)
        terms, width, by_lines = trait(c["dot"], "terms"), c["nv"] * c["lanes"], c["copies"] == "lines"
        tiles = ceil_div(ceil_div(product.pixels, pixel_parts), c["mr"])
        panels = ceil_div(product.panels(width), channel_parts)
        vectors = ceil_div(product.outputs, c["lanes"]) / ceil_div(product.outputs, width)
        weight_bytes, runs = 4 * self.weight_floats(problem, c), np.ones_like(terms)
        each = (1.5 + terms / 4 + (product.taps > 1) + c["splits"]) / c["lanes"]  # to round one value
        rounding = product.groups * (product.depth * each + 5 * product.taps + 8 * terms)
        rounding *= np.where(c["order"] == "pixels", 1, ceil_div(weight_bytes // channel_parts, c["block_kib"] << 10))
        if row := _line_pixels(problem):
            runs = np.where(by_lines, problem["kernel"][0], 1)
            tiles = np.where(by_lines, ceil_div(product.pixels // row, pixel_parts) * ceil_div(row, c["mr"]), tiles)
            rounding = np.where(by_lines, 1.3 * math.prod(problem["stride"]) * (product.inputs * each + 3), rounding)
        run = ceil_div(product.depth // runs, terms) * dot_step_cycles(c, vectors) + 5
        # AMX's sums pass through memory, and with one row of tiles it waits longer for its weights.
        run += np.isin(c["dot"], ("amx", "amx_bf16")) * (150 + 3 * c["mr"] * vectors + 0.3 * run * (c["mr"] <= 16))
        tile = run * runs * (1 + 2 * c["splits"]) + c["mr"] * vectors * (1.5 + terms / 4 + 0.5 * len(problem.post)) + 10
        cycles = tiles * (panels * tile + c["mr"] * rounding) * (1 + 0.001 * c["lanes"])
        moved = 4 * product.pixels * product.groups * (product.inputs + product.outputs)
        cycles = with_streaming(c, cycles, weight_bytes, moved)
        suits = (c["order"] == "pixels") == (weight_bytes > 1.1 * device.l1_bytes)
        block = device.l2_bytes >> np.where(weight_bytes > 2 * device.l2_bytes, 11, 13)  # for fewer passes over them
        cycles *= np.where(suits, 1, 1.04) * costs.away_from(c["block_kib"], block, 0.005)
        return costs.on_threads(c, cycles)

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        problem, config, (_, weights, *others) = spec.problem, spec.config, spec.layer.operands
        whole, dot, width = Product.of(problem), config["dot"], config["nv"] * config["lanes"]
        product, terms, x = whole.merged(config["merge"]), DOTS[dot].terms, read_windows(spec)
        runs = problem["kernel"][0] if config["copies"] == "lines" else 1
        steps = whole_steps(dot, ceil_div(product.depth // runs, terms))
        spec.fix(ACTIVATES=(activates := problem.op == "preact_conv2d"), SELECTS=problem.op == "selected_conv2d")
        for name, view in zip(("scale", "shift") * activates, others, strict=False):
            spec.pack(name, np.ravel, view)
        if problem.op == "selected_conv2d":
            spec.table("places", selected_channels, problem["runs"], x.strides[1])
        describe_zeros(spec, product.inputs if is_windowed(problem) else 1)
        spec.define(GATHERS=not is_pointwise(problem) or x.strides[1] != 1, K=product.inputs, PATCH=steps * terms)
        spec.define_number("LARGEST_NORM", largest_norm(dot, product.depth))
        layout = whole.groups, config["merge"], width, runs, steps * terms, dot, bool(config["splits"])
        spec.pack("w", _pack, weights, *layout, dtype=INT16 if terms == 1 else INT32)
        spec.sizes(PIXELS=product.pixels, N=product.outputs, GROUPS=product.groups)
        spec.write(*(((0,), (1,)) if problem.op == "matmul" else (PIXELS, CHANNELS)))
        if config["copies"] == "lines":
            words, scalings = self._bands(spec, terms, steps), 1
            floats = words * terms
        else:
            pixels, row = self.blocks(spec, replace(product, taps=1, inputs=steps)), scratch_row(product.groups * steps)
            words, floats, scalings = pixels * row, product.depth, pixels * product.groups
            spec.define(SCRATCH_ROW=row * terms, LINE=0)
        # Rows are written as whole vectors, so there is one to spare after the terms, and after the floats.
        floats_at = (words + 16) * (1 + config["splits"])
        spec.pass_at_launch(RESTS_AT=(words + 16) * terms, FLOATS_AT=floats_at, SCALINGS_AT=floats_at + floats + 16)
        return spec.on_threads(scratch=floats_at + floats + 16 + 2 * scalings)

    def _bands(self, spec: KernelSpec, terms: int, steps: int) -> int:
        columns, channels = slides(spec.problem)[1], spec.problem.shapes[0][1]
        read = (columns.steps - 1) * columns.stride * channels + steps * terms
        line = scratch_row(ceil_div(most((columns.before + columns.size) * channels, read), terms))
        return describe_bands(spec, terms, line, 1, steps * terms * spec.problem["kernel"][0])
