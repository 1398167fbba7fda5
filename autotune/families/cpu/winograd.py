"""Winograd convolution with the weights transformed ahead."""

from typing import Any

import numpy as np

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.launch import Launch
from autotune.families.common import toom_cook
from autotune.families.common.cpu_products import float_step_cycles
from autotune.families.common.patches import Patches
from autotune.families.common.products import Product, pack_panels
from autotune.families.space import Columns, Facts
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem
from autotune.ops.dtypes import FP32


def _pack(weights: Array, rows: int, columns: int, width: int) -> Array:
    outputs, inputs, kh, kw = weights.shape
    both = np.kron(toom_cook.transforms(rows, kh).weights, toom_cook.transforms(columns, kw).weights)
    panels = pack_panels(weights.transpose(2, 3, 1, 0).reshape(-1, outputs), width)
    return both.astype(np.float32) @ panels.reshape(len(panels), kh * kw, inputs * width)


class Winograd(Patches):
    widens_bytes = True

    def facts(self, problem: Problem) -> Facts:
        is_line = problem.shapes[0][2] == problem.result[2] == 1 and problem.dtype is problem.result_type is FP32
        return {**super().facts(problem), "is_line": is_line and not problem.layout}

    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        product = Product.of(problem)
        outgrows = 4 * product.pixels * (product.inputs + product.outputs) > 2 * device.l2_bytes * c["threads"]
        fetched = 4 * c["tiles"] * c["mr"] * c["aw"] * product.inputs / device.l2_bytes  # it waits beside this block
        streaming = np.where(outgrows, 0.9 + 0.25 * fetched, 1.02)
        cycles = super().estimate(problem, device, {**c, "prefetch": c["prefetch"] % 2})
        return cycles * np.where(c["prefetch"] > 1, streaming, 1)

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        if spec.config["prefetch"] > 1:
            taps, gap = spec.problem["kernel"][1], spec.problem["dilation"][1]
            spec.fix(STREAM=1, PREFETCH=spec.config["prefetch"] % 2, GAP_W=gap, REACH=(taps - 1) * gap)
            tail = (f"e{n}" for n, (_, view) in enumerate(spec.tail()) if view and view.strides[1] and view.strides[3])
            fetches = (f"FETCH({name} + {name.upper()}_AT(p), N)" for name in (*tail, "y"))
            spec.macro("FETCH_RESULTS(p)", " ".join(fetches))
        return super().describe(spec, device)

    def tile_cycles(self, product: Product, device: CpuDevice, c: Columns) -> Array:
        steps = product.inputs * float_step_cycles(device, c, c["nv"])
        return c["ah"] * c["aw"] * (steps + c["mr"] * c["nv"] + 15)

    def weight_floats(self, problem: Problem, config: Any) -> Any:
        return config["ah"] * config["aw"] * problem["out_channels"] * self.product(problem).inputs

    def weights(self, spec: KernelSpec, width: int) -> None:
        spec.pack("w", _pack, spec.layer.operands[1], spec.config["ah"], spec.config["aw"], width, dtype=FP32)
