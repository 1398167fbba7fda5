"""Turns a plan into a program, and packs the constants that it reads."""

import hashlib
import itertools
import weakref
from collections.abc import Iterator, Mapping, MutableMapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, cast

import numpy as np

from autotune.backends.backend import backend_of
from autotune.backends.launch import DeviceMemory, Packed, Run, Segment, Transfer
from autotune.graph.view import View
from autotune.native.bound import Bound, Memory, Placer
from autotune.native.engine import Engine
from autotune.native.memory import HUGE_PAGE
from autotune.native.program import Address, Copy, Program, Step, symbols_of
from autotune.ops import Array
from autotune.ops.dtypes import TensorType
from autotune.planning.plan import Plan


def rectangles(view: View) -> Iterator[tuple[int, tuple[int, int, int]]]:
    """The view as rectangles of memory: an offset, and the row length, row count and pitch, in bytes."""
    runs, width = view.runs(view.order), view.dtype.bytes
    length = runs.pop()[0] if runs and runs[-1][1] == 1 else 1
    # OpenCL wants each row to end before the next multiple of the pitch.
    fits = runs and all((view.offset % runs[-1][1] + length <= runs[-1][1], *(s % runs[-1][1] == 0 for _, s in runs)))
    rows, pitch = runs.pop() if fits else (1, 0)
    for position in itertools.product(*(range(0, size * stride, stride) for size, stride in runs)):
        yield width * (view.offset + sum(position)), (width * length, rows, width * pitch)


@dataclass(frozen=True)
class Flat:
    program: Program
    packed: list[Packed]
    """How each of the program's constants is made."""
    layer_steps: list[int]
    """Each layer's position among the program's steps. The layers of one segment share theirs."""


def _with_segments(plan: Plan, constants: Mapping[str, Array]) -> Iterator[Run | Transfer | Segment]:
    """In the host's memory each layer is a segment by itself, so that a profile can tell them apart."""
    device = plan.machine.beside
    if not device or backend_of(device).is_native:
        yield from plan.steps
        return
    memory = DeviceMemory(device, plan.slots, plan.slot_sizes, constants)

    def on_device(step: Run | Transfer) -> bool:
        return isinstance(step, Transfer) or step.launch.backend == device.backend

    for there, steps in itertools.groupby(plan.steps, on_device):
        if not there:
            yield from steps
        elif device.separate:
            yield Segment(memory, tuple(steps))
        else:
            yield from (Segment(memory, (step,)) for step in steps)


def flatten(plan: Plan, constants: Mapping[str, Array]) -> Flat:
    bases = {view.buffer: base for base, view in enumerate((*plan.inputs.values(), *plan.outputs.values()))}
    numbers: dict[tuple[bool, Packed], int] = {}

    def host(buffer: str, offset: int) -> Address:
        return (bases[buffer], offset) if buffer in bases else (len(bases), plan.arena[buffer] + offset)

    def constant(packed: Packed, on_device: bool, offset: int = 0) -> Address:
        number = numbers.setdefault((on_device, packed), len(numbers))
        return number + (len(plan.slot_sizes) if on_device else len(bases) + 1), offset

    def address(argument: View | Packed, on_device: bool = False) -> Address:
        if isinstance(argument, Packed):
            return constant(argument, on_device)
        offset = argument.offset * argument.dtype.bytes
        if argument.buffer in constants:
            whole = View.dense(argument.buffer, constants[argument.buffer].shape, dtype=argument.dtype)
            return constant(Packed(np.ravel, (whole,), (), argument.dtype), on_device, offset)
        return (plan.slots[argument.buffer], offset) if on_device else host(argument.buffer, offset)

    steps: list[Step] = []
    layer_steps = []
    for step in _with_segments(plan, constants):
        if isinstance(step, Segment):
            layer_steps += [len(steps)] * sum(isinstance(part, Run) for part in step.steps)
            steps.append(step.step(address))
        elif isinstance(step, Run):
            layer_steps.append(len(steps))
            on_device = plan.machine.devices[step.launch.backend].separate
            steps += step.launch.steps([address(argument, on_device) for argument in step.launch.arguments])
        else:
            buffer = step.view.buffer
            for offset, rows in rectangles(step.view):
                steps.append(Copy(host(buffer, offset), (plan.slots[buffer], offset), rows, step.to_device))
    program = Program(
        {name: TensorType(view.shape, view.dtype) for name, view in plan.inputs.items()},
        {name: TensorType(view.shape, view.dtype) for name, view in plan.outputs.items()},
        plan.arena_size,
        plan.scratch,
        plan.slot_sizes,
        tuple(on_device for on_device, _ in numbers),
        plan.flush_period,
        tuple(steps),
    )
    return Flat(program, [packed for _, packed in numbers], layer_steps)


