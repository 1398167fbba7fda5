"""A row for each layer: what runs it, how long it takes inside the model, and what bounds it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from autotune.backends.device import CPU, Device
from autotune.explanation.roofs import Roof
from autotune.explanation.sides import Measured
from autotune.families import Pick
from autotune.ops import Problem
from autotune.ops.dtypes import DTYPES
from autotune.planning.coverage import states_of
from autotune.runtime.start import planned_layers
from autotune.selection.lookup import Knowledge
from autotune.tuning.stages.threads import threads_of


@dataclass(frozen=True)
class RunnerUp:
    family: str
    config: dict[str, Any]
    ratio: float | None
    """Its time over that of what runs, as the tune measured them."""


@dataclass(frozen=True)
class LayerRow:
    name: str
    op: str
    shape: str
    backend: str
    family: str
    config: dict[str, Any]
    precision: str
    origin: str
    time_ms: float
    share: float
    """Of the time of all the layers."""
    runner_up: RunnerUp | None
    flops: int
    bytes: int
    roofline: float | None
    """The least time that arithmetic or memory allows, as a share of its own."""
    bound: str | None
    """`compute`, `memory` or `launch`: whichever alone would take longest."""
    tuning: str = ""
    """One of `planning.coverage.STATES`."""


def layer_rows(
    measured: Measured, knowledge: Knowledge, roofs: Mapping[str, Roof], call_ms: Mapping[int, float]
) -> list[LayerRow]:
    planned, total = measured.runner.planned, sum(measured.layer_ms) or 1
    layers, picks = planned.network.layers, planned.decisions.picks
    all_weights = sum(value.nbytes for value in planned.network.constants.values())
    enqueue_ms = measured.side.split.launch / max(sum(pick.backend != CPU for pick in picks), 1)
    rows, states = [], states_of(planned, knowledge)
    for layer, pick, own, ms, state in zip(
        layers, picks, planned_layers(planned), measured.layer_ms, states, strict=True
    ):
        problem, roof = layer.problem, roofs.get(pick.backend)
        width = DTYPES[own.precision].bytes if problem.is_fp32 else 4
        size, weights = _bytes_touched(problem) * width // 4, _weight_bytes(problem) * width // 4
        if pick.family.formats:  # its tensors stay in fp32
            size = _bytes_touched(problem) - _weight_bytes(problem) + weights
        roofline = bound = None
        if roof and not problem.falls_back:
            # Tensors come from the cache that holds this layer; weights from the one that holds the whole model's.
            memory = (size - weights) / roof.bandwidth(size - weights) + weights / roof.bandwidth(all_weights)
            gflops = roof.gflops * pick.family.peak_factor(pick.config)
            least = {"compute": problem.flops / gflops / 1e6, "memory": memory / 1e6}
            roofline = max(least.values()) / ms if ms else None
            least["launch"] = call_ms.get(threads_of(pick), 0) if pick.backend == CPU else enqueue_ms
            bound = max(least, key=least.__getitem__)
        second = _runner_up(problem, pick, planned.machine.devices[pick.backend], knowledge)
        what = (own.name, own.op, own.shape, own.backend, own.family, own.config, own.precision, own.origin)
        rows.append(LayerRow(*what, ms, ms / total, second, problem.flops, size, roofline, bound, state))
    return rows


def _weight_bytes(problem: Problem) -> int:
    return sum(math.prod(problem.operands[index]) * problem.operand_types[index].bytes for index in problem.weights)


def _bytes_touched(problem: Problem) -> int:
    """A gather reads only as much of its table as it writes, and a stride may step over pixels."""
    read = whole = math.prod(problem.operands[0])
    if problem.op == "gather":
        read = math.prod(problem.result)
    elif problem.op == "conv2d":
        read = whole * math.prod(problem["kernel"]) // math.prod(problem["stride"])
    return problem.bytes - problem.dtype.bytes * max(whole - read, 0)


def _runner_up(problem: Problem, pick: Pick, device: Device, knowledge: Knowledge) -> RunnerUp | None:
    stored = list(knowledge.stored(problem, device))
    own = next((known.time_ms for known in stored if known.pick == pick), None)
    for known in (known for known in stored if known.pick != pick):
        return RunnerUp(known.pick.family.name, known.pick.config, known.time_ms and own and known.time_ms / own)
    return None
