"""Verifies and times torch's candidates for one layer, and measures what it costs to use its device."""

import importlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autotune.backends.device import CPU, TORCH
from autotune.backends.program import Handoff
from autotune.cache import Link
from autotune.families import Launch
from autotune.graph.layers import Layer
from autotune.graph.view import View
from autotune.ops import Array
from autotune.runtime.plan import Run, Transfer
from autotune.runtime.stretches import Residence, Stretch
from autotune.tuning.bench import GUARD, SAMPLE_SECONDS, Bench, LaunchTimer
from autotune.tuning.rig import Rig

BATCH = 8  # runs or copies that share one wait for a separate device, as the layers of a plan do
_SMALL, _LARGE = 16, 1 << 18  # floats: one line, and 1 MiB


def _residence(rig: Rig, memories: Mapping[str, Array], constants: Sequence[str] = ()) -> Residence:
    assert rig.machine.torch
    names = [name for name in memories if name not in constants and rig.machine.torch.separate]
    slots, sizes = {name: slot for slot, name in enumerate(names)}, [memories[name].size for name in names]
    return Residence(rig.machine.torch, slots, sizes, {name: memories[name] for name in constants})


def _plan(rig: Rig, residence: Residence, memories: Mapping[str, Array], steps: Sequence[Run | Transfer]) -> Any:
    stretch = Stretch(residence, tuple(steps))
    addresses = tuple((list(memories).index(view.buffer), view.offset) for view in stretch.host_views)
    return rig.steps([Handoff(stretch.open, addresses)], list(memories.values()))


class _BatchTimer(LaunchTimer):
    def __init__(self, rig: Rig, plans: Sequence[Any], batch: int) -> None:
        super().__init__(rig, plans, SAMPLE_SECONDS[TORCH])
        self.first_seconds, self._batch = self.first_seconds / batch, batch

    def __call__(self, indices: Sequence[int], rounds: int) -> Array:
        return super().__call__(indices, rounds) / self._batch


class TorchBench(Bench):
    """Its buffers are on the host. A separate device gets copies of them, guard bands and all."""

    def __init__(self, rig: Rig, layer: Layer) -> None:
        super().__init__(rig, layer, CPU)
        importlib.import_module("autotune.runtime.torch_runner")  # not within a candidate's deadline
        self._residence = _residence(rig, self._memories, [layer.operands[i].buffer for i in layer.problem.weights])
        self._wholes = [View.dense(name, self._memories[name].shape) for name in self._residence.slots]

    def _with(self, *steps: Run | Transfer) -> Any:
        return _plan(self._rig, self._residence, self._memories, steps)

    def _steps(self, launch: Launch, *, cold: bool) -> Any:
        uploads, downloads = ([Transfer(view, up) for view in self._wholes] for up in (True, False))
        return self._with(*uploads, _guarded(launch), *downloads[-1:])

    def timer(self, launches: Sequence[Launch]) -> LaunchTimer:
        self._with(*(Transfer(view, True) for view in self._wholes)).run()
        batch = BATCH if self._residence.device.kind != "CPU" else 1
        return _BatchTimer(self._rig, [self._with(*[_guarded(launch)] * batch) for launch in launches], batch)


def _guarded(launch: Launch) -> Run:
    views = (replace(view, offset=GUARD + view.offset) for view in launch.arguments if isinstance(view, View))
    return Run(0, replace(launch, arguments=tuple(views)))


def measure_torch_link(rig: Rig) -> Link:
    """Each copy's cost is the wall time of a batch less that of an empty stretch. The host's memory needs no copies."""
    memories = {"values": rig.place([np.zeros(_LARGE, np.float32)], False)[0]}
    residence = _residence(rig, memories)
    copies = [Transfer(View.dense("values", (floats,)), up) for up in (True, False) for floats in (_SMALL, _LARGE)]
    batches = [[], *([copy] * BATCH * residence.device.separate for copy in copies)]
    plans = [_plan(rig, residence, memories, steps) for steps in batches]
    for plan in plans:
        plan.run()
    if not residence.device.separate:
        return Link(0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    samples = 1e3 * rig.time(plans, [1] * len(plans), 15)
    up, large_up, down, large_down = (np.median(samples[:, 1:] - samples[:, :1], axis=0).clip(0) / BATCH).tolist()
    return Link(up, down, max(large_up - up, 0.0), max(large_down - down, 0.0), 0.0, float(np.median(samples[:, 0])))
