"""Windows that slide over each channel alone, as `window.h` describes: depthwise convolution and pooling."""

from functools import reduce

import numpy as np

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.launch import Launch
from autotune.families.common import costs
from autotune.families.common.images import CHANNELS, PIXELS, of_one_image
from autotune.families.constraints import ceil_div
from autotune.families.family import Family
from autotune.families.space import Columns, Config, Facts
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem
from autotune.ops.dims import are_fixed, least, most
from autotune.ops.dtypes import FP32
from autotune.ops.operators.fused import branch_slides
from autotune.ops.operators.window import Slide, counted_taps, slides


def branches_of(problem: Problem) -> list[tuple[Slide, Slide]]:
    if problem.op == "depthwise_branches":
        return [branch_slides(problem, dilation) for dilation in problem["dilations"]]
    return [slides(problem)]


def _tiles_before(end: int, width: int, mr: int) -> int:
    """How many of a row's tiles start before this pixel. The last one moves back, to end with the row."""
    others = ceil_div(width, mr) - 1
    return least(most(ceil_div(end, mr), 0), others) + least(most(end - (width - mr), 0), 1)


def _by_branch(spec: KernelSpec, name: str, values: list[int]) -> None:
    if not are_fixed(*values):
        (value,) = values
        spec.macro(f"{name}(b)", spec.size(f"OPEN_{name}", value))
    elif spec.generic:
        spec.table(name.lower() + "_by_branch", np.array, tuple(values))
        spec.macro(f"{name}(b)", name.lower() + "_by_branch[b]")
    else:
        choices = "".join(f"(b) == {b} ? {value} : " for b, value in enumerate(values[:-1]))
        spec.macro(f"{name}(b)", f"({choices}{values[-1]})")


