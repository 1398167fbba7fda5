"""Winograd convolution with the weights transformed ahead."""

from typing import Any

import numpy as np

from autotune.families.common import toom_cook
from autotune.families.common.cpu_products import step_cycles
from autotune.families.common.patches import Patches
from autotune.families.common.products import Product, pack_panels
from autotune.families.space import Columns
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

    def tile_cycles(self, product: Product, c: Columns) -> Array:
        return c["ah"] * c["aw"] * (product.inputs * step_cycles(c["mr"], c["nv"]) + c["mr"] * c["nv"] + 15)

    def weight_floats(self, problem: Problem, config: Any) -> Any:
        return config["ah"] * config["aw"] * problem["out_channels"] * problem.shapes[0][1]

    def weights(self, spec: KernelSpec, width: int) -> None:
        spec.pack("w", _pack, spec.layer.operands[1], spec.config["ah"], spec.config["aw"], width, dtype=FP32)
