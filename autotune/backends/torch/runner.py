"""Runs a segment of a plan in torch."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext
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
from autotune.backends.torch.transfers import Copier, is_dense
from autotune.backends.torch.typed import torch_type, typed_function
from autotune.errors import pass_interrupt
from autotune.graph.view import View
from autotune.native.library import DeviceError
from autotune.ops.dtypes import DType

Action = Callable[[], Any]
Results = dict[str, Any]
"""By buffer, the tensors that layers have returned, and that later layers read where they are."""


class TorchRunner:
    def __init__(self, segment: Segment) -> None:
        assert isinstance(segment.memory.device, TorchDevice)
        self._memory, self._device, self._views = segment.memory, segment.memory.device, segment.host_views
        self._host: dict[View, Any] = {}
        self._addresses = [0] * len(self._views)
        self._wait, self._actions, self._copiers = devices.waiter(self._device), list[Action](), list[Copier]()
        self._needs_settings = False
        """A captured graph is past their reach."""
        self._reporting(partial(self._prepare, segment), exactly=True)

    def __call__(self, addresses: list[int]) -> None:
        if addresses != self._addresses:  # only the model's inputs and outputs move
            earlier, self._addresses = self._addresses, [0] * len(addresses)  # an interrupt leaves none to be trusted
            for number, (view, address, before) in enumerate(zip(self._views, addresses, earlier, strict=True)):
                if address != before and self._device.separate:
                    self._copiers[number].point_at(_on_host(view, address))
                elif address != before:
                    self._host[view] = _on_host(view, address)
            self._addresses = addresses
        self._reporting(self._run, exactly=self._needs_settings)

    def _run(self) -> None:
        for copier in self._copiers:
            copier.stage()
        for action in self._actions:
            action()
        self._wait()
        for copier in self._copiers:
            copier.collect()

    def _reporting(self, action: Action, *, exactly: bool) -> None:
        try:
            with settings_lock, exact_on(self._device.type) if exactly else nullcontext():
                action()
        except (RuntimeError, NotImplementedError) as error:
            pass_interrupt(error)
            cause = next(iter(str(error).splitlines()), type(error).__name__)
            raise DeviceError(
                f"{self._device.name} failed in torch: {cause}; free its memory, or use --device cpu"
            ) from error

    def _prepare(self, segment: Segment) -> None:
        groups = [list(group) for _, group in groupby(segment.steps, type)]
        for group in groups:
            for step in (step for step in group if isinstance(step, Transfer)):
                self._copiers.append(Copier(self._device, step.view, self._in_slot(step.view), step.to_device))
                self._actions.append(self._copiers[-1].enqueue)
            if launches := [step.launch for step in group if isinstance(step, Run)]:
                others = {view.buffer for other in groups if other is not group for s in other for view in s.views}
                work = self._layers(launches, segment.private - others)
                self._actions.append(devices.replayable(self._device, work))
                self._needs_settings |= self._actions[-1] is work
        self._wait()

    def _layers(self, launches: Sequence[Any], private: frozenset[str]) -> Action:
        """A result that only these layers read is not copied to its buffer, unless it is a part of a larger tensor."""
        launches = _without_gaps(launches, private)
        kept = _whole_results(launches, private)
        last_uses = {view.buffer: number for number, launch in enumerate(launches) for view in launch.arguments}
        layers = [self._layer(launch, kept) for launch in launches]
        ends = [[name for name in kept if last_uses[name] == number] for number in range(len(layers))]

        def work() -> None:
            results: Results = {}
            for layer, ended in zip(layers, ends, strict=True):
                layer(results)
                for name in ended:
                    del results[name]

        return work

    def _layer(self, launch: Any, kept: dict[str, View]) -> Callable[[Results], None]:
        assert isinstance(launch, LibraryLaunch)
        settings, device, (*views, result) = dict(launch.settings), self._device, list[Any](launch.arguments)
        make = function_for if launch.problem.is_fp32 else typed_function
        function, readers = make(launch.problem, settings, device.address), []
        for index, (view, dtype) in enumerate(zip(views, _computed_in(launch), strict=True)):
            is_filter = index == 1 and launch.problem.op.endswith("conv2d")
            readers.append(self._reader(view, kept, dtype, settings["memory_format"] if is_filter else "contiguous"))
        target = None if result.buffer in kept else self._reader(result, {}, result.dtype)
        how = device.type, settings["algorithm"], settings["threads"] * (device.type == "cpu")

        def run(results: Results) -> None:
            operands, into = [read(results) for read in readers], target(results) if target else None
            with using(*how, tf32=settings["math"] == "tf32"):
                y = function(*operands, into=into)
                if into is None:
                    results[result.buffer] = _owned(y, result, operands, device.address)
                elif y is not into:
                    into.copy_(y)

        return run

    def _reader(
        self, view: View, kept: dict[str, View], dtype: DType, memory_format: str = "contiguous"
    ) -> Callable[[Results], Any]:
        """Gives an operand in this type."""
        if view.buffer in self._memory.constants:
            constant = self._constant(view, memory_format, dtype)
            return lambda _: constant
        own, backwards, wanted, host = _forwards(view), _backwards(view), torch_type(dtype), self._host
        is_in_slot = view.buffer in self._memory.slots and view.buffer not in kept
        fixed, strides = self._in_slot(view) if is_in_slot else None, _strides(own)

        def read(results: Results) -> Any:
            if view.buffer in kept:
                whole = results[view.buffer]
                offset = whole.storage_offset() + own.offset - kept[view.buffer].offset
                x = whole.as_strided(own.shape, strides, offset)
            else:
                x = fixed if is_in_slot else host[view]
            return (_flipped(x, backwards) if backwards else x).to(wanted)

        return read

    def _in_slot(self, view: View) -> Any:
        memory, slot = self._memory, self._memory.slots[view.buffer]
        if slot not in memory.tensors:
            with torch.inference_mode(False):
                size = -(-memory.slot_sizes[slot] // 8) * 8  # whole values of any type
                memory.tensors[slot] = torch.zeros(size, dtype=torch.uint8, device=self._device.address)
        view = _forwards(view)
        return _typed(memory.tensors[slot], view).as_strided(view.shape, _strides(view), view.offset)

    def _constant(self, view: View, memory_format: str, dtype: DType) -> Any:
        tensors, key = self._memory.tensors, (view, memory_format, dtype)
        if key not in tensors:
            stored = self._memory.constants[view.buffer]
            values = view.of(np.ascontiguousarray(view.dtype.convert(stored) if view.dtype.is_narrow_float else stored))
            tensor = _typed(torch.from_numpy(values.copy().view(f"i{view.dtype.bytes}")), view)
            tensor = tensor.to(self._device.address, torch_type(dtype))
            tensors[key] = tensor.contiguous(memory_format=FORMATS[memory_format])
        return tensors[key]


def _without_gaps(launches: Sequence[Any], buffers: frozenset[str]) -> list[Any]:
    """A plan pads some tensors for the CPU's caches, which torch would copy. One with a single view needs none."""
    views = {view for launch in launches for view in launch.arguments if view.buffer in buffers}
    counts = Counter(view.buffer for view in views)
    dense = {v: View.dense(v.buffer, v.shape, v.order, dtype=v.dtype) for v in views if counts[v.buffer] == 1}
    return [replace(one, arguments=tuple(dense.get(view, view) for view in one.arguments)) for one in launches]


