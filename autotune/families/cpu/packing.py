"""Products whose right operand is computed, and packed as it is needed."""

import math
from typing import Any

import numpy as np

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.launch import Launch
from autotune.families.common import costs
from autotune.families.common.cpu_products import float_step_cycles, scratch_row
from autotune.families.common.products import Product, is_pointwise, pointwise_input
from autotune.families.constraints import ceil_div
from autotune.families.family import Family
from autotune.families.space import Columns, Config, Facts
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem, Shape

FEWEST_ROWS = 4  # to repay the copy
DEEPEST = 8192  # a panel of this depth is up to 2 MiB for each thread


def _cycles(problem: Problem, device: CpuDevice, c: Columns, sizes: Shape, copy_cycles: Any) -> Array:
    batch, rows, depth, columns = sizes
    panels, tiles = ceil_div(columns, c["nv"] * c["lanes"]), ceil_div(rows, c["mr"])
    vectors, pieces = ceil_div(columns, c["lanes"]) / panels, c["threads"] * c["grain"]
    stores = c["mr"] * vectors * (1 + 0.5 * len(problem.post))
    tile = depth * float_step_cycles(device, c, vectors) + stores + 15
    jobs = batch * panels
    return costs.on_threads(
        c, ceil_div(jobs * tiles, pieces) * tile + ceil_div(jobs, pieces) * depth * vectors * copy_cycles
    )


class Packing(Family[CpuDevice]):
    has_generic_kernels = False

    def applies(self, problem: Problem) -> bool:
        if problem.op != "matmul" or len(problem.shapes) != 2:
            return False
        return problem.result[-2] >= FEWEST_ROWS and problem.shapes[0][-1] <= DEEPEST

    def facts(self, problem: Problem) -> Facts:
        return {"rows": problem.result[-2], "columns": problem.result[-1]}

    def tile_room(self, problem: Problem, config: Config) -> int:
        return problem.result[-2]

    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        *batch, rows, columns = problem.result
        return _cycles(problem, device, c, (math.prod(batch), rows, problem.shapes[0][-1], columns), 2)

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        *batch, rows, columns = spec.problem.result
        left, right = (view.expanded((*batch, *view.shape[-2:])) for view in spec.layer.operands[:2])
        *row_axes, column_axis = range(len(batch) + 2)
        spec.read("x", left, row_axes, (column_axis,))
        spec.read("z", right, row_axes[:-1], (column_axis,))
        spec.sizes(BATCH=math.prod(batch), M=rows, K=left.shape[-1], N=columns)
        spec.sizes(X_M=left.strides[-2], Z_K=right.strides[-2])
        spec.write(row_axes, (column_axis,), start=True)
        return spec.on_threads(scratch=left.shape[-1] * spec.config["nv"] * spec.config["lanes"])


def _with_rows_of(weights: Array, row: int) -> Array:
    return np.pad(weights[:, :, 0, 0], ((0, 0), (0, row - weights.shape[1])))


class Planar(Family[CpuDevice]):
    """1×1 convolution into planes, with vectors along the pixels."""

    has_generic_kernels = False
    example = "conv2d 1x64x28x28 out_channels=21 kernel=1 layout=nhwc,nchw"

    def applies(self, problem: Problem) -> bool:
        if problem.op != "conv2d" or not is_pointwise(problem) or problem["groups"] > 1:
            return False
        return problem.orders[1][-1] == 3 and problem.shapes[0][1] <= DEEPEST

    def facts(self, problem: Problem) -> Facts:
        return {"outputs": problem.result[1], "pixels": math.prod(problem.result[2:])}

    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        (batch, outputs, height, width), inputs = problem.result, problem.shapes[0][1]
        turning = np.where(inputs >= c["lanes"], 4, c["lanes"])
        copy_cycles = 2 if problem.orders[0][-1] == 3 else turning
        return _cycles(problem, device, c, (batch, outputs, inputs, height * width), copy_cycles)

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        x, result, product = pointwise_input(spec), spec.problem.result, Product.of(spec.problem)
        views = (x, spec.layer.result, *(view for _, view in spec.tail() if view))
        # Where an image's rows do not follow each other, each is a matrix of its own.
        images, pixels = ((0,), (2, 3)) if all(len(view.runs((2, 3))) <= 1 for view in views) else ((0, 2), (3,))
        spec.pack("x", _with_rows_of, spec.layer.operands[1], row := scratch_row(product.inputs))
        spec.macro("X_AT(p)", "((idx)((unsigned)(p) % M) * X_M)")
        spec.read("z", x, images, pixels)
        spec.sizes(BATCH=math.prod(result[axis] for axis in images), N=math.prod(result[axis] for axis in pixels))
        spec.sizes(M=product.outputs, K=product.inputs, X_M=row, Z_K=x.strides[1])
        spec.fix(X_STEP=1)
        spec.write((*images, 1), pixels, start=True)
        return spec.on_threads(scratch=product.inputs * spec.config["nv"] * spec.config["lanes"])
