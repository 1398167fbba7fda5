"""Kernels made of independent items: a row, and one vector of its columns. `items.h` on each backend runs them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.launch import Launch
from autotune.backends.opencl.device import OpenclDevice
from autotune.families.common import costs
from autotune.families.constraints import ceil_div
from autotune.families.family import Family
from autotune.families.space import Columns, Facts
from autotune.families.spec import KernelSpec
from autotune.graph.layers import Layer, lone_layer
from autotune.ops import Array, Problem


@dataclass(frozen=True)
class Frame:
    """How a layer's axes become rows and columns, and what an item then costs."""

    row_axes: tuple[int, ...]
    column_axes: tuple[int, ...]
    rows: int
    columns: int
    operations: float
    """Vector operations in one item."""
    gathers: float = 0
    """Those of them that go lane by lane, because their operand's columns are not adjacent."""

    folded: tuple[float, int] = (0, 1)
    """Where an item walks runs of its own values: the operations for each vector of a run, and its length."""

    def item_cycles(self, lanes: Array) -> Array:
        walking = self.folded[0] * ceil_div(self.folded[1], lanes)
        return self.operations + walking + self.gathers * np.minimum(lanes, self.columns)


class Items:
    """An operator's side of such a kernel. `along` is the tunable that chooses the columns, where there is a choice."""

    def frame(self, layer: Layer, along: str) -> Frame:
        raise NotImplementedError

    def operands(self, spec: KernelSpec, frame: Frame) -> None:
        raise NotImplementedError

    def facts(self, problem: Problem) -> Facts:
        return {}

    def frames(self, problem: Problem, c: Columns) -> tuple[Array, Array, Array]:
        """The rows, the vectors and an item's cycles, for each configuration."""
        layer, along = lone_layer(problem), c.get("along", np.full(len(c["lanes"]), ""))
        rows, vectors, cycles = (np.zeros(len(along)) for _ in range(3))
        for option in set(along.tolist()):
            frame, chosen = self.frame(layer, option), along == option
            rows[chosen], vectors[chosen] = frame.rows, ceil_div(frame.columns, c["lanes"][chosen])
            cycles[chosen] = frame.item_cycles(c["lanes"][chosen])
        return rows, vectors, cycles

    def prepare(self, spec: KernelSpec) -> Frame:
        frame = self.frame(spec.layer, spec.config.get("along", ""))
        spec.sizes(ROWS=frame.rows, COLUMNS=frame.columns)
        self.operands(spec, frame)
        return frame


class CpuItems(Items, Family[CpuDevice]):
    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        rows, vectors, cycles = self.frames(problem, c)
        pieces = np.where(c["threads"] > 1, c["threads"] * c["grain"], 1)
        return costs.on_threads(c, ceil_div(rows * vectors, pieces) * (cycles + 2 / vectors + 0.01 * c["lanes"]))

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        self.prepare(spec)
        return spec.on_threads()


class OpenclItems(Items, Family[OpenclDevice]):
    def estimate(self, problem: Problem, device: OpenclDevice, c: Columns) -> Array:
        rows, vectors, cycles = self.frames(problem, c)
        block: Any = c.get("block", 1)
        work = cycles * costs.vector_cycles(c, device) * block / c.get("split_k", 1) + 4 * c.get("split_k", 1)
        work *= costs.away_from(block, 1, 0.3)
        return costs.on_grid(c, device, ceil_div(vectors, block), rows, work) * costs.lossy(c)

    def describe(self, spec: KernelSpec, device: OpenclDevice) -> Launch:
        frame, config = self.prepare(spec), spec.config
        columns = ceil_div(ceil_div(frame.columns, config["lanes"]), config.get("block", 1))
        shared = config.get("split_k", 1) > 1
        local = config["group_columns"] * config["group_rows"] * config["split_k"] * config["lanes"] if shared else 0
        return spec.on_grid(columns, frame.rows, local)