class BoundPlan(Bound):
    """Plans of one model can share their packed weights through `shared`, which may hold them weakly.

    With `consumes`, each constant leaves its dictionary once it is packed, so that the weights are never held twice.
    """

    def __init__(
        self,
        engine: Engine,
        plan: Plan,
        constants: Mapping[str, Array],
        shared: MutableMapping[tuple[bool, Packed], Any] | None = None,
        *,
        consumes: bool = False,
    ) -> None:
        flat, shared, placed = flatten(plan, constants), {} if shared is None else shared, []
        size = plan.arena_size + sum(value.nbytes for value in constants.values())
        placer = Placer(plan.machine.context(engine, bool(plan.slots)), size)
        last_uses = {view.buffer: packed for packed in flat.packed for view in packed.operands}
        for on_device, packed in zip(flat.program.on_device, flat.packed, strict=True):
            memory = shared.get((on_device, packed))
            if memory is None:
                memory = packed.compute(constants)
                for name in {view.buffer for view in packed.operands if consumes and last_uses[view.buffer] is packed}:
                    del cast(dict[str, Array], constants)[name]
                if not (consumes and packed.function is np.ravel and memory.nbytes > HUGE_PAGE):  # a table stays put
                    memory = placer.place(memory, on_device)
                shared[on_device, packed] = memory
            placed.append(memory)
        super().__init__(flat.program, placer, placed)
        self.layer_steps = flat.layer_steps


_placed: dict[Any, weakref.ref[Memory]] = {}
"""A `WeakValueDictionary` has callbacks in Python, where an interrupt would be lost."""


class SharedPlan:
    """A program, with its constants where other such plans already have equal ones. Constants are named anew at each
    size of a model, and a few change with it, so they are known by their content."""

    def __init__(self, engine: Engine, plan: Plan, constants: Mapping[str, Array]) -> None:
        flat, digest = flatten(plan, constants), cache(lambda name: _digest(constants[name]))

        def content(view: View) -> Any:
            return digest(view.buffer), view.shape

        self.program, self.context = flat.program, plan.machine.context(engine, bool(plan.slots))
        recipes = [
            (there and self.context.queue, replace(packed, operands=()), *map(content, packed.operands))
            for there, packed in zip(flat.program.on_device, flat.packed, strict=True)
        ]
        for recipe in [recipe for recipe, reference in _placed.copy().items() if reference() is None]:
            _placed.pop(recipe, None)
        known = {key: memory for key in recipes if (found := _placed.get(key)) and (memory := found()) is not None}
        new = {recipe: packed for recipe, packed in zip(recipes, flat.packed, strict=True) if recipe not in known}
        placer = Placer(
            self.context, sum(constants[v.buffer].nbytes for packed in new.values() for v in packed.operands)
        )
        for recipe, packed in new.items():
            known[recipe] = placer.place(packed.compute(constants), bool(recipe[0]))
            _placed[recipe] = weakref.ref(known[recipe])
        self._loaded = list(map(engine.functions.get, symbols_of(flat.program.steps)))  # for as long as it may be bound
        self.constants = [known[recipe] for recipe in recipes]
        self.new_bytes = sum(known[recipe].nbytes for recipe in new)

    def bound(self, placer: Placer | None = None) -> Bound:
        """`placer` gives the arena."""
        return Bound(self.program, placer or Placer(self.context, self.program.arena), self.constants)


def _digest(values: Array) -> Any:
    """In the order of memory, since transposing a matrix of weights takes longer than hashing it."""
    order = np.argsort(values.strides, kind="stable")[::-1]
    return (*order, values.dtype, hashlib.sha256(values.transpose(order).ravel().view(np.uint8).data).digest())
