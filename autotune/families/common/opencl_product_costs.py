"""The cycles that a product takes on an OpenCL device.

A GPU's constants are rough figures from the vendors' guides, and have not been fitted to any GPU.
"""

from typing import Any

import numpy as np

from autotune.backends.opencl.device import OpenclDevice
from autotune.families.common import costs
from autotune.families.common.costs import GLOBAL_LOAD, LATENCY
from autotune.families.common.products import Product
from autotune.families.constraints import ceil_div
from autotune.families.space import Columns
from autotune.ops import Array

LOCAL_LOAD = 4  # in multiply-adds, like GLOBAL_LOAD
BARRIERS = 80  # cycles around each stage, whose loads are fetched during the one before
LAUNCH = 5000  # cycles between two kernels
MULTIPLY_ADDS_PER_BYTE = 12  # in the time that a byte comes from memory


def product_cycles(product: Product, device: OpenclDevice, c: Columns, *, is_padded: bool, beside: int = 0) -> Array:
    """`beside` is the registers that a work-item needs beside the product's."""
    cycles = _on_cpu(product, device, c) if device.is_cpu else _on_gpu(product, device, c, is_padded, beside)
    return cycles * np.where(c["order"] == ("channels" if device.is_cpu else "pixels"), 1.02, 1)


def plain_cycles(product: Product, device: OpenclDevice, c: Columns) -> Array:
    """On a GPU, of a kernel whose work-item reads its inputs one by one, for `block` tiles of one vector in turn."""
    plain = {"math": "single", "nv": 1, "kv": 1, "input": "buffer", "weights": "steps", "split_k": 1, "stage": 0}
    same = {name: np.full(len(c["mr"]), value) for name, value in (plain | {"broadcast": 0}).items()}
    shape = costs.away_from(c["block"], 1, 0.3) * costs.away_from(c["lanes"], 4, 0.5) * 1.01
    return _on_gpu(product, device, {**same, **c}, is_padded=False) * shape


def transform_cycles(patches: Any, height: Any, channels: int, device: OpenclDevice, c: Columns) -> Array:
    """One of Winograd's two transforms, whose result has `height` rows."""
    points, by_row = c["ah"] * c["aw"], c["transform"] == "row"
    columns, rows = ceil_div(channels, c["lanes"]), ceil_div(patches * np.where(by_row, height, 1), c["split_k"])
    if device.is_cpu:
        return (
            costs.on_grid(c, device, columns, rows, points * np.where(by_row, 0.6, 2) * (c["ah"] + c["aw"]))
            + 12 * LAUNCH
        )
    work = points * (GLOBAL_LOAD * ceil_div(c["lanes"], 4) + c["lanes"]) * np.where(by_row, 1, 3)
    held = np.where(by_row, 2 * c["aw"], points + c["aw"]) * c["lanes"] + 12
    work = work * costs.spilling(held, device)
    return costs.in_groups(c, device, columns, rows, work, LATENCY * np.where(by_row, c["ah"], 2) + work) + LAUNCH


def _on_cpu(product: Product, device: OpenclDevice, c: Columns) -> Array:
    sums, width = c["mr"] * c["nv"], c["nv"] * c["lanes"]
    spills = (sums + c["nv"]) * np.maximum(c["lanes"] / device.lanes, 1) >= (32 if device.lanes >= 16 else 16)
    step = np.maximum(np.maximum(sums, 8), 1.2 * (c["mr"] + c["nv"])) + 0.2 * (c["mr"] + c["nv"]) + 1
    step = step * costs.vector_cycles(c, device) * np.where(spills, 2, 1)
    # Barriers, slices and images all keep a CPU's compiler from holding the sums in registers.
    plain = (c["kv"] == 1) & (c["split_k"] == 1) & (c["stage"] == 0) & (c["weights"] == "panels")
    step *= np.where(plain, 1, 3)
    step *= np.where(c["math"] == "half", 2, 1) * np.where(c["input"] == "buffer", 1, 2) * (1 + c["broadcast"])
    cycles = product.depth / c["split_k"] * step + sums * 4 * c["split_k"] + (product.taps - 1) * 2 * c["mr"] + 20
    weights = 4 * product.depth * product.panels(width) * width / (device.compute_units * costs.BYTES_PER_CYCLE)
    tiles = ceil_div(product.pixels, c["mr"])
    hidden = c["prefetch"] * 0.6 * np.minimum(tiles / c["nv"], 1) * (tiles > 1) * (c["order"] == "pixels")
    cycles *= 1 + 0.03 * c["prefetch"]
    return costs.on_grid(c, device, product.panels(width), tiles, cycles) + weights * (1 - hidden)


