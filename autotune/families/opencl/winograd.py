"""Winograd convolution, as `winograd.cl` describes."""

from dataclasses import replace
from typing import Any

import numpy as np

from autotune.backends.launch import Launch
from autotune.backends.opencl.device import OpenclDevice
from autotune.backends.opencl.launch import OpenclLaunch
from autotune.families.common import patches, toom_cook
from autotune.families.common.images import CHANNELS, PIXELS
from autotune.families.common.opencl_factors import describe_input, describe_weights, in_order
from autotune.families.common.opencl_product_costs import product_cycles, transform_cycles
from autotune.families.common.opencl_products import describe_tiles, multiplies_halves
from autotune.families.common.products import Product, describe_window, pack_panels
from autotune.families.constraints import ceil_div
from autotune.families.family import Family
from autotune.families.space import Columns, Config, Facts
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem
from autotune.ops.dims import whole
from autotune.ops.dtypes import FP16, FP32

FEW_POINTS = 16  # with more, rounding the transformed weights to halves loses a digit


def _pack(weights: Array, rows: int, columns: int, width: int, order: str, row: int) -> Array:
    outputs, inputs, kh, kw = weights.shape
    both = np.kron(toom_cook.transforms(rows, kh).weights, toom_cook.transforms(columns, kw).weights)
    panels = pack_panels(weights.transpose(2, 3, 1, 0).reshape(kh * kw, inputs, outputs), width)
    return in_order((both.astype(np.float32) @ panels.reshape(kh * kw, -1)).reshape(-1, inputs, width), order, row)


def _factors(count: int, window: int) -> Array:
    matrices = toom_cook.transforms(count, window)
    return np.vstack([matrices.input, matrices.output])


def _product(problem: Problem, c: Any) -> Product:
    outputs, inputs = problem.own_operands[1][:2]
    return Product(patches.patch_count(problem, c), 1, inputs, outputs, c["ah"] * c["aw"])


def _row(channels: int, unit: int) -> int:
    """Whole units, and not a multiple of 1 KiB, at which a tile's rows would share a few sets of a cache."""
    row = ceil_div(channels, unit) * unit
    return row + 16 * (row % 256 == 0)


class Winograd(Family[OpenclDevice]):
    does_every_multiplication = False

    def applies(self, problem: Problem) -> bool:
        return patches.has_patches(problem) and problem["dilation"] == (1, 1)

    def facts(self, problem: Problem) -> Facts:
        return {**patches.patch_facts(problem), "taps": 1, "adjacent": True}

    def tile_room(self, problem: Problem, config: Config) -> int:
        return whole(patches.patch_count(problem, config))

    def error_factor(self, config: Config) -> float:
        return patches.error_growth(config) * (12 if config.get("math") == "half" else 1)

    def weight_floats(self, problem: Problem, config: Any) -> Any:
        return config["ah"] * config["aw"] * problem["out_channels"] * problem.shapes[0][1]

    def estimate(self, problem: Problem, device: OpenclDevice, c: Columns) -> Array:
        product = _product(problem, c)
        inputs = transform_cycles(product.pixels, c["ah"], product.inputs, device, c)
        results = transform_cycles(product.pixels, c["ah"] - problem["kernel"][0] + 1, product.outputs, device, c)
        return inputs + product_cycles(product, device, c, is_padded=False) + results

    def describe(self, spec: KernelSpec, device: OpenclDevice) -> Launch:
        config, (image, weights, *_), kernel = spec.config, spec.layer.operands, spec.problem["kernel"]
        product, lanes, width = _product(spec.problem, config), config["lanes"], config["nv"] * config["lanes"]
        describe_window(spec)
        for axis, count, window in zip("HW", (config["ah"], config["aw"]), kernel, strict=True):
            patches.describe_transforms(spec, axis, count, window, "origin")
            spec.define(**{f"T{axis}": count - window + 1})
        if config["transform"] == "row":
            spec.pack("factors", _factors, config["ah"], kernel[0])
        spec.read("z", image, (), CHANNELS)
        spec.sizes(H=image.shape[2], W=image.shape[3], Z_N=image.strides[0], Z_H=image.strides[2], Z_W=image.strides[3])
        self._describe_workspaces(spec, device, product)
        dtype = weights.dtype if product.groups <= FEW_POINTS or multiplies_halves(spec) else FP32
        shape = product.panels(width), product.inputs
        describe_weights(spec, device, shape, dtype, _pack, config["ah"], config["aw"], width)
        spec.write(PIXELS, CHANNELS)

        columns, rows, local_floats = describe_tiles(spec, device, product)
        heights = (config["ah"], config["ah"] - kernel[0] + 1) if config["transform"] == "row" else (1, 1)
        before, after = (
            (ceil_div(channels, lanes), ceil_div(product.pixels * height, config["split_k"]))
            for channels, height in zip((product.inputs, product.outputs), heights, strict=True)
        )
        passes = []
        for number, grid in enumerate((before, (columns, rows), after)):
            spec.pass_at_launch(PASS=number)
            launch = spec.on_grid(*grid, local_floats, fixed_group=bool(config["broadcast"]))
            assert isinstance(launch, OpenclLaunch)
            passes.append(launch if number == 1 else replace(launch, planes=()))
        return Launch.of_passes(passes)

    def _describe_workspaces(self, spec: KernelSpec, device: OpenclDevice, product: Product) -> None:
        lanes, rows = spec.config["lanes"], product.groups * product.pixels
        dtype = FP16 if multiplies_halves(spec) else FP32
        row, sums_row = _row(product.inputs, max(lanes, 4)), _row(product.outputs, spec.config["nv"] * lanes)
        spread = spec.workspace("spread", rows * row, dtype)
        x = replace(spread, shape=(rows, product.inputs), strides=(row, 1))
        describe_input(spec, device, x, product.inputs, is_padded=False)
        store = "store_half" if dtype is FP16 else "store"
        is_aligned = product.inputs % lanes == 0
        spec.macro(
            "SPREAD(value, p)", f"{store}_aligned(p, value)" if is_aligned else f"{store}(p, 1, value, USED_OF(K))"
        )
        spec.workspace("gathered", rows * sums_row)
        spec.sizes(X_ROW=row, X_POINT=product.pixels * row, SUMS_ROW=sums_row, SUMS_POINT=product.pixels * sums_row)
