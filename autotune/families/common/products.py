"""Convolutions and matmuls as one product: pixels by depth, times depth by output channels, for each group."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from autotune.families.common.images import CHANNELS, PIXELS, pixel_count
from autotune.families.constraints import ceil_div
from autotune.families.space import Facts
from autotune.families.spec import KernelSpec
from autotune.graph.view import View
from autotune.ops import Array, Problem
from autotune.ops.operators.fused import selected_channels
from autotune.ops.operators.window import slides


@dataclass(frozen=True)
class Product:
    """Fields are numbers, or arrays with one entry per configuration."""

    pixels: Any
    taps: Any
    inputs: Any
    outputs: Any
    """Channels in, and out, of each group."""
    groups: Any

    @staticmethod
    def of(problem: Problem) -> "Product":
        if problem.op == "matmul":
            rows, depth, columns = problem.shapes[0]
            return Product(rows, 1, depth, columns, 1)
        outputs, inputs, *kernel = problem.own_operands[1]
        groups = problem["groups"] if problem.op == "conv2d" else 1
        return Product(pixel_count(problem), math.prod(kernel), inputs, outputs // groups, groups)

    def merged(self, count: Any) -> "Product":
        """With `count` groups as one, whose weights are zero off the diagonal: more work, but full vectors."""
        return replace(self, inputs=self.inputs * count, outputs=self.outputs * count, groups=self.groups // count)

    @property
    def depth(self) -> Any:
        return self.taps * self.inputs

    def panels(self, width: Any) -> Any:
        return self.groups * ceil_div(self.outputs, width)

    @property
    def facts(self) -> Facts:
        return {"pixels": self.pixels, "inputs": self.inputs, "outputs": self.outputs, "groups": self.groups}


def is_pointwise(problem: Problem) -> bool:
    if problem.op == "matmul":
        return len(problem.shapes) == 1
    return problem.op == "conv2d" and problem["kernel"] == (1, 1) and not any(problem["padding"])


def is_windowed(problem: Problem) -> bool:
    """Any other convolution, but for a depthwise one of several channels, which its own families do far better."""
    if problem.op != "conv2d" or is_pointwise(problem):
        return False
    return not 1 < problem["groups"] == problem["out_channels"] == problem.shapes[0][1]


def pack_panels(matrices: Array, width: int) -> Array:
    """(..., depth, channels) as (..., panel, depth, width), with zeros after the last channel."""
    *outer, depth, channels = matrices.shape
    whole, rest = divmod(channels, width)
    packed = np.zeros((*outer, whole + bool(rest), depth, width), np.float32)
    packed[..., :whole, :, :] = matrices[..., : whole * width].reshape(*outer, depth, whole, width).swapaxes(-2, -3)
    if rest:
        packed[..., whole, :, :rest] = matrices[..., whole * width :]
    return packed


def pack_weights(weights: Array, groups: int, merge: int, width: int, order: str = "panels") -> Array:
    """Panels whose depth runs over (row, column, channel) of the window, or as `order` says.

    `planar` is (row, channel, column). With `steps`, all the panels' first steps come first, then their second.
    """
    if weights.ndim == 2:
        panels = pack_panels(weights, width)
    else:
        outputs, inputs, rows, columns = weights.shape
        blocks = weights.reshape(groups // merge, merge, outputs // groups, inputs, rows, columns)
        if merge > 1:
            blocks = np.einsum("gmoihw,mn->gmonihw", blocks, np.eye(merge, dtype=np.float32))
        blocks = blocks.reshape(groups // merge, -1, merge * inputs, rows, columns)
        matrices = blocks.transpose((0, 3, 2, 4, 1) if order == "planar" else (0, 3, 4, 2, 1))
        panels = pack_panels(matrices.reshape(groups // merge, -1, blocks.shape[1]), width)
    return panels.reshape(-1, *panels.shape[-2:]).swapaxes(0, 1) if order == "steps" else panels


def describe_window(spec: KernelSpec) -> None:
    rows, columns = slides(spec.problem)
    spec.define(KH=rows.kernel, KW=columns.kernel, SH=rows.stride, SW=columns.stride)
    spec.define(DH=rows.dilation, DW=columns.dilation, TOP=rows.before, LEFT=columns.before)
    spec.define(PADDED=any(spec.problem["padding"]))
    spec.sizes(BATCH=spec.problem.result[0], OH=rows.steps, OW=columns.steps)


def describe_activation(spec: KernelSpec) -> None:
    """The pre-activation of bytes."""
    spec.fix(ACTIVATES_BYTES=True)
    spec.pack("activation", np.ravel, spec.layer.operands[3])


def describe_preactivation(spec: KernelSpec) -> None:
    """If there is one."""
    if spec.problem.op == "preact_conv2d" and spec.problem.dtype.is_byte:
        describe_activation(spec)
    elif spec.problem.op == "preact_conv2d":
        for name, view in zip(("scale", "shift"), spec.layer.operands[2:], strict=False):
            spec.pack(name, np.ravel, view)


def product_axes(problem: Problem) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Those of its rows, and of its columns."""
    return ((0,), (1,)) if problem.op == "matmul" else (PIXELS, CHANNELS)


def pointwise_input(spec: KernelSpec) -> View:
    """A strided 1×1 convolution reads a strided view."""
    problem, x = spec.problem, spec.layer.operands[0]
    if problem.op == "conv2d":
        for axis in (2, 3):
            x = x.sliced(axis, 0, problem.result[axis], problem["stride"][axis - 2])
    return x


def describe_product(spec: KernelSpec, *, windowed: bool, order: str = "panels") -> Product:
    """The input, the packed weights and the result, on the CPU."""
    problem, config, (x, weights, *_) = spec.problem, spec.config, spec.layer.operands
    whole, merge = Product.of(problem), config.get("merge", 1)
    product, (rows, columns) = whole.merged(merge), product_axes(problem)
    if windowed:
        describe_window(spec)
        spec.read_image(x)
    else:
        spec.read("x", x := pointwise_input(spec), rows, columns)
        spec.define(EVEN_ROWS=len(x.runs(rows)) <= 1)
    describe_preactivation(spec)
    if problem.op == "selected_conv2d":
        spec.table("places", selected_channels, problem["runs"], x.strides[1])
    spec.pack("w", pack_weights, weights, whole.groups, merge, config["nv"] * config["lanes"], order)
    spec.sizes(PIXELS=product.pixels, K=product.inputs, N=product.outputs, GROUPS=product.groups)
    spec.write(rows, columns, unit=product.outputs, start=True)
    return product