def _registers(product: Product, c: Columns) -> Array:
    """The sums, a slice of each pixel, a step of weights, and the addresses: as Mesa's compiler for Mali needs them."""
    width, are_halves = c["nv"] * c["lanes"], c["math"] == "half"
    factors = c["mr"] * c["kv"] * (1 + c["broadcast"]) + width
    fetched = c["stage"] * (c["mr"] / c["group_columns"] + width / c["group_rows"])
    window = np.where(c["input"] == "buffer", 8, 4) if product.taps > 1 else 0
    addresses = np.where(c["stage"], 0, 2 * c["mr"]) + window + np.where(c["split_k"] > 1, 19, 15)
    return c["mr"] * width * np.where(are_halves, 1.5, 1) + (factors + fetched) / (1 + are_halves) + addresses


def _on_gpu(product: Product, device: OpenclDevice, c: Columns, is_padded: bool, beside: int = 0) -> Array:
    traits, width, are_halves, is_staged = device.traits, c["nv"] * c["lanes"], c["math"] == "half", c["stage"] > 0
    as_image = 0.7 if traits.images_pay else 1.1
    shared = 0.5 if traits.name == "Intel" else 1.1  # only there is a broadcast a plain read of a register
    # For each step of one work-item.
    inputs, weights = c["mr"] / c["kv"], c["nv"] * ceil_div(c["lanes"], 4) * costs.away_from(c["lanes"], 4, 0.1)
    input_load = GLOBAL_LOAD * np.where(c["input"] == "buffer", 1, as_image) * np.where(c["broadcast"], shared, 1)
    weight_load = GLOBAL_LOAD * np.select(
        [c["weights"] == "steps", c["weights"] == "panels", c["weights"] == "image"],
        [1, 1.3, 0.95 if traits.weights_in_images else 1.1],
        as_image if traits.weights_in_images else 1.3,
    )
    fetching = (inputs / c["group_columns"] + weights / c["group_rows"]) * 3 * GLOBAL_LOAD
    local = (inputs + weights) * (LOCAL_LOAD if traits.local_memory_pays else GLOBAL_LOAD + LOCAL_LOAD)
    loads = np.where(is_staged, local + fetching, inputs * input_load + weights * weight_load)
    arithmetic = c["mr"] * (width + 0.5 * (is_padded & (c["input"] == "image"))) / (1 + are_halves) + 4 / c["kv"]
    step = (np.maximum(arithmetic, loads) + 0.3 * np.minimum(arithmetic, loads)) * costs.spilling(
        _registers(product, c) + beside, device
    )

    slices, each_turn = ceil_div(product.inputs, c["kv"]), np.maximum(c["stage"], c["kv"])
    turns = np.where(
        is_staged,
        ceil_div(product.taps * slices * c["kv"], c["split_k"] * each_turn) + 0.5,
        product.taps * ceil_div(slices, c["split_k"]),
    )
    locating = np.where(is_staged, 0, product.taps * c["mr"] * np.where(c["input"] == "plane", 10, 8))
    ending = c["mr"] * weights * (2 * GLOBAL_LOAD / c["split_k"] + (c["split_k"] > 1) * 3 * GLOBAL_LOAD) + 60
    work = turns * each_turn * step + locating + ending
    together = np.where(is_staged | (c["broadcast"] > 0), c["group_columns"], 1)
    columns, rows = (
        product.groups * ceil_div(product.outputs, width * together) * together,
        ceil_div(product.pixels, c["mr"]),
    )
    serial = 2 * work  # by itself a wave waits for its own results about half of the time
    alone = np.where(is_staged, np.maximum(serial, turns * LATENCY) + turns * BARRIERS, serial + turns * LATENCY)
    cycles = costs.in_groups(c, device, columns, rows, work, alone + 10 * c["split_k"])
    cycles *= np.where(c["kv"] == 1, 1.3, 1)  # a scalar load fetches a whole sector too
    # Where its rows cannot be aligned, a 2D image is a copy.
    copying = (c["input"] == "plane") * LAUNCH * (0.2 if device.image_pitch else 1.5)
    moved = (2 if device.precision == "fp16" else 4) * product.groups * product.depth * product.outputs
    memory = moved * MULTIPLY_ADDS_PER_BYTE / (device.compute_units * traits.multipliers)
    return np.maximum(cycles, memory) + 0.3 * np.minimum(cycles, memory) + copying
