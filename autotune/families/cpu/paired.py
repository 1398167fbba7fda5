"""Products by Winograd's inner product, which trades a quarter of the multiplications for twice as many additions."""

import math

import numpy as np

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.launch import Launch
from autotune.families.common import costs
from autotune.families.common.cpu_products import CpuProduct, with_streaming
from autotune.families.common.products import (
    Product,
    describe_preactivation,
    is_pointwise,
    pointwise_input,
    product_axes,
)
from autotune.families.constraints import ceil_div
from autotune.families.space import Columns, Config
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem

LEAST_SIDE = 96  # to repay the scaling of rows and of sums
FEWEST_ROWS = 16  # with fewer, a product waits for its weights, and the plain one is as fast
HEADER, RUN = 4, 32  # as in paired.c
_FLOATS_AT_ONCE = 1 << 17  # which stay in the cache through the passes over them


def _pack(weights: Array, vectors: int, lanes: int) -> Array:
    """The panels, and then the inputs' gains."""
    weights = weights if weights.ndim == 2 else weights[:, :, 0, 0].T
    (depth, outputs), width, gains = weights.shape, vectors * lanes, _gains(weights)
    shape = ceil_div(outputs, width), HEADER + ceil_div(depth, 8) * 8, width
    whole = np.empty(math.prod(shape) + depth, np.float32)
    packed, whole[-depth:] = whole[:-depth].reshape(shape), gains
    count, line = max(_FLOATS_AT_ONCE // packed[0].size, 1), f"V{4 * width}"
    divisors = np.where(gains > 0, gains, np.float32(1))[:, None]
    for first in range(0, len(packed), count):
        panels, part = packed[first : first + count], weights[:, first * width : (first + count) * width]
        rows = np.zeros((packed.shape[1], len(panels) * width), np.float32)
        with np.errstate(all="ignore"):
            np.divide(part, divisors, out=rows[HEADER : HEADER + depth, : part.shape[1]])
            _pair(rows, depth, np.arange(rows.shape[1]) % width >= lanes, lanes)
        panels.view(line)[..., 0] = rows.view(line).T
    return whole


def _gains(weights: Array) -> Array:
    """Powers of two, at most 1, that move the size of each input's weights to the input. A large value with small
    weights would else cost its partner in a pair the digits. Whole weights stay whole when divided by them."""
    step, sizes = ceil_div(_FLOATS_AT_ONCE, len(weights)), np.zeros(len(weights), np.float32)
    with np.errstate(all="ignore"):
        for first in range(0, weights.shape[1], step):
            part = np.abs(weights[:, first : first + step])
            if not (totals := part.sum(0)).max() < 2.0**60:
                return np.ones_like(sizes)
            sizes += np.einsum("kc,c->k", part, 1 / np.maximum(totals, 2.0**-100))
        return np.where(sizes > 0, 2 ** np.rint(np.log2(sizes / sizes.max())).clip(-60), 0).astype(np.float32)


def _pair(rows: Array, depth: int, follows: Array, lanes: int) -> None:
    """In place. `follows` tells the columns that are not in their panel's first vector.

    Whole numbers are left to be multiplied plainly, so that their sums stay exact, and so are infinities."""
    terms, columns = rows[HEADER:], rows.shape[1]
    sizes = np.abs(terms).sum(0) * np.float32(1.41 / depth)
    if not sizes.max() < 2.0**100 or all((x == np.rint(x)).all() for x in (terms[0], terms)):
        rows[0], rows[1] = -1, 1
        return
    scales = np.ldexp(np.float32(0.5), np.maximum(np.frexp(sizes)[1], -120))
    terms *= 1 / scales
    eights, pairs = terms.reshape(-1, 8, columns), terms.reshape(-1, 4, columns)[:, :2]
    added, taken = (np.einsum("kc,kc->c", eights[:, k], eights[:, k + 1]) for k in (0, 4))
    rows[1], rows[2] = scales * (sizes > 0), added - taken
    eights[:, 4:6] *= -1
    pairs[..., lanes:] -= pairs[..., :-lanes] * follows[lanes:].astype(np.float32)


def _has_adders(device: CpuDevice) -> bool:
    """From Zen 3 on, two vector additions issue beside two multiply-adds."""
    vendor, family, *_ = (*device.chip.split(), "", "")
    return vendor == "AuthenticAMD" and family.isdecimal() and int(family) >= 25 and device.lanes > 4


class Paired(CpuProduct):
    does_every_multiplication = False
    has_generic_kernels = False
    example = "matmul 128x384x384"

    def applies(self, problem: Problem) -> bool:
        if not (is_pointwise(problem) or problem.op == "preact_conv2d"):
            return False
        product = Product.of(problem)
        return product.groups == 1 and min(product.inputs, product.outputs) >= LEAST_SIDE

    def error_factor(self, config: Config) -> float:
        return 2

    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        across = np.where(c["split"] == "pixels", c["grain"], 1)
        product, (pixel_parts, channel_parts) = Product.of(problem), costs.thread_grid(c)
        pixel_parts, channel_parts = pixel_parts // across, channel_parts * across
        sums, width = c["mr"] * c["nv"], c["nv"] * c["lanes"]
        tiles = ceil_div(ceil_div(product.pixels, pixel_parts), c["mr"])
        step = (0.36 * sums + 0.3 * (c["mr"] + c["nv"]) / 2 + 0.2) * (1 if _has_adders(device) else 1.5)
        step = np.maximum(step, 3)
        tile = product.depth * step + sums * (2.5 + 0.5 * len(problem.post)) + 25
        scaling = 8 / 3 * product.depth / c["lanes"] + 40
        cycles = tiles * (ceil_div(product.panels(width), channel_parts) * tile + c["mr"] * scaling)
        moved = 4 * product.pixels * (product.inputs + product.outputs)
        whole_shares = {**c, "grain": c["grain"] // across}
        cycles = with_streaming(whole_shares, cycles * across, 4 * product.depth * product.outputs, moved)
        cycles /= across * np.where(across > 1, 1.01, 1)
        block = max(device.l2_bytes >> 11, 160 * product.depth >> 8)  # enough rows to hide the loading of weights
        cycles *= np.where(c["order"] == "pixels", 1, 1.05) * costs.away_from(c["block_kib"], block, 0.01)
        # A preactivated layer gains only on a core that it has to itself, so that is left to a tune.
        is_doubtful = product.pixels < FEWEST_ROWS or problem.op == "preact_conv2d"
        return costs.on_threads(c, cycles * (1.3 if is_doubtful else 1))

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        product, axes = Product.of(spec.problem), product_axes(spec.problem)
        spec.read("x", pointwise_input(spec), *axes)
        describe_preactivation(spec)
        spec.pack("w", _pack, spec.layer.operands[1], spec.config["nv"], spec.config["lanes"])
        spec.sizes(PIXELS=product.pixels, K=product.depth, N=product.outputs)
        spec.fix(GROUPS=1, PREFETCH=1, ACTIVATES=spec.problem.op == "preact_conv2d")
        has_gelu = [link.operator.name for link in spec.problem.post[:2]] == ["add", "gelu"]
        if has_gelu and (bias := spec.tail()[0][1]):
            spec.read("e0", bias, *axes)
        spec.fix(HAS_GELU=has_gelu)
        spec.write(*axes, done=2 * has_gelu)
        return spec.on_threads(
            scratch=self.blocks(spec, product) * (ceil_div(product.depth, RUN) * RUN + 16), across=True
        )
