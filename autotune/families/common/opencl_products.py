"""Products on OpenCL, as `product.h` describes."""

from autotune.backends.launch import Launch
from autotune.backends.opencl.device import OpenclDevice
from autotune.families.common.opencl_factors import describe_input, describe_weights, in_order
from autotune.families.common.opencl_product_costs import product_cycles
from autotune.families.common.products import (
    Product,
    describe_preactivation,
    describe_window,
    is_pointwise,
    pack_weights,
    pointwise_input,
    product_axes,
)
from autotune.families.constraints import ceil_div
from autotune.families.family import Family
from autotune.families.space import Columns, Config, Facts
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem
from autotune.ops.arithmetic import keeps_sums
from autotune.ops.dims import whole
from autotune.ops.dtypes import FP16


def _pack(weights: Array, groups: int, merge: int, width: int, order: str, row: int) -> Array:
    panels = pack_weights(weights, groups, merge, width)
    return in_order(panels.reshape(-1, *panels.shape[-2:]), order, row)


def multiplies_halves(spec: KernelSpec) -> bool:
    """A layer that keeps full precision in a plan of halves has the same configuration."""
    are_floats = all(dtype.is_float for dtype in spec.problem.step_types)
    return spec.config["math"] == "half" and spec.layer.operands[1].dtype is FP16 and are_floats


def describe_tiles(spec: KernelSpec, device: OpenclDevice, product: Product) -> tuple[int, int, int]:
    """The columns and the rows of the grid, and the floats of local memory."""
    config, width = spec.config, spec.config["nv"] * spec.config["lanes"]
    columns, rows, stage, split = (config[name] for name in ("group_columns", "group_rows", "stage", "split_k"))
    spec.sizes(PIXELS=product.pixels, K=product.inputs, N=product.outputs, GROUPS=product.groups)
    spec.fix(MATH_HALF=multiplies_halves(spec), HALF_TERMS=multiplies_halves(spec) and device.half_math)
    staged = 16 * ceil_div(stage * columns * width + rows * (config["mr"] * stage + 4), 16) if stage else 0
    spec.fix(PART_FLOATS=staged, HAS_SUBGROUPS=device.subgroups, ON_CPU=device.is_cpu)
    partial = columns * rows * config["mr"] * width if split > 1 else 0
    together = columns if stage or config["broadcast"] else 1
    panels = product.groups * ceil_div(product.outputs, width * together) * together
    return panels, ceil_div(product.pixels, config["mr"]), split * max(staged, partial)


class OpenclProduct(Family[OpenclDevice]):
    widens_bytes = True

    def has_types(self, problem: Problem) -> bool:
        return super().has_types(problem) or keeps_sums(problem)

    def facts(self, problem: Problem) -> Facts:
        product = Product.of(problem)
        return {**product.facts, "taps": product.taps, "adjacent": problem.orders[0][-1] == 1}

    def tile_room(self, problem: Problem, config: Config) -> int:
        return whole(Product.of(problem).pixels)

    def estimate(self, problem: Problem, device: OpenclDevice, c: Columns) -> Array:
        is_padded = problem.op == "conv2d" and any(problem["padding"])
        beside = {"preact_conv2d": 8, "selected_conv2d": 4}.get(problem.op, 0)  # a slice's factors, or its table entry
        return product_cycles(Product.of(problem).merged(c["merge"]), device, c, is_padded=is_padded, beside=beside)

    def error_factor(self, config: Config) -> float:
        return 12 if config.get("math") == "half" else 1

    def describe(self, spec: KernelSpec, device: OpenclDevice) -> Launch:
        problem, config, (x, weights, *_) = spec.problem, spec.config, spec.layer.operands
        apart, (rows, columns) = Product.of(problem), product_axes(problem)
        product, width = apart.merged(config["merge"]), config["nv"] * config["lanes"]
        if is_windowed := problem.op == "conv2d" and not is_pointwise(problem):
            describe_window(spec)
            spec.fix(IN_ROWS=not spec.is_open("OW") and problem.result[3] % config["mr"] == 0)
            spec.sizes(H=x.shape[2], W=x.shape[3], X_N=x.strides[0], X_H=x.strides[2], X_W=x.strides[3])
        else:
            spec.index("X_AT", x := pointwise_input(spec), rows)
        describe_input(spec, device, x, product.inputs, is_padded=is_windowed and any(problem["padding"]))
        describe_preactivation(spec)
        shape = product.panels(width), product.depth
        describe_weights(spec, device, shape, weights.dtype, _pack, apart.groups, config["merge"], width)
        spec.fix(KEEPS_SUMS=keeps_sums(problem))
        spec.write(rows, columns, unit=product.outputs)
        return spec.on_grid(*describe_tiles(spec, device, product), fixed_group=bool(config["broadcast"]))
