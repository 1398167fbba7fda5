"""Products with packed weights, which each work-item converts as it reads them."""

from dataclasses import replace

from autotune.families.common.batched import BatchedItems
from autotune.families.common.items import Frame, OpenclItems
from autotune.families.common.nbits import NbitsProduct
from autotune.families.constraints import ceil_div
from autotune.families.spec import KernelSpec
from autotune.ops import Problem


class Nbits(NbitsProduct, BatchedItems, OpenclItems):
    example = ""

    def applies(self, problem: Problem) -> bool:
        return problem.op in self.operators

    def prepare(self, spec: KernelSpec) -> Frame:
        frame = self.frame(spec.layer, "")
        tiles, width = ceil_div(frame.rows, spec.config["mr"]), max(frame.columns, spec.config["lanes"])
        self.describe_operands(spec, width, start=False)
        spec.sizes(ROWS=tiles, COLUMNS=frame.columns, WIDTH=width)
        return replace(frame, rows=tiles)
