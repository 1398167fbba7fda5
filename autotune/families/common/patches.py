"""Winograd convolution, for any window that leaves two or more outputs of a patch; on the CPU, `patches.h`."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.launch import Launch
from autotune.families.common import costs, toom_cook
from autotune.families.common.cpu_products import describe_zeros, scratch_row, with_streaming
from autotune.families.common.images import CHANNELS, PIXELS
from autotune.families.common.products import Product, describe_window
from autotune.families.constraints import ceil_div
from autotune.families.family import Family
from autotune.families.space import Columns, Config, Facts
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem
from autotune.ops.dims import least, whole

LONGEST_WINDOW = 7
FEWEST_CHANNELS = 8  # below this, the transforms cost more than the multiplications that they save
_ERROR_GROWTH = {1: 1, 4: 1.5, 6: 3, 8: 6, 10: 16} | {5: 1.5, 7: 1.5, 9: 3, 11: 3}  # odd counts are of two phases


class Window(NamedTuple):
    """Along one axis."""

    taps: int
    stride: int = 1

    def outputs(self, points: Any) -> Any:
        return (points - self.taps) // self.stride + 1


def _windows(problem: Problem) -> tuple[Window, ...]:
    return tuple(map(Window, problem["kernel"]))


def _images(problem: Problem) -> tuple[int, int, int]:
    """Their count, height and width. A dilated window works on several that interleave."""
    (batch, _, height, width), (dh, dw) = problem.result, problem["dilation"]
    return batch * dh * dw, ceil_div(height, dh), ceil_div(width, dw)


def patch_count(problem: Problem, c: Any, windows: Sequence[Window] = ()) -> Any:
    (batch, height, width), (rows, columns) = _images(problem), windows or _windows(problem)
    return batch * ceil_div(height, rows.outputs(c["ah"])) * ceil_div(width, columns.outputs(c["aw"]))


def has_patches(problem: Problem) -> bool:
    return (
        problem.op == "conv2d"
        and problem["stride"] == (1, 1)
        and (problem["dilation"] == (1, 1) or not problem.dtype.is_byte)
        and problem["groups"] == 1
        and 1 < max(problem["kernel"]) <= LONGEST_WINDOW
        and min(problem.own_operands[1][:2]) >= FEWEST_CHANNELS
    )


def patch_facts(problem: Problem, windows: Sequence[Window] = ()) -> Facts:
    (batch, height, width), ((kh, _), (kw, _)) = _images(problem), windows or _windows(problem)
    return {**Product.of(problem).facts, "batch": batch, "height": height, "width": width, "kh": kh, "kw": kw}


def error_growth(config: Config) -> float:
    return _ERROR_GROWTH[config["ah"]] * _ERROR_GROWTH[config["aw"]]


@cache
def _transform_codes(count: int, window: int) -> dict[str, str]:
    matrices = toom_cook.transforms(count, window)
    return {"INPUT": toom_cook.input_code(matrices.input), "OUTPUT": toom_cook.output_code(matrices.output)}


def describe_transforms(spec: KernelSpec, axis: str, count: int, window: int, origin: str = "0") -> None:
    """`origin` is how the code spells the index 0."""
    for name, code in _transform_codes(count, window).items():
        spec.macro(f"{name}_{axis}(out, in)", code.replace("[0]", f"[{origin}]"))


class Patches(Family[CpuDevice]):
    does_every_multiplication = has_generic_kernels = False
    terms_in_word = 1

    def windows(self, problem: Problem) -> tuple[Window, ...]:
        return _windows(problem)

    def product(self, problem: Problem) -> Product:
        return Product.of(problem)

    def transforms(self, spec: KernelSpec, axis: str, count: int, window: Window) -> None:
        describe_transforms(spec, axis, count, window.taps)

    def chunks(self, problem: Problem, c: Any) -> Any:
        """How many runs of the input channels are summed apart."""
        return 1

    def row_words(self, problem: Problem, config: Config) -> int:
        """What one point of one patch takes."""
        chunks = int(self.chunks(problem, config))
        return int(ceil_div(self.product(problem).inputs, self.terms_in_word * chunks)) * chunks

    def input_cycles(self, problem: Problem, c: Columns) -> Any:
        """For one point of one patch."""
        return 5 * ceil_div(ceil_div(self.product(problem).inputs, self.terms_in_word), c["lanes"])

    def own_scratch(self, problem: Problem, config: Config) -> int:
        """The words that the middle stage takes, after the sums."""
        return 0

    def panel_cycles(self, problem: Problem, c: Columns) -> Any:
        """What each pass over a panel costs besides its tiles."""
        return 0

    def tile_cycles(self, product: Product, device: CpuDevice, c: Columns) -> Array:
        """All the points of MR patches, for one panel."""
        raise NotImplementedError

    def weights(self, spec: KernelSpec, width: int) -> None:
        raise NotImplementedError

    def applies(self, problem: Problem) -> bool:
        return has_patches(problem)

    def facts(self, problem: Problem) -> Facts:
        return {**patch_facts(problem), "is_quantised": problem.dtype.is_byte}

    def error_factor(self, config: Config) -> float:
        return error_growth(config)

    def tile_room(self, problem: Problem, config: Config) -> int:
        return whole(patch_count(problem, config, self.windows(problem)))

    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        product, (patch_parts, channel_parts) = self.product(problem), costs.thread_grid(c)
        points, width = c["ah"] * c["aw"], c.get("nv", 1) * c["lanes"]
        patches = ceil_div(patch_count(problem, c, self.windows(problem)), patch_parts)
        panels = ceil_div(product.panels(width), channel_parts)
        cycles = ceil_div(patches, c["mr"]) * panels * self.tile_cycles(product, device, c)
        words, sums = ceil_div(product.inputs, self.terms_in_word), width * self.chunks(problem, c)
        cycles += patches * points * (self.input_cycles(problem, c) + 3 * panels * sums / c["lanes"])
        block, weights = (c["tiles"] * c["mr"]).clip(max=patches), 4 * self.weight_floats(problem, c)
        cycles += ceil_div(patches, block) * panels * self.panel_cycles(problem, c)
        passes = 1 + (weights / channel_parts > device.l2_bytes // 2) * (ceil_div(patches, block) - 1)
        moved = problem.dtype.bytes * product.pixels * (product.inputs + product.outputs)
        cycles = with_streaming(c, cycles, weights * passes, moved)
        if problem.dtype.is_byte:  # integer tiles, its rivals, run nearer to their estimates
            cycles *= 1.7 / self.terms_in_word**0.5
        held = 4 * points * block * (words + sums)
        return costs.on_threads(c, cycles * (1 + 0.25 * (held / device.l2_bytes) ** 2) * (1 + 0.05 / c["tiles"]))

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        problem, config, product = spec.problem, spec.config, self.product(spec.problem)
        width, points = config.get("nv", 1) * config["lanes"], config["ah"] * config["aw"]
        describe_window(spec)
        if problem["dilation"] != (1, 1):
            spec.fix(DILATED=1, GAP_H=problem["dilation"][0], GAP_W=problem["dilation"][1])
        for axis, count, window in zip("HW", (config["ah"], config["aw"]), self.windows(problem), strict=True):
            self.transforms(spec, axis, count, window)
            spec.define(**{f"T{axis}": window.outputs(count)})
        spec.read_image(spec.layer.operands[0])
        if problem.dtype.is_byte:
            spec.fix(READS_BYTES=1)
        else:
            describe_zeros(spec, product.inputs)
        self.weights(spec, width)
        spec.write(PIXELS, CHANNELS)
        chunks = int(self.chunks(problem, config))
        row = scratch_row(self.row_words(problem, config))
        spec.sizes(K=product.inputs, N=product.outputs, GROUPS=1, V_ROW=row)
        patches = patch_count(problem, config, self.windows(problem))
        block = least(config["tiles"], ceil_div(patches, config["mr"])) * config["mr"]
        spec.pass_at_launch(BLOCK=block)
        held = points * (block * row + 16 + chunks * (block * width + 16))
        return spec.on_threads(scratch=held + self.own_scratch(problem, config))
