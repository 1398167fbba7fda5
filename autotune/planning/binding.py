"""Turns a plan into a program, and packs the constants that it reads."""

import hashlib
import itertools
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, cast

import numpy as np

from autotune.backends.backend import backend_of
from autotune.backends.launch import DeviceMemory, Packed, Run, Segment, Transfer
from autotune.graph.view import View
from autotune.native.bound import Bound, Memory, Placer
from autotune.native.engine import Engine
from autotune.native.memory import HUGE_PAGE, is_lent
from autotune.native.open_bound import OpenBound
from autotune.native.program import Address, Copy, Opening, Program, Stage, Step, When
from autotune.ops import Array
from autotune.ops.dims import FixedSizeError, Scope, are_fixed, is_natural, most
from autotune.ops.dtypes import TensorType
from autotune.ops.operators.loops import loops_of
from autotune.ops.problem import SIZE
from autotune.planning.plan import Plan

_SAMPLED_BYTES = 64


def rectangles(view: View) -> Iterator[tuple[int, tuple[int, int, int]]]:
    """The view as rectangles of memory: an offset, and the row length, row count and pitch, in bytes."""
    runs, width = view.runs(view.order), view.dtype.bytes
    length = runs.pop()[0] if runs and runs[-1][1] == 1 else 1
    # OpenCL wants each row to end before the next multiple of the pitch.
    is_plain = (
        len(runs) == 1 and not are_fixed(view.offset, *view.strides) and is_natural(runs[0][1] - length - view.offset)
    )
    fits = runs and (
        is_plain or all((view.offset % runs[-1][1] + length <= runs[-1][1], *(s % runs[-1][1] == 0 for _, s in runs)))
    )
    rows, pitch = runs.pop() if fits else (1, 0)
    for position in itertools.product(*(range(0, size * stride, stride) for size, stride in runs)):
        yield width * (view.offset + sum(position)), (width * length, rows, width * pitch)


@dataclass(frozen=True)
class Flat:
    program: Program
    packed: list[Packed]
    """How each of the program's constants is made."""
    layer_steps: list[range]
    """Each layer's passes among the program's steps. The layers of one segment share theirs."""
    segments: dict[int, Segment]
    """By their positions."""


def _with_segments(plan: Plan, constants: Mapping[str, Array]) -> Iterator[Run | Transfer | Segment]:
    """In the host's memory each layer is a segment by itself, so that a profile can tell them apart."""
    device = plan.machine.beside
    if not device or backend_of(device).is_native:
        yield from plan.steps
        return
    if plan.axes:
        raise FixedSizeError(f"{device.backend} runs layers at one size")
    memory = DeviceMemory(device, plan.slots, plan.slot_sizes, constants)

    def on_device(step: Run | Transfer) -> bool:
        return isinstance(step, Transfer) or step.launch.backend == device.backend

    groups = [(there, tuple(steps)) for there, steps in itertools.groupby(plan.steps, on_device)]
    used = [{view.buffer for step in steps for view in step.views} if there else set() for there, steps in groups]
    users = Counter(buffer for buffers in used for buffer in buffers)
    for (there, steps), buffers in zip(groups, used, strict=True):
        if not there:
            yield from steps
        elif device.separate:
            yield Segment(memory, steps, frozenset(buffer for buffer in buffers if users[buffer] == 1))
        else:
            yield from (Segment(memory, (step,)) for step in steps)


def flatten(plan: Plan, constants: Mapping[str, Array]) -> Flat:
    bases = {view.buffer: base for base, view in enumerate((*plan.inputs.values(), *plan.outputs.values()))}
    numbers: dict[tuple[bool, Packed], int] = {}

    def host(buffer: str, offset: int) -> Address:
        return (len(bases), plan.arena[buffer] + offset) if buffer in plan.arena else (bases[buffer], offset)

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
    layer_steps, firsts, segments = [], [], {}
    for step in _with_segments(plan, constants):
        firsts.append(len(steps))
        if isinstance(step, Segment):
            layer_steps += [range(len(steps), len(steps) + 1)] * sum(isinstance(part, Run) for part in step.steps)
            segments[len(steps)] = step
            steps.append(step.step(address))
        elif isinstance(step, Run):
            layer_steps.append(range(len(steps), len(steps) + 1 + len(step.launch.then)))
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
        0 if plan.axes else plan.scratch,
        plan.slot_sizes,
        tuple(on_device for on_device, _ in numbers),
        plan.flush_period,
        tuple(steps),
        _opening(plan, plan.axes, [*firsts, len(steps)]) if plan.axes else None,
    )
    return Flat(program, [packed for _, packed in numbers], layer_steps, segments)


