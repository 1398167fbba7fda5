"""Runs a segment of a plan in torch."""

from collections.abc import Callable, Sequence
from ctypes import c_char
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import torch

from autotune.backends.launch import LibraryLaunch, Run, Segment, Transfer
from autotune.backends.torch import discovery as devices
from autotune.backends.torch.device import TorchDevice
from autotune.backends.torch.operators import FORMATS, function_for
from autotune.backends.torch.settings import exact_on, settings_lock, using
from autotune.backends.torch.typed import torch_type, typed_function
from autotune.errors import pass_interrupt
from autotune.graph.view import View
from autotune.native.library import DeviceError

Action = Callable[[], Any]


class TorchRunner:
    def __init__(self, segment: Segment) -> None:
        assert isinstance(segment.memory.device, TorchDevice)
        self._memory, self._device, self._views = segment.memory, segment.memory.device, segment.host_views
        self._host: dict[View, Any] = {}
        self._addresses = [0] * len(self._views)
        self._wait, self._actions = devices.waiter(self._device), list[Action]()
        self._exactly([partial(self._prepare, segment.steps)])

    def __call__(self, addresses: list[int]) -> None:
        if addresses != self._addresses:  # only the model's inputs and outputs move
            earlier, self._addresses = self._addresses, [0] * len(addresses)  # an interrupt leaves none to be trusted
            for view, address, before in zip(self._views, addresses, earlier, strict=True):
                if address != before:
                    self._host[view] = _on_host(view, address)
            self._addresses = addresses
        self._exactly(self._actions)

    def _exactly(self, actions: Sequence[Action]) -> None:
        try:
            with settings_lock, exact_on(self._device.type):
                for action in actions:
                    action()
                self._wait()
        except (RuntimeError, NotImplementedError) as error:
            pass_interrupt(error)
            cause = next(iter(str(error).splitlines()), type(error).__name__)
            raise DeviceError(
                f"{self._device.name} failed in torch: {cause}; free its memory, or use --device cpu"
            ) from error

    def _prepare(self, steps: Sequence[Run | Transfer]) -> None:
        for is_run, group in groupby(steps, lambda step: isinstance(step, Run)):
            actions = [self._layer(step.launch) if isinstance(step, Run) else self._transfer(step) for step in group]
            self._actions += [devices.replayable(self._device, partial(_in_turn, actions))] if is_run else actions

    def _transfer(self, step: Transfer) -> Action:
        there, host = self._in_slot(step.view), self._host
        return (lambda: there.copy_(host[step.view])) if step.to_device else lambda: host[step.view].copy_(there)

    def _layer(self, launch: Any) -> Action:
        assert isinstance(launch, LibraryLaunch)
        settings, host, device = dict(launch.settings), self._host, self._device
        make = function_for if launch.problem.is_fp32 else typed_function
        function, views = make(launch.problem, settings, device.address), list[Any](launch.arguments)
        fixed = {view: self._in_slot(view) for view in views if view.buffer in self._memory.slots}
        for index, view in enumerate(views):
            if view.buffer in self._memory.constants:
                is_filter = index == 1 and launch.problem.op.endswith("conv2d")
                fixed[view] = self._constant(view, settings["memory_format"] if is_filter else "contiguous")
        backwards = [] if views[0].buffer in self._memory.constants else _backwards(views[0])
        threads = settings["threads"] * (device.type == "cpu")

        def run() -> None:
            x, *operands, result = (fixed[view] if view in fixed else host[view] for view in views)
            with using(device.type, settings["algorithm"], threads):
                result.copy_(function(_flipped(x, backwards) if backwards else x, *operands))

        return run

    def _in_slot(self, view: View) -> Any:
        memory, slot = self._memory, self._memory.slots[view.buffer]
        if slot not in memory.tensors:
            with torch.inference_mode(False):
                size = -(-memory.slot_sizes[slot] // 8) * 8  # whole values of any type
                memory.tensors[slot] = torch.zeros(size, dtype=torch.uint8, device=self._device.address)
        view = _forwards(view)
        return _typed(memory.tensors[slot], view).as_strided(view.shape, view.strides, view.offset)

    def _constant(self, view: View, memory_format: str) -> Any:
        tensors = self._memory.tensors
        if (view, memory_format) not in tensors:
            values = view.of(np.ascontiguousarray(self._memory.constants[view.buffer])).copy()
            tensor = _typed(torch.from_numpy(values.view(f"i{view.dtype.bytes}")), view).to(self._device.address)
            tensors[view, memory_format] = tensor.contiguous(memory_format=FORMATS[memory_format])
        return tensors[view, memory_format]


def _in_turn(actions: Sequence[Action]) -> None:
    for action in actions:
        action()


def _flipped(x: Any, axes: list[int]) -> Any:
    """As signed integers, since torch cannot flip most unsigned ones."""
    return x.view(getattr(torch, f"int{8 * x.itemsize}")).flip(axes).view(x.dtype)


def _backwards(view: View) -> list[int]:
    return [axis for axis, stride in enumerate(view.strides) if stride < 0]


def _forwards(view: View) -> View:
    """The same memory with no negative stride, which torch lacks. Only a copy's input has any."""
    for axis in _backwards(view):
        view = view.sliced(axis, view.shape[axis] - 1, view.shape[axis], -1)
    return view


def _typed(memory: Any, view: View) -> Any:
    return memory.view(torch_type(view.dtype))


def _on_host(view: View, address: int) -> Any:
    own, size = _forwards(view), view.dtype.bytes
    start, span = address + size * (own.offset - view.offset), size * replace(own, offset=0).end
    with torch.inference_mode(False):
        memory = torch.frombuffer((c_char * span).from_address(start), dtype=torch.uint8)
        return _typed(memory, view).as_strided(own.shape, own.strides)
