"""Turns a plan into a program, and packs the constants that it reads."""

import itertools
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from ctypes import c_float
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from autotune.backends.device import CPU
from autotune.families import Launch, Packed
from autotune.graph.view import View
from autotune.native.bound import Bound, Placer
from autotune.native.engine import Engine
from autotune.native.program import Address, Copy, Enqueue, Handoff, HostCall, Program, Step
from autotune.ops import Array
from autotune.planning.plan import Plan, Run
from autotune.planning.segments import Segment, with_segments


def steps_of(launch: Launch, operands: Sequence[Address]) -> list[Step]:
    return [_step_of(one, operands) for one in (launch, *launch.then)]


def _step_of(launch: Launch, operands: Sequence[Address]) -> Step:
    kernel, addresses = launch.kernel, tuple(operands)
    if launch.function:
        return Handoff(partial(_open_function, launch), addresses)
    if kernel.backend == CPU:
        return HostCall(kernel.symbol, addresses, launch.integers, launch.threads, launch.grain)
    images = tuple((2 if p.half else 4) * (p.kind == "image") for p in kernel.parameters)
    return Enqueue(kernel.symbol, addresses, images, launch.integers, launch.grid, launch.group, launch.fixed_group)


def _open_function(launch: Launch) -> Callable[[list[int]], None]:
    assert launch.function
    function = launch.function.open(launch.threads)
    views = [replace(view, offset=0) for view in launch.arguments if isinstance(view, View)]

    def run(addresses: list[int]) -> None:
        memory = ((c_float * view.end).from_address(at) for view, at in zip(views, addresses, strict=True))
        *operands, result = (view.of(np.ctypeslib.as_array(m)) for view, m in zip(views, memory, strict=True))
        result[...] = function(*operands)

    return run


def rectangles(view: View) -> Iterator[tuple[int, tuple[int, int, int]]]:
    """The view as rectangles of memory: an offset, and the row length, row count and pitch."""
    runs = view.runs(view.order)
    length = runs.pop()[0] if runs and runs[-1][1] == 1 else 1
    # OpenCL wants each row to end before the next multiple of the pitch.
    fits = runs and all((view.offset % runs[-1][1] + length <= runs[-1][1], *(s % runs[-1][1] == 0 for _, s in runs)))
    rows, pitch = runs.pop() if fits else (1, 0)
    for position in itertools.product(*(range(0, size * stride, stride) for size, stride in runs)):
        yield view.offset + sum(position), (length, rows, pitch)


@dataclass(frozen=True)
class Flat:
    program: Program
    packed: list[Packed]
    """How each of the program's constants is made."""
    layer_steps: list[int]
    """Each layer's position among the program's steps. The layers of one of torch's segments share theirs."""


def flatten(plan: Plan, constants: Mapping[str, Array]) -> Flat:
    bases = {view.buffer: base for base, view in enumerate((*plan.inputs.values(), *plan.outputs.values()))}
    numbers: dict[tuple[bool, Packed], int] = {}

    def host(buffer: str, offset: int) -> Address:
        return (bases[buffer], offset) if buffer in bases else (len(bases), plan.arena[buffer] + offset)

    def constant(packed: Packed, on_device: bool, offset: int = 0) -> Address:
        number = numbers.setdefault((on_device, packed), len(numbers))
        return number + (len(plan.slot_sizes) if on_device else len(bases) + 1), offset

    def address(argument: View | Packed, on_device: bool) -> Address:
        if isinstance(argument, Packed):
            return constant(argument, on_device)
        if argument.buffer in constants:
            whole = View.dense(argument.buffer, constants[argument.buffer].shape)
            return constant(Packed(np.ravel, (whole,), ()), on_device, argument.offset)
        return (plan.slots[argument.buffer], argument.offset) if on_device else host(argument.buffer, argument.offset)

    steps: list[Step] = []
    layer_steps = []
    for step in with_segments(plan, constants):
        if isinstance(step, Segment):
            layer_steps += [len(steps)] * sum(isinstance(part, Run) for part in step.steps)
            steps.append(Handoff(step.open, tuple(host(view.buffer, view.offset) for view in step.host_views)))
        elif isinstance(step, Run):
            layer_steps.append(len(steps))
            on_device = step.launch.kernel.backend != CPU
            steps += steps_of(step.launch, [address(argument, on_device) for argument in step.launch.arguments])
        else:
            buffer = step.view.buffer
            for offset, rows in rectangles(step.view):
                steps.append(Copy(host(buffer, offset), (plan.slots[buffer], offset), rows, step.to_device))
    program = Program(
        {name: view.shape for name, view in plan.inputs.items()},
        {name: view.shape for name, view in plan.outputs.items()},
        plan.arena_size,
        max((launch.scratch for launch in plan.launches), default=0),
        plan.slot_sizes,
        tuple(on_device for on_device, _ in numbers),
        plan.flush_period,
        tuple(steps),
    )
    return Flat(program, [packed for _, packed in numbers], layer_steps)


class BoundPlan(Bound):
    """Plans of one model can share their packed weights through `shared`, which may hold them weakly."""

    def __init__(
        self,
        engine: Engine,
        plan: Plan,
        constants: Mapping[str, Array],
        shared: MutableMapping[tuple[bool, Packed], Any] | None = None,
    ) -> None:
        flat, shared, placed = flatten(plan, constants), {} if shared is None else shared, []
        placer = Placer(engine, plan.machine, flat.program, sum(value.size for value in constants.values()))
        for on_device, packed in zip(flat.program.on_device, flat.packed, strict=True):
            memory = shared.get((on_device, packed))
            if memory is None:
                memory = shared[on_device, packed] = placer.place(packed.compute(constants), on_device)
            placed.append(memory)
        super().__init__(engine, plan.machine, flat.program, placer, placed)
        self.layer_steps = flat.layer_steps
