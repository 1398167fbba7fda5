"""Convolutions and matmuls of floats, computed in a narrow format."""

from dataclasses import replace
from typing import Any

import numpy as np

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.launch import Launch
from autotune.families.common import costs
from autotune.families.common.cpu_products import CpuProduct, describe_zeros, scratch_row, step_cycles, with_streaming
from autotune.families.common.dots import DOTS, as_matrices, in_steps, read_windows, trait, whole_steps
from autotune.families.common.images import CHANNELS, PIXELS
from autotune.families.common.products import Product, is_pointwise, is_windowed
from autotune.families.common.rounding import Rounding, by_panel, largest_norm, rounded
from autotune.families.constraints import ceil_div
from autotune.families.space import Columns, Config, Facts
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem
from autotune.ops.dtypes import INT32
from autotune.ops.fused import selected_channels


def _pack(weights: Array, groups: int, merge: int, width: int, patch: int, dot: str) -> Array:
    terms, steps = rounded(as_matrices(weights, groups, merge, 0), dot)
    rows = [steps, terms.sum(-1)] if DOTS[dot].terms == 4 else [steps]
    scales = np.concatenate([by_panel(row, width) for row in rows], 2)
    return np.concatenate([in_steps(terms, width, patch, dot), scales.ravel()])


class Rounded(Rounding, CpuProduct):
    example = "conv2d 1x256x14x14 out_channels=256 kernel=1 arithmetic=int16"

    def applies(self, problem: Problem) -> bool:
        return is_pointwise(problem) or is_windowed(problem) or problem.op in ("preact_conv2d", "selected_conv2d")

    def facts(self, problem: Problem) -> Facts:
        return {**super().facts(problem), "depth": Product.of(problem).depth, "in_int8": problem.arithmetic == "int8"}

    def error_factor(self, config: Config) -> float:
        return 3 if config["dot"] == "fours" else 1

    def weight_floats(self, problem: Problem, config: Any) -> Any:
        product = Product.of(problem).merged(config["merge"])
        return product.groups * product.outputs * product.depth * trait(config["dot"], "weight_bytes") // 4

    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        product, (pixel_parts, channel_parts) = Product.of(problem).merged(c["merge"]), costs.thread_grid(c)
        terms, width = trait(c["dot"], "terms"), c["nv"] * c["lanes"]
        tiles = ceil_div(ceil_div(product.pixels, pixel_parts), c["mr"])
        panels = ceil_div(product.panels(width), channel_parts)
        vectors = ceil_div(product.outputs, c["lanes"]) / ceil_div(product.outputs, width)
        tile = ceil_div(product.depth, terms) * step_cycles(c["mr"], vectors) * trait(c["dot"], "cycles")
        tile += c["mr"] * vectors * (1.5 + terms / 4 + 0.5 * len(problem.post)) + 15
        tile += (c["dot"] == "amx") * (150 + 3 * c["mr"] * vectors)  # its sums pass through memory
        row = product.depth / c["lanes"] * (1.5 + terms / 4 + (product.taps > 1)) + 3 * product.taps + 8 * terms
        weight_bytes = 4 * self.weight_floats(problem, c)
        passes = np.where(c["order"] == "pixels", 1, ceil_div(weight_bytes // channel_parts, c["block_kib"] << 10))
        cycles = tiles * (panels * tile + passes * c["mr"] * product.groups * row) * (1 + 0.001 * c["lanes"])
        moved = 4 * product.pixels * product.groups * (product.inputs + product.outputs)
        cycles = with_streaming(c, cycles, weight_bytes, moved)
        suits = (c["order"] == "pixels") == (weight_bytes > device.l1_bytes // 2)
        cycles *= np.where(suits, 1, 1.03) * costs.away_from(c["block_kib"], device.l2_bytes >> 12, 0.005)
        return costs.on_threads(c, cycles)

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        problem, config, (_, weights, *others) = spec.problem, spec.config, spec.layer.operands
        whole, dot, width = Product.of(problem), config["dot"], config["nv"] * config["lanes"]
        product, terms, x = whole.merged(config["merge"]), DOTS[dot].terms, read_windows(spec)
        steps = whole_steps(dot, ceil_div(product.depth, terms))
        spec.fix(ACTIVATES=(activates := problem.op == "preact_conv2d"), SELECTS=problem.op == "selected_conv2d")
        for name, view in zip(("scale", "shift") * activates, others, strict=False):
            spec.pack(name, np.ravel, view)
        if problem.op == "selected_conv2d":
            spec.table("places", selected_channels, problem["runs"], x.strides[1])
        describe_zeros(spec, product.inputs if is_windowed(problem) else 1)
        row = scratch_row(product.groups * steps)
        spec.define(GATHERS=not is_pointwise(problem) or x.strides[1] != 1)
        spec.define(K=product.inputs, PATCH=steps * terms, SCRATCH_ROW=row * terms)
        spec.define_number("LARGEST_NORM", largest_norm(32767, product.depth))
        spec.pack("w", _pack, weights, whole.groups, config["merge"], width, steps * terms, dot, dtype=INT32)
        spec.sizes(PIXELS=product.pixels, N=product.outputs, GROUPS=product.groups)
        spec.write(*(((0,), (1,)) if problem.op == "matmul" else (PIXELS, CHANNELS)))
        pixels = self.blocks(spec, replace(product, taps=1, inputs=steps))
        # Rows are written as whole vectors, so there is one to spare after the terms, and after the floats.
        floats_at = pixels * row + 16
        scalings_at = floats_at + product.depth + 16
        spec.pass_at_launch(FLOATS_AT=floats_at, SCALINGS_AT=scalings_at)
        return spec.on_threads(scratch=scalings_at + 2 * pixels * product.groups)