def _opening(plan: Plan, axes: Scope, firsts: Sequence[int]) -> Opening:
    """`firsts` has the place in the program of each of the plan's steps, and of their end."""
    whens = [
        step.when if isinstance(step, Run) else When((step.view.size - 1,))
        for step, (first, end) in zip(plan.steps, itertools.pairwise(firsts), strict=True)
        for _ in range(first, end)
    ]
    loops = loops_of(axes)
    stages, ends = list[Stage](), [*(first for first, _ in plan.stages[1:]), len(plan.steps)]
    for (first, arena), end, (name, size) in zip(plan.stages, ends, [("", 0), *axes.read.items()], strict=True):
        needs = {step.launch.scratch_bytes: None for step in plan.steps[first:end] if isinstance(step, Run)}
        output, back = SIZE + name if name else "", len(stages) - loops.get(len(stages), len(stages))
        stages.append(Stage(firsts[first], arena, reduce(most, needs, 0), output, size, back))
    late = {name: plan.arena[view.buffer] for name, view in plan.outputs.items() if view.buffer in plan.arena}
    caches = tuple((cache.input, cache.output, cache.axis, cache.room, cache.stays) for cache in plan.caches)
    return Opening(tuple(whens), tuple(stages), tuple(axes.guards), late, caches)


_placed: dict[Any, weakref.ref[Memory]] = {}
"""A `WeakValueDictionary` has callbacks in Python, where an interrupt would be lost."""


def _are_equal(a: Array, b: Array) -> bool:
    """A part at a time, since numpy makes a truth value for each byte."""
    return all(np.array_equal(a[at : at + HUGE_PAGE], b[at : at + HUGE_PAGE]) for at in range(0, len(a), HUGE_PAGE))


def _placed_once(values: Array, on_device: bool, placer: Placer, place: Callable[[], Memory]) -> Memory:
    """Another plan's constant with these very bytes, if there is one."""
    data = values.view(np.uint8)
    if on_device:
        key: Any = placer.context.queue, hashlib.sha256(data.data).digest()
    else:
        key = len(data), data[:: len(data) // _SAMPLED_BYTES | 1].tobytes()
    for turn in itertools.count():
        if (found := _placed.get((key, turn))) is None or (memory := found()) is None:
            break
        if not isinstance(memory, np.ndarray) or _are_equal(memory.view(np.uint8), data):
            return memory
    _placed[key, turn] = weakref.ref(memory := place())
    return memory


def placed_constants(
    placer: Placer,
    flat: Flat,
    constants: Mapping[str, Array],
    shared: MutableMapping[tuple[bool, Packed], Any],
    *,
    consumes: bool = False,
    once: bool = False,
) -> list[Memory]:
    """Plans of one graph can share their packed weights through `shared`, which may hold them weakly. With `once`,
    so do any that have equal ones, as the readings of one model at several sizes have.

    With `consumes`, each constant leaves its dictionary once it is packed, so that the weights are never held twice.
    """
    for key in [key for key, reference in _placed.copy().items() if reference() is None]:
        _placed.pop(key, None)
    last_uses, placed = {view.buffer: packed for packed in flat.packed for view in packed.operands}, []
    for on_device, packed in zip(flat.program.on_device, flat.packed, strict=True):
        if (memory := shared.get((on_device, packed))) is None:
            values = packed.compute(constants)
            for name in {view.buffer for view in packed.operands if consumes and last_uses[view.buffer] is packed}:
                del cast(dict[str, Array], constants)[name]
            stays_put = (
                consumes and not on_device and packed.function is np.ravel and values.nbytes > HUGE_PAGE
            )  # a table
            place = partial(np.asarray, values) if stays_put else partial(placer.place, values, on_device)
            is_shared = once and packed.operands and not (stays_put and is_lent(values))
            memory = _placed_once(values, on_device, placer, place) if is_shared else place()
            shared[on_device, packed] = memory
            del values, place
        placed.append(memory)
    return placed


def _placer(engine: Engine, plan: Plan, constants: Mapping[str, Array]) -> Placer:
    size = (0 if plan.axes else plan.arena_size) + sum(value.nbytes for value in constants.values())
    return Placer(plan.machine.context(engine, bool(plan.slots)), size)


class BoundPlan(Bound):
    def __init__(
        self,
        engine: Engine,
        plan: Plan,
        constants: Mapping[str, Array],
        shared: MutableMapping[tuple[bool, Packed], Any] | None = None,
        **how: bool,
    ) -> None:
        """`shared` and `how` are as for `placed_constants`."""
        flat, placer = flatten(plan, constants), _placer(engine, plan, constants)
        super().__init__(
            flat.program, placer, placed_constants(placer, flat, constants, {} if shared is None else shared, **how)
        )
        self.layer_steps, self.segments = flat.layer_steps, flat.segments


def bound_open(engine: Engine, plan: Plan, constants: Mapping[str, Array], **how: bool) -> OpenBound:
    flat, placer = flatten(plan, constants), _placer(engine, plan, constants)
    return OpenBound(flat.program, placer.context, placed_constants(placer, flat, constants, {}, **how))
