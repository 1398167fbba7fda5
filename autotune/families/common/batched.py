"""Products of two computed operands."""

import math

from autotune.families.common.items import Frame, Items
from autotune.families.constraints import ceil_div
from autotune.families.space import Columns, Config, Facts
from autotune.families.spec import KernelSpec
from autotune.graph.layers import Layer
from autotune.ops import Array, Problem


class BatchedItems(Items):
    example = "matmul 2x8x8 2x8x8"

    def applies(self, problem: Problem) -> bool:
        return problem.op == "matmul" and len(problem.shapes) == 2

    def facts(self, problem: Problem) -> Facts:
        return {"rows": problem.result[-2]}

    def tile_room(self, problem: Problem, config: Config) -> int:
        return problem.result[-2]

    def frame(self, layer: Layer, along: str) -> Frame:
        shape, depth = layer.problem.result, layer.operands[0].shape[-1]
        axes = tuple(range(len(shape)))
        return Frame(axes[:-1], axes[-1:], math.prod(shape[:-1]), shape[-1], depth)

    def frames(self, problem: Problem, c: Columns) -> tuple[Array, Array, Array]:
        rows, vectors, depth = super().frames(problem, c)
        height = problem.result[-2]
        return rows / height * ceil_div(height, c["mr"]), vectors, depth * (c["mr"].clip(8) + 2) / 2

    def prepare(self, spec: KernelSpec) -> Frame:
        frame, (*batch, height, width) = self.frame(spec.layer, ""), spec.problem.result
        left, right = (view.expanded((*batch, *view.shape[-2:])) for view in spec.layer.operands[:2])
        tiles = math.prod(batch) * ceil_div(height, spec.config["mr"])
        spec.read("x", left, frame.row_axes, frame.column_axes)
        spec.read("z", right, frame.row_axes[:-1], frame.column_axes)
        spec.sizes(ROWS=tiles, COLUMNS=width, M=height, K=left.shape[-1], X_M=left.strides[-2], Z_K=right.strides[-2])
        spec.write(frame.row_axes, frame.column_axes)
        return Frame(frame.row_axes, frame.column_axes, tiles, width, frame.operations)
