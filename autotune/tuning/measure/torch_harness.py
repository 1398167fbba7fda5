"""Verifies and times torch's candidates for one layer, and measures what it costs to use its device."""

import importlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autotune.backends.device import CPU, TORCH
from autotune.cache import TransferCosts
from autotune.families import Launch
from autotune.graph.layers import Layer
from autotune.graph.view import View
from autotune.native.program import Handoff
from autotune.ops import Array
from autotune.planning.plan import Run, Transfer
from autotune.planning.segments import Residence, Segment
from autotune.tuning.measure.harness import GUARD, SAMPLE_SECONDS, LaunchTimer, LayerHarness
from autotune.tuning.measure.target import Target

BATCH = 8  # runs or copies that share one wait for a separate device, as the layers of a plan do
_SMALL, _LARGE = 16, 1 << 18  # floats: one line, and 1 MiB


def _residence(target: Target, memories: Mapping[str, Array], constants: Sequence[str] = ()) -> Residence:
    assert target.machine.torch
    names = [name for name in memories if name not in constants and target.machine.torch.separate]
    slots, sizes = {name: slot for slot, name in enumerate(names)}, [memories[name].size for name in names]
    return Residence(target.machine.torch, slots, sizes, {name: memories[name] for name in constants})


def _plan(target: Target, residence: Residence, memories: Mapping[str, Array], steps: Sequence[Run | Transfer]) -> Any:
    segment = Segment(residence, tuple(steps))
    addresses = tuple((list(memories).index(view.buffer), view.offset) for view in segment.host_views)
    return target.steps([Handoff(segment.open, addresses)], list(memories.values()))


class _BatchTimer(LaunchTimer):
    def __init__(self, target: Target, plans: Sequence[Any], batch: int) -> None:
        super().__init__(target, plans, SAMPLE_SECONDS[TORCH])
        self.first_seconds, self._batch = self.first_seconds / batch, batch

    def __call__(self, indices: Sequence[int], rounds: int) -> Array:
        return super().__call__(indices, rounds) / self._batch


class TorchHarness(LayerHarness):
    """Its buffers are on the host. A separate device gets copies of them, guard bands and all."""

    def __init__(self, target: Target, layer: Layer) -> None:
        super().__init__(target, layer, CPU)
        importlib.import_module("autotune.planning.torch_runner")  # not within a candidate's deadline
        self._residence = _residence(target, self._memories, [layer.operands[i].buffer for i in layer.problem.weights])
        self._wholes = [View.dense(name, self._memories[name].shape) for name in self._residence.slots]

    def _with(self, *steps: Run | Transfer) -> Any:
        return _plan(self._target, self._residence, self._memories, steps)

    def _steps(self, launch: Launch, *, cold: bool) -> Any:
        uploads, downloads = ([Transfer(view, up) for view in self._wholes] for up in (True, False))
        return self._with(*uploads, _guarded(launch), *downloads[-1:])

    def timer(self, launches: Sequence[Launch]) -> LaunchTimer:
        self._with(*(Transfer(view, True) for view in self._wholes)).run()
        batch = BATCH if self._residence.device.kind != "CPU" else 1
        return _BatchTimer(self._target, [self._with(*[_guarded(launch)] * batch) for launch in launches], batch)


def _guarded(launch: Launch) -> Run:
    views = (replace(view, offset=GUARD + view.offset) for view in launch.arguments if isinstance(view, View))
    return Run(0, replace(launch, arguments=tuple(views)))


def measure_torch_link(target: Target) -> TransferCosts:
    """Each copy's cost is the wall time of a batch less that of an empty segment. The host's memory needs no copies."""
    memories = {"values": target.place([np.zeros(_LARGE, np.float32)], False)[0]}
    residence = _residence(target, memories)
    copies = [Transfer(View.dense("values", (floats,)), up) for up in (True, False) for floats in (_SMALL, _LARGE)]
    batches = [[], *([copy] * BATCH * residence.device.separate for copy in copies)]
    plans = [_plan(target, residence, memories, steps) for steps in batches]
    for plan in plans:
        plan.run()
    if not residence.device.separate:
        return TransferCosts(0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    samples = 1e3 * target.time(plans, [1] * len(plans), 15)
    up, large_up, down, large_down = (np.median(samples[:, 1:] - samples[:, :1], axis=0).clip(0) / BATCH).tolist()
    return TransferCosts(
        up, down, max(large_up - up, 0.0), max(large_down - down, 0.0), 0.0, float(np.median(samples[:, 0]))
    )
