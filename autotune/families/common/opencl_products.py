"""Products on OpenCL, as `product.h` describes."""

import numpy as np

from autotune.backends.launch import Launch
from autotune.backends.opencl.device import OpenclDevice
from autotune.families.common import costs
from autotune.families.common.cpu_products import step_cycles
from autotune.families.common.products import Product, describe_product, is_pointwise
from autotune.families.constraints import ceil_div
from autotune.families.family import Family
from autotune.families.space import Columns, Config, Facts
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem
from autotune.ops.arithmetic import keeps_sums
from autotune.ops.dims import whole
from autotune.ops.dtypes import FP16


class OpenclProduct(Family[OpenclDevice]):
    widens_bytes = True

    def has_types(self, problem: Problem) -> bool:
        return super().has_types(problem) or keeps_sums(problem)

    def facts(self, problem: Problem) -> Facts:
        product = Product.of(problem)
        adjacent = problem.orders[0][-1] == 1 and product.inputs > 1 and problem.op != "selected_conv2d"
        return {**product.facts, "taps": product.taps, "adjacent": adjacent}

    def tile_room(self, problem: Problem, config: Config) -> int:
        return whole(Product.of(problem).pixels)

    def estimate(self, problem: Problem, device: OpenclDevice, c: Columns) -> Array:
        product, sums = Product.of(problem).merged(c["merge"]), c["mr"] * c["nv"]
        if device.is_cpu:
            registers = 32 if device.lanes >= 16 else 16
            spills = (sums + c["nv"]) * np.maximum(c["lanes"] / device.lanes, 1) >= registers
            step = step_cycles(c["mr"], c["nv"]) * 2 * costs.vector_cycles(c, device) * np.where(spills, 2, 1)
            # Barriers, images and groups of several items all keep a CPU's compiler from holding the sums in registers.
            plain = (c["kv"] == 1) & (c["split_k"] == 1) & (c["stage"] == 0) & (c["weights"] == "panels")
            step *= np.where(plain, 1, 3) * np.where(c["group_columns"] * c["group_rows"] > 1, 1.5, 1)
        else:
            loads = c["mr"] * np.where(c["kv"] == 4, 1.5, 4) + c["nv"] * c["lanes"] * 1.5
            step = (sums * costs.vector_cycles(c, device) + loads) * np.maximum(sums * c["lanes"] / 32, 1)
            step *= np.where(c["weights"] == "steps", 1, 1.1) * np.where(c["stage"], 1.1, 1)
        step *= np.where(c["math"] == "half", 2 if device.is_cpu else 0.7, 1)
        step *= np.where(c["input"] == "image", 1.05, 1) * np.where(c["order"] == "pixels", 1.02, 1)
        cycles = product.depth / c["split_k"] * step + sums * 4 * c["split_k"] + 20
        columns, rows = product.panels(c["nv"] * c["lanes"]), ceil_div(product.pixels, c["mr"])
        return costs.on_grid(c, device, columns, rows, cycles)

    def error_factor(self, config: Config) -> float:
        return 12 if config.get("math") == "half" else 1

    def describe(self, spec: KernelSpec, device: OpenclDevice) -> Launch:
        config, x = spec.config, spec.layer.operands[0]
        order = "panels" if config["weights"] == "panels" else "steps"
        windowed = spec.problem.op == "conv2d" and not is_pointwise(spec.problem)
        product = describe_product(spec, windowed=windowed, order=order, start=False)
        width = config["nv"] * config["lanes"]
        panels = product.panels(width)
        if order == "panels":
            spec.sizes(W_PANEL=product.depth * width, W_DEPTH=width)
        else:
            spec.sizes(W_PANEL=width, W_DEPTH=panels * width)
        if x.strides[1] != 1:
            spec.define(KV=1)
        if spec.layer.operands[1].dtype is not FP16 or not all(dtype.is_float for dtype in spec.problem.step_types):
            spec.fix(MATH_HALF=False)
        if keeps_sums(spec.problem):
            spec.fix(KEEPS_SUMS=True)
        if spec.can_read_as_image(product.inputs):
            spec.macro("READ_X4(at)", "TEXEL(x, x_offset + (at), 0)")
        elif x.dtype.is_byte:
            spec.macro("READ_X4(at)", f"(convert_float4(vload4(0, x + (at))){spec.less_zero})")
        elif x.dtype == FP16:
            spec.macro("READ_X4(at)", "vload_half4(0, x + (at))")
        elif all(offset % 4 == 0 for offset in (x.offset, x.strides[0], *x.strides[2:])):
            spec.macro("READ_X4(at)", "(*(__global const float4 *)(x + (at)))")
        else:
            spec.macro("READ_X4(at)", "vload4(0, x + (at))")
        staged = config["stage"] * config["group_columns"] * width
        partial = (config["split_k"] - 1) * config["group_columns"] * config["group_rows"] * config["mr"] * width
        return spec.on_grid(panels, ceil_div(product.pixels, config["mr"]), staged + partial)
