"""The parts of an estimate that depend on how work is spread, not on the algorithm.

Estimates only rank configurations: they choose the default and the search's first guesses. Measurement does the rest.
"""

import math
from typing import Any

import numpy as np

from autotune.backends.opencl.device import OpenclDevice
from autotune.families.constraints import ceil_div
from autotune.families.space import Columns, Config
from autotune.ops import Array, Problem
from autotune.ops.dims import magnitude

BYTES_PER_CYCLE = 10  # what one core streams from beyond its L2 cache
HANDOVER_CYCLES = 500  # starting a job on another core, and seeing it end
WAKING_CYCLES = 8000
LONG_LAYER_CYCLES = 300_000  # from here on, evening out a slow core gains more than smaller pieces lose
GLOBAL_LOAD = 12  # what a load of up to 16 bytes takes of a GPU, in multiply-adds
LATENCY = 300  # a GPU's cycles from a load to its value
RESIDENT = 8  # work-items that a compute unit holds for each of its multipliers


def away_from(values: Any, preferred: Any, weight: float) -> Array:
    """A factor that grows with the number of doublings between each value and the preferred one."""
    return 1 + weight * np.abs(np.log2(np.maximum(values, 1) / preferred))


def thread_grid(c: Columns) -> tuple[Array, Array]:
    """Into how many pieces the pixels and the channels are cut."""
    pieces = np.where(c["threads"] > 1, c["threads"] * c["grain"], 1)
    channels = np.select([c["split"] == "channels", c["split"] == "both"], [pieces, np.minimum(pieces, 2)], 1)
    return pieces // channels, channels


def crossing_bytes(problem: Problem, config: Config) -> float:
    """Of a layer's input and result, those that another core writes or reads, if its neighbours split by pixels."""
    if config.get("split", "pixels") == "pixels":
        return 0
    sizes = (magnitude(math.prod(shape)) for shape in (problem.operands[0], problem.result))
    return sum(sizes) * problem.dtype.bytes / 2


def on_threads(c: Columns, piece_cycles: Any) -> Array:
    """A layer's cycles, given those of its longest piece."""
    shared = c["threads"] > 1
    cycles = piece_cycles * np.where(shared, c["grain"], 1)
    balance = np.where((c["grain"] > 1) & (cycles > LONG_LAYER_CYCLES), 0.99, 1)
    return cycles * balance + shared * HANDOVER_CYCLES * (np.log2(c["threads"]) + 0.3 * (c["grain"] - 1))


def when_called(c: Columns, cycles: Any) -> Array:
    """For an operator that runs by itself, given its cycles on one thread. It may find the others asleep."""
    pieces = np.where(c["threads"] > 1, c["threads"] * c["grain"], 1)
    return on_threads(c, cycles / pieces) + (c["threads"] > 1) * WAKING_CYCLES


def on_grid(c: Columns, device: OpenclDevice, columns: Any, rows: Any, item_cycles: Any, waits: Any = None) -> Array:
    """A launch's cycles, given the size of its grid and the cycles of one work-item. On a GPU, that one `waits` for
    memory so many times in a row."""
    size = c["group_columns"] * c["group_rows"] * c.get("split_k", 1)
    groups = ceil_div(columns, c["group_columns"]) * ceil_div(rows, c["group_rows"])
    if device.is_cpu:
        # A group is a loop on one core. Dealing it out costs about as much as a short item.
        return ceil_div(groups, device.compute_units) * (size * item_cycles + 60) * away_from(groups, 256, 0.002)
    alone = item_cycles + LATENCY * (1 + item_cycles / 100 if waits is None else waits)
    # Wider vectors save no loads, and a built-in function of one takes more registers than a work-item has.
    width = away_from(c["lanes"], 4, 0.05) * np.maximum(c["lanes"] / 4, 1) * c.get("block", 1)
    return in_groups(c, device, columns, rows, item_cycles, alone) * width


def in_groups(c: Columns, device: OpenclDevice, columns: Any, rows: Any, work: Array, alone: Array) -> Array:
    """A launch whose work-items each keep a multiplier for `work` cycles, and take `alone` on an idle GPU."""
    traits, size = device.traits, c["group_columns"] * c["group_rows"] * c.get("split_k", 1)
    groups = ceil_div(columns, c["group_columns"]) * ceil_div(rows, c["group_rows"])
    multipliers = max(traits.multipliers, 64)  # narrower compute units share a work-group
    units = max(device.compute_units * traits.multipliers // multipliers, 1)
    items = ceil_div(groups, units) * ceil_div(size, traits.wave) * traits.wave
    busy, waiting = items * work / multipliers, np.maximum(items / (RESIDENT * multipliers), 1) * alone
    # Neighbours along the channels read whole lines of weights, and those along the pixels share them.
    shape = away_from(np.minimum(c["group_columns"], 8), np.minimum(columns, 8), 0.05)
    shape *= away_from(np.minimum(c["group_rows"], 8), np.minimum(rows, 8), 0.02)
    cycles = np.maximum(busy, waiting) + 0.3 * np.minimum(busy, waiting)
    return cycles * away_from(size, traits.group, 0.03) * shape


def spilling(registers: Any, device: OpenclDevice) -> Array:
    """A factor for a work-item that needs so many."""
    return np.where(registers > device.traits.registers, 3 * registers / device.traits.registers, 1)


def lossy(c: Columns) -> Any:
    """A factor by which half arithmetic comes just after the same configuration without it, until it is measured."""
    return np.where(c.get("math") == "half", 1.001, 1)


def vector_cycles(c: Columns, device: OpenclDevice) -> Array:
    """The cycles of one operation on a vector. GPUs are scalar inside, but load 4 floats at a time."""
    if device.is_cpu:
        return np.maximum(c["lanes"] / max(device.lanes, 4), 1) * 0.5
    return (c["lanes"] + 4 * ceil_div(c["lanes"], 4)) / 2