class Windows:
    widens_bytes = True

    def weights(self, spec: KernelSpec) -> None:
        raise NotImplementedError

    def input(self, spec: KernelSpec) -> None:
        spec.read_image(x := spec.layer.operands[0], image=spec.can_read_as_image(x.shape[1]))

    def facts(self, problem: Problem) -> Facts:
        batch, _, height, width = problem.result
        return {"channels": problem.shapes[0][1], "width": width, "rows": batch * height}

    def tile_room(self, problem: Problem, config: Config) -> int:
        return problem.result[3]

    def tile_cycles(self, problem: Problem, mr: Array, lanes: Array) -> Array:
        """Loads and operations each take half a cycle, and a sum waits four cycles for the one before."""
        cycles, (first, last) = np.zeros(len(mr)), problem.orders
        load = 1 if first[-1] == 1 else np.minimum(lanes, problem.shapes[0][1])
        for rows, columns in branches_of(problem):
            loads = np.minimum((mr - 1) * columns.stride + columns.span, mr * columns.kernel) * load + columns.kernel
            cycles += rows.kernel * (np.maximum(loads * 0.7, np.maximum(mr, 6) * columns.kernel / 2) + 3)
            cycles += mr * (1 + len(problem.post) + (last[-1] != 1) * lanes)
        return cycles + 8

    def prepare(self, spec: KernelSpec) -> None:
        problem, mr, branches = spec.problem, spec.config["mr"], branches_of(spec.problem)
        (rows, columns), (batch, _, height, width) = branches[0], problem.result
        channels = problem.shapes[0][1]
        before = reduce(most, (slide.before for _, slide in branches))
        reach = (mr - 1) * columns.stride + reduce(most, (slide.span - slide.before for _, slide in branches))
        left = _tiles_before(ceil_div(before, columns.stride), width, mr)
        inside = _tiles_before((columns.size - reach) // columns.stride + 1, width, mr)
        spec.sizes(LEFT_TILES=left, RIGHT_TILE=most(left, inside))
        spec.sizes(OH=height, OW=width, ROWS=batch * height, COLUMNS=channels)
        spec.define(KH=rows.kernel, KW=columns.kernel, SH=rows.stride, SW=columns.stride, BRANCHES=len(branches))
        spec.define(WIDEST_DW=max(slide.dilation for _, slide in branches))
        cumulative = problem.op == "depthwise_branches" and problem["cumulative"]
        spec.define(CUMULATIVE=cumulative)
        settings = {"TOP": (0, "before"), "DH": (0, "dilation"), "LEFT": (1, "before"), "DW": (1, "dilation")}
        for name, (axis, field) in settings.items():
            _by_branch(spec, name, [getattr(branch[axis], field) for branch in branches])
        if not problem.dtype.is_float:
            spec.fix(READS_BYTES=1)
        if problem.op == "depthwise_branches" and problem.dtype.is_byte:
            spec.fix(ROUNDS_BRANCHES=1)
            spec.read("steps", spec.layer.operands[3], (0,), (1,), unit=channels)
        self.input(spec)
        self.weights(spec)
        spec.write(PIXELS, CHANNELS, unit=channels, start=problem.op == "conv2d")


def _pack_depthwise(weights: Array, channels: int, row: int) -> Array:
    taps = weights.reshape(-1, channels, weights.shape[-2] * weights.shape[-1]).transpose(0, 2, 1)
    return np.pad(taps, ((0, 0), (0, 0), (0, row - channels)))


def is_depthwise(problem: Problem) -> bool:
    return problem.op == "conv2d" and problem["groups"] == problem["out_channels"] == problem.shapes[0][1]


class DepthwiseWindows(Windows):
    def applies(self, problem: Problem) -> bool:
        return is_depthwise(problem) or problem.op == "depthwise_branches"

    def weights(self, spec: KernelSpec) -> None:
        channels, lanes = spec.problem.shapes[0][1], spec.config["lanes"]
        row = ceil_div(channels, lanes) * lanes
        spec.pack(
            "w",
            _pack_depthwise,
            spec.layer.operands[1],
            channels,
            row,
            unit=channels,
            dtype=None if spec.problem.dtype.is_float else FP32,
        )
        spec.sizes(W_ROW=row)


def pool_shares(problem: Problem) -> Array:
    """The taps of each row and column, after their reciprocals, which the code in the first release's bundles reads."""
    if problem.op == "max_pool2d":
        return np.ones(sum(problem.result[2:]))
    counts = np.concatenate([counted_taps(slide, problem["count_include_pad"]) for slide in slides(problem)])
    return np.concatenate([1 / counts, counts])


def describe_pool(spec: KernelSpec) -> None:
    problem = spec.problem
    average = problem.op == "avg_pool2d"
    uneven = average and (problem["ceil_mode"] or not problem["count_include_pad"])
    spec.define(AVERAGE=average)
    spec.fix(UNEVEN=uneven or spec.generic)
    if uneven and not are_fixed(*problem.shapes[0][2:], *problem["padding"]):
        spec.fix(COUNTS_TAPS=1)
        for name, slide in zip(("ROW", "COLUMN"), slides(problem), strict=True):
            first, end = (-slide.before, slide.size + slide.after) if problem["count_include_pad"] else (0, slide.size)
            spec.sizes(**{f"FIRST_{name}": first, f"END_{name}": end})
    elif uneven or spec.generic:
        spec.pack("shares", pool_shares, of_one_image(problem))


class PoolWindows(Windows):
    operators: tuple[str, ...] = ("max_pool2d", "avg_pool2d")

    def weights(self, spec: KernelSpec) -> None:
        describe_pool(spec)


class CpuWindows(Windows, Family[CpuDevice]):
    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        facts, (row_parts, channel_parts) = self.facts(problem), costs.thread_grid(c)
        tiles = ceil_div(facts["rows"], row_parts) * ceil_div(facts["width"], c["mr"])
        vectors = ceil_div(ceil_div(facts["channels"], c["lanes"]), channel_parts)
        cycles = tiles * vectors * self.tile_cycles(problem, c["mr"], c["lanes"]) * (1 + 0.002 * c["lanes"])
        # Layers before and after split by rows, so a split by channels fetches most values from another core.
        return costs.on_threads(c, cycles * np.where(channel_parts > 1, 1.3, 1) * costs.away_from(c["mr"], 7, 0.1))

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        self.prepare(spec)
        return spec.on_threads()
