"""Winograd convolution of floats, with products of 16 bits."""

from typing import Any

import numpy as np

from autotune.families.common import toom_cook
from autotune.families.common.cpu_products import scratch_row, step_cycles
from autotune.families.common.dots import in_steps, trait
from autotune.families.common.patches import Patches
from autotune.families.common.products import Product
from autotune.families.common.rounding import Rounding, by_panel, largest_norm, rounded
from autotune.families.constraints import ceil_div
from autotune.families.space import Columns, Config
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem
from autotune.ops.dtypes import INT32

_ERROR_GROWTH = {1: 1, 4: 1.5, 6: 4, 8: 10, 10: 40}


def _pack(weights: Array, rows: int, columns: int, width: int, dot: str) -> Array:
    outputs, inputs, kh, kw = weights.shape
    both = np.kron(toom_cook.transforms(rows, kh).weights, toom_cook.transforms(columns, kw).weights).astype(np.float32)
    packed = np.empty((ceil_div(outputs, width), len(both), (steps := ceil_div(inputs, 2)) + 1, width), np.int32)
    for index, panel in enumerate(packed):
        taps = weights[index * width : (index + 1) * width].reshape(-1, kh * kw)
        terms, scales = rounded((both @ taps.T).reshape(len(both), -1, inputs), dot)
        panel[:, :-1] = in_steps(terms, width, 2 * steps, dot).reshape(len(both), steps, width)
        panel[:, -1:] = by_panel(scales, width)[:, 0]
    return packed


class RoundedWinograd(Rounding, Patches):
    example = "conv2d 1x64x28x28 out_channels=64 kernel=3 padding=1 arithmetic=int16"
    formats = ("int16", "int8")
    terms_in_word = 2

    def error_factor(self, config: Config) -> float:
        return _ERROR_GROWTH[config["ah"]] * _ERROR_GROWTH[config["aw"]]

    def row_words(self, problem: Problem, config: Config) -> int:
        return int(ceil_div(problem.shapes[0][1], 2)) + 2

    def own_scratch(self, problem: Problem, config: Config) -> int:
        return int(config["ah"] * config["aw"] * scratch_row(problem.shapes[0][1]))

    def input_cycles(self, product: Product, c: Columns) -> Any:
        return 7 * ceil_div(product.inputs, c["lanes"]) + 12

    def tile_cycles(self, product: Product, c: Columns) -> Array:
        step = step_cycles(c["mr"], c["nv"]) * trait(c["dot"], "cycles")
        return c["ah"] * c["aw"] * (product.inputs / 2 * step + 2 * c["mr"] * c["nv"] + 15)

    def weight_floats(self, problem: Problem, config: Any) -> Any:
        return config["ah"] * config["aw"] * problem["out_channels"] * (ceil_div(problem.shapes[0][1], 2) + 1)

    def weights(self, spec: KernelSpec, width: int) -> None:
        config, inputs = spec.config, spec.problem.shapes[0][1]
        spec.sizes(STEPS=ceil_div(inputs, 2), FLOAT_ROW=scratch_row(inputs))
        spec.define_number("LARGEST_NORM", largest_norm(config["dot"], inputs))
        spec.pack("w", _pack, spec.layer.operands[1], config["ah"], config["aw"], width, config["dot"], dtype=INT32)
