"""Products of two computed operands."""

import math

from autotune.backends.launch import Launch
from autotune.backends.opencl.device import OpenclDevice
from autotune.families.common.batched import BatchedItems
from autotune.families.common.items import OpenclItems
from autotune.families.common.opencl_factors import describe_input
from autotune.families.common.opencl_product_costs import plain_cycles, product_cycles
from autotune.families.common.opencl_products import describe_tiles
from autotune.families.common.products import Product
from autotune.families.family import Family
from autotune.families.space import Columns, Config, Facts
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem


def _product(problem: Problem) -> Product:
    *batch, height, width = problem.result
    return Product(height, 1, problem.shapes[0][-1], width, math.prod(batch))


class Batched(BatchedItems, OpenclItems):
    """With no more than the CPU's kernel has."""

    def estimate(self, problem: Problem, device: OpenclDevice, c: Columns) -> Array:
        return super().estimate(problem, device, c) if device.is_cpu else plain_cycles(_product(problem), device, c)


class BatchedTiles(Family[OpenclDevice]):
    """With slices, images, local memory and split sums."""

    example = BatchedItems.example

    def applies(self, problem: Problem) -> bool:
        return problem.op == "matmul" and len(problem.shapes) == 2

    def facts(self, problem: Problem) -> Facts:
        return {**_product(problem).facts, "taps": 1, "adjacent": problem.orders[0][-1] == len(problem.shapes[0]) - 1}

    def tile_room(self, problem: Problem, config: Config) -> int:
        return problem.result[-2]

    def estimate(self, problem: Problem, device: OpenclDevice, c: Columns) -> Array:
        return product_cycles(_product(problem), device, c, is_padded=False)

    def describe(self, spec: KernelSpec, device: OpenclDevice) -> Launch:
        product, (*batch, rows, columns) = _product(spec.problem), range(len(spec.problem.result))
        left, right = (view.expanded((*spec.problem.result[:-2], *view.shape[-2:])) for view in spec.layer.operands[:2])
        spec.index("X_AT", left, batch)
        describe_input(spec, device, left.transposed((rows, columns, *batch)), product.inputs, is_padded=False)
        spec.read("z", right, batch, (columns,))
        spec.sizes(X_M=left.strides[rows], Z_K=right.strides[rows])
        spec.write((*batch, rows), (columns,))
        return spec.on_grid(*describe_tiles(spec, device, product), fixed_group=bool(spec.config["broadcast"]))
