"""The families that fold a row. On a GPU the work-items of a group share it, as `group_folds.h` describes."""

import math

import numpy as np

from autotune.backends.opencl.device import OpenclDevice
from autotune.families.common import costs
from autotune.families.common.items import Frame, OpenclItems
from autotune.families.common.reductions import LayerNormItems, RangeItems, ReduceItems, SoftmaxItems
from autotune.families.constraints import ceil_div
from autotune.families.space import Columns
from autotune.families.spec import KernelSpec
from autotune.graph.layers import lone_layer
from autotune.ops import Array, Problem

FOLD_CYCLES = 60  # three barriers, and the loads between them


class _Folds(OpenclItems):
    passes = 1
    """Over a row."""

    def estimate(self, problem: Problem, device: OpenclDevice, c: Columns) -> Array:
        (rows, vectors, cycles), split, block = self.frames(problem, c), c["split_k"], c.get("block", 1)
        work = cycles * costs.vector_cycles(c, device) * block / split * costs.away_from(block, 1, 0.3)
        if device.is_cpu:  # where each barrier ends a loop over the group, and puts its values in memory
            work = work * np.where(split > 1, self.passes, 1) + 4 * split + c["subgroup"]
            return costs.on_grid(c, device, ceil_div(vectors, block), rows, work)
        kept = self.frame(lone_layer(problem), "kept")
        is_folded = np.broadcast_to(c.get("along", "folded") == "folded", split.shape)
        values = math.prod(problem.shapes[0]) / (rows * np.where(is_folded, 1, kept.columns))
        steps = np.ceil(values / (split * np.where(is_folded, c["lanes"], 1))) * block
        # A wave reads whole lines only if vectors follow the fastest axis, and its work-items take neighbouring ones.
        is_fastest = is_folded == bool(kept.gathers or kept.columns == 1)
        scattered = np.where(is_folded & (steps * split > 4), costs.away_from(np.minimum(split, 16), 16, 0.3), 1)
        steps, scattered = (np.where(is_fastest, cost, 4 * cost) for cost in (steps, scattered))
        work = work * scattered + self.passes * FOLD_CYCLES * (split > 1) * np.where(c["subgroup"], 0.7, 1) + 20
        return costs.on_grid(
            c, device, ceil_div(vectors, block), rows, work, self.passes * np.ceil(steps * ceil_div(c["lanes"], 4) / 2)
        )

    def prepare(self, spec: KernelSpec) -> Frame:
        frame, device = super().prepare(spec), spec.device
        assert isinstance(device, OpenclDevice)
        if spec.config["split_k"] > 1 or not device.is_cpu:
            spec.fix(KEPT_STEPS=self._kept_steps(spec, device))
        return frame

    def _kept_steps(self, spec: KernelSpec, device: OpenclDevice) -> int:
        """A work-item's vectors, if it has registers for all."""
        terms, width, lanes = spec.constant("TERMS"), spec.constant("WIDTH"), spec.config["lanes"]
        if self.passes == 1 or terms is None or width is None:
            return 0
        rounds, chunks = terms, 1
        if spec.config["along"] == "folded":
            rounds, chunks = 1 if spec.problem.op == "softmax" else terms, ceil_div(width, lanes)
        steps: int = ceil_div(rounds * chunks, spec.config["split_k"])
        return steps if steps <= 16 and 4 * steps * lanes <= device.traits.registers else 0


class Reduce(ReduceItems, _Folds):
    """Reductions, and pools of a whole image."""


class ByteRange(RangeItems, _Folds):
    """The range of a dynamic quantisation."""


class Softmax(SoftmaxItems, _Folds):
    passes = 3


class LayerNorm(LayerNormItems, _Folds):
    """Layer, instance, group and RMS normalisation."""

    passes = 3
