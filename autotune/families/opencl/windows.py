"""Windows that slide over each channel alone, as `opencl/window.h` describes."""

import numpy as np

from autotune.backends.launch import Launch
from autotune.backends.opencl.device import OpenclDevice
from autotune.families.common import costs
from autotune.families.common.windows import DepthwiseWindows, PoolWindows, Windows, branches_of
from autotune.families.constraints import ceil_div
from autotune.families.family import Family
from autotune.families.opencl.halves import describe_halves, half_error, half_facts
from autotune.families.space import Columns, Config, Facts
from autotune.families.spec import KernelSpec
from autotune.graph.view import View
from autotune.ops import Array, Problem
from autotune.ops.dims import are_fixed


def _plane_size(x: View, device: OpenclDevice) -> tuple[int, int] | None:
    """Of a 2D image whose rows are the tensor's, so that what lies left and right of them is its border."""
    (batch, channels, height, width), (image, step, row, pixel) = x.shape, x.strides
    if not (x.dtype.is_float and are_fixed(x.offset, *x.shape, *x.strides)):
        return None
    is_even = step == 1 and pixel >= channels and row == width * pixel and (batch == 1 or image == height * row)
    is_whole = not (x.offset % 4 or channels % 4 or pixel % 4)
    size = row // 4, batch * height
    return size if is_even and is_whole and max(size) <= device.image_side else None


class _Windows(Windows, Family[OpenclDevice]):
    def facts(self, problem: Problem) -> Facts:
        terms = sum(rows.kernel * columns.kernel for rows, columns in branches_of(problem))
        return {**super().facts(problem), **half_facts(problem, terms)}

    def error_factor(self, config: Config) -> float:
        return half_error(config)

    def estimate(self, problem: Problem, device: OpenclDevice, c: Columns) -> Array:
        facts = self.facts(problem)
        grid = ceil_div(facts["channels"], c["lanes"]), facts["rows"] * ceil_div(facts["width"], c["mr"])
        if device.is_cpu:
            cycles = self.tile_cycles(problem, c["mr"], c["lanes"]) * costs.vector_cycles(c, device) * 2
            cycles *= costs.away_from(c["mr"], 4, 0.25) * np.where(c["input"] == "buffer", 1, 1.5)
            return costs.on_grid(c, device, *grid, cycles) * costs.lossy(c)
        turns = sum(rows.kernel for rows, _ in branches_of(problem))
        cycles = costs.on_grid(c, device, *grid, self._work(problem, device, c), turns + 1)
        # A 2D image whose rows are not aligned is a copy. One that is a view saves the tests at its borders.
        is_view = device.image_pitch and facts["channels"] * problem.shapes[0][3] % (4 * device.image_pitch) == 0
        as_plane = np.where(c["input"] == "plane", 0.99 if is_view and device.traits.images_pay else 2, 1)
        return cycles * as_plane * costs.lossy(c) * np.where(c["order"] == "pixels", 1.1, 1)

    def _work(self, problem: Problem, device: OpenclDevice, c: Columns) -> Array:
        """Of one of a GPU's work-items, which loads four adjacent values as fast as one."""
        channels, mr, lanes, has_weights = problem.shapes[0][1], c["mr"], c["lanes"], problem.flops > 0
        is_whole = (problem.orders[0][-1] == 1) & (channels % lanes == 0)
        load = costs.GLOBAL_LOAD * np.where(is_whole, ceil_div(lanes, 4), np.minimum(lanes, channels))
        reading = load * np.where(c["input"] == "buffer", 1, 0.7 if device.traits.images_pay else 1.1)
        work, held = np.full(len(mr), 40.0), mr * lanes
        for rows, columns in branches_of(problem):
            inputs = np.minimum((mr - 1) * columns.stride + columns.span, mr * columns.kernel)
            work += rows.kernel * (inputs * reading + columns.kernel * (has_weights * load + mr * lanes))
            work += mr * (load + lanes) * (1 + len(problem.post) / 2)
            held = np.maximum(held, (mr + inputs + columns.kernel) * lanes)
        return work * costs.spilling(held + 24, device)

    def input(self, spec: KernelSpec) -> None:
        x, device = spec.layer.operands[0], spec.device
        assert isinstance(device, OpenclDevice)
        if size := spec.config["input"] == "plane" and x.buffer != spec.layer.result.buffer and _plane_size(x, device):
            spec.plane("x", x, *size)
            spec.sizes(H=x.shape[2], W=x.shape[3], X_W=x.strides[3])
        else:
            super().input(spec)
        spec.fix(X_PLANE=bool(size), X_IMAGE=spec.can_read_as_image(x.shape[1]))

    def describe(self, spec: KernelSpec, device: OpenclDevice) -> Launch:
        self.prepare(spec)
        describe_halves(spec)
        spec.fix(EACH_BRANCH=" ".join(f"BRANCH({b})" for b in range(len(branches_of(spec.problem)))))
        facts, config = Windows.facts(self, spec.problem), spec.config
        tiles = facts["rows"] * ceil_div(facts["width"], config["mr"])
        return spec.on_grid(ceil_div(facts["channels"], config["lanes"]), tiles)


class Depthwise(DepthwiseWindows, _Windows):
    """Depthwise convolution, alone or as sibling branches."""


class Pool(PoolWindows, _Windows):
    """Maximum and average pooling."""