def _whole_results(launches: Sequence[Any], buffers: frozenset[str]) -> dict[str, View]:
    """The view in which each of these buffers is written, where that is dense and holds all that is read of it."""
    found = {view.buffer: view for *_, view in (launch.arguments for launch in launches) if is_dense(view)}
    for launch in launches:
        for view in (view for view in launch.arguments if view.buffer in found):
            whole, own = found[view.buffer], _forwards(view)
            is_inside = own.dtype is whole.dtype and whole.offset <= own.offset and own.end <= whole.end
            if not (view == whole if view is launch.arguments[-1] else is_inside):
                del found[view.buffer]
    return {name: view for name, view in found.items() if name in buffers}


def _computed_in(launch: Any) -> list[DType]:
    """The type of each operand: the problem's own, unless the layer is stored in halves and computes in them too."""
    problem, (*operands, _) = launch.problem, launch.arguments
    deciding = operands[problem.weights[0] if problem.weights else 0].dtype
    if dict(launch.settings)["math"] == "half" and deciding.is_narrow_float:
        return [deciding] * len(operands)
    return list(problem.operand_types)


def _owned(y: Any, view: View, operands: Sequence[Any], device: str) -> Any:
    """`y` if it lies as the view does, in memory that no operand has. Else a copy that does."""
    dtype, storage = torch_type(view.dtype), y.untyped_storage().data_ptr()
    steps = zip(view.shape, view.strides, y.stride(), strict=False)
    is_alike = (y.shape, y.dtype, y.device) == (view.shape, dtype, torch.device(device))
    is_alike = is_alike and all(size == 1 or wanted == own for size, wanted, own in steps)
    if is_alike and all(x.untyped_storage().data_ptr() != storage for x in operands):
        return y
    return torch.empty_strided(view.shape, _strides(view), dtype=dtype, device=device).copy_(y)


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


def _strides(view: View) -> list[int]:
    """An axis of size 1 gets the stride that it would have if it were longer, by which torch knows channels last."""
    strides, extent = list(view.strides), 1
    for axis in reversed(view.order):
        strides[axis] = extent if view.shape[axis] == 1 else strides[axis]
        extent = max(extent, strides[axis] * view.shape[axis])
    return strides


def _typed(memory: Any, view: View) -> Any:
    return memory.view(torch_type(view.dtype))


def _on_host(view: View, address: int) -> Any:
    own, size = _forwards(view), view.dtype.bytes
    start, span = address + size * (own.offset - view.offset), size * replace(own, offset=0).end
    with torch.inference_mode(False):
        memory = torch.frombuffer((c_char * span).from_address(start), dtype=torch.uint8)
        return _typed(memory, view).as_strided(own.shape, _strides(own))
