"""Verifies and times the candidates of a backend that Python drives, for one layer."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from autotune.backends.backend import backend_of
from autotune.backends.device import Device
from autotune.backends.launch import DeviceMemory, Launch, Run, Segment, Transfer
from autotune.graph.layers import Layer
from autotune.graph.view import View
from autotune.ops import Array
from autotune.ops.dtypes import UINT8
from autotune.tuning.measure.harness import GUARD, LaunchTimer, LayerHarness
from autotune.tuning.measure.target import Target

BATCH = 8  # runs or copies that share one wait for a separate device, as the layers of a plan do


class SegmentPlans:
    """Makes plans of one segment each, on the same buffers of the host."""

    def __init__(self, target: Target, device: Device, buffers: Mapping[str, Array], constants: Sequence[str] = ()):
        names = [name for name in buffers if name not in constants and device.separate]
        slots, sizes = {name: slot for slot, name in enumerate(names)}, [buffers[name].nbytes for name in names]
        self._target, self._buffers = target, buffers
        self._memory = DeviceMemory(device, slots, sizes, {name: buffers[name] for name in constants})
        self.wholes = [bytes_of(name, size) for name, size in zip(names, sizes, strict=True)]
        """Of the buffers that the device needs a copy of."""

    def __call__(self, *steps: Run | Transfer, private: Collection[str] = ()) -> Any:
        bases = list(self._buffers)
        segment = Segment(self._memory, steps, frozenset(self._memory.slots).intersection(private))
        step = segment.step(lambda v: (bases.index(v.buffer), v.offset * v.dtype.bytes))
        return self._target.steps([step], list(self._buffers.values()))


def bytes_of(buffer: str, size: int) -> View:
    return View.dense(buffer, (size,), dtype=UINT8)


class SegmentHarness(LayerHarness):
    """Its buffers are on the host. A separate device gets copies of them, guard bands and all."""

    def __init__(self, target: Target, layer: Layer, device: Device) -> None:
        super().__init__(target, layer, target.machine.cpu)
        self._beside, weights = device, [layer.operands[index].buffer for index in layer.problem.weights]
        buffers = {view.buffer: self._placed(view.buffer) for view in (*layer.operands, layer.result)}
        self._plan = SegmentPlans(target, device, buffers, weights)
        self._plan()  # importing the library is not within a candidate's deadline

    def _steps(self, launch: Launch, *, cold: bool) -> Any:
        uploads, downloads = ([Transfer(view, up) for view in self._plan.wholes] for up in (True, False))
        return self._plan(*uploads, _guarded(launch), *downloads[-1:])

    def timer(self, launches: Sequence[Launch], wait: float = 0) -> LaunchTimer:
        self._plan(*(Transfer(view, True) for view in self._plan.wholes)).run()
        batch = BATCH if self._beside.kind != "CPU" else 1
        plans = [self._plan(*[_guarded(launch)] * batch, private=[self._layer.result.buffer]) for launch in launches]
        return LaunchTimer(self._target, plans, backend_of(self._beside).sample_seconds, wait, batch)


def harness_for(target: Target, layer: Layer, backend: str, cold: Any = None) -> LayerHarness:
    device = target.machine.devices[backend]
    if backend_of(device).is_native:
        return LayerHarness(target, layer, device, cold)
    return SegmentHarness(target, layer, device)


def _guarded(launch: Launch) -> Run:
    views = (replace(view, offset=GUARD + view.offset) for view in launch.arguments if isinstance(view, View))
    return Run(0, replace(launch, arguments=tuple(views)))
