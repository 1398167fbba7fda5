"""The target of `autotune.tuning.measure.target` on a remote device: what it does there takes one exchange at most."""

import hashlib
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from cachetools import LRUCache

from autotune.backends.backend import Code
from autotune.backends.cpu.device import CpuDevice
from autotune.backends.device import Device
from autotune.backends.machine import Machine
from autotune.backends.opencl.backend import build_options
from autotune.backends.opencl.device import OpenclDevice
from autotune.graph.view import View
from autotune.native.memory import unwritten
from autotune.native.program import Step, symbols_of
from autotune.ops import Array
from autotune.ops.dtypes import FP16, FP32
from autotune.planning.binding import flatten
from autotune.planning.plan import Plan
from autotune.remote.board import Board
from autotune.remote.channel import Channel, Command, Handle
from autotune.remote.memory import Memory, allocate, few_valued, new_buffer, read, write

REBUILD_SECONDS = 30  # a program that is built on first use does not count against a candidate
_NOWHERE = (-1, 0)


@dataclass(frozen=True)
class RemoteSteps:
    handle: Handle
    count: int


class RemoteTarget:
    def __init__(self, board: Board, worker: int = 0) -> None:
        self.machine: Machine = board
        self._connection, self._opencl = board.connection, board.beside
        self._room = min(max(board.memory_bytes // 16, 64 << 20), 512 << 20)
        self._worker = worker
        self._units: dict[str, tuple[bytes | str, Sequence[str], bool]] = {}
        self.restart()

    def restart(self) -> None:
        """With a new worker, on a new link if need be. Kernels and whole plans go there again as they are used."""
        self.channel = Channel(self._connection.link(), self._worker)
        self._codes: dict[str, int] = {}
        self._pools: dict[str, int] = {}
        self._constants: WeakValueDictionary[tuple[bool, bytes], Memory] = WeakValueDictionary()
        room = self._room  # a closure over `self` would keep the link open until the collector runs
        self._lately = LRUCache[Any, Memory](room, lambda memory: min(memory.nbytes, room))
        self._ring: Memory | None = None
        self._has_queue = False

    def _open_queue(self) -> None:
        if isinstance(device := self._opencl, OpenclDevice) and not self._has_queue:
            self._has_queue = True
            self.channel.add(Command.OPEN_QUEUE, *device.position, data=device.library.encode() + b"\0")

    def room(self, weights: int) -> int:
        return self._room

    # Code

    def offer(self, device: Device, code: Code, symbols: Sequence[str]) -> None:
        """Code that is sent when it is first used."""
        self._units |= dict.fromkeys(symbols, (code, symbols, device.separate))

    def load(self, device: Device, code: Code, symbols: Sequence[str]) -> None:
        """An OpenCL program is built at once, so that its errors are its own."""
        self.offer(device, code, symbols)
        if device.separate:
            self._send(symbols[0])

    def _send(self, symbol: str) -> None:
        code, symbols, on_device = self._units[symbol]
        content, first = code.encode() if isinstance(code, str) else code, self.channel.numbers(len(symbols))
        options = build_options(code, self._opencl) if isinstance(self._opencl, OpenclDevice) else ""
        data = content + "".join(f"{name}\0" for name in (*symbols, options)).encode()
        if on_device:
            self._open_queue()
        command = Command.BUILD_PROGRAM if on_device else Command.LOAD_LIBRARY
        self.channel.add(command, first, len(symbols), len(content), isinstance(code, bytes), data=data)
        self._codes |= {name: first + index for index, name in enumerate(symbols)}

    def _code(self, symbol: str) -> int:
        if symbol not in self._codes:
            self.channel.seconds_left += REBUILD_SECONDS * self._units[symbol][2]
            self._send(symbol)
        return self._codes[symbol]

    def binary(self, device: Device, symbol: str) -> bytes:
        return self.channel.add(Command.PROGRAM_BINARY, self._code(symbol))()

    # Memory

    def sendable(self, values: Array, reserved: Sequence[int]) -> Array:
        return few_valued(values, reserved)

    def buffer(self, size: int, contents: Memory | None = None) -> Memory:
        self._open_queue()
        return new_buffer(self.channel, size, contents)

    def place(self, arrays: Sequence[Array], on_device: bool) -> list[Memory]:
        if on_device:
            return [self.buffer(values.nbytes, self.place([values], False)[0]) for values in arrays]
        memories = allocate(self.channel, [values.nbytes for values in arrays])
        for memory, values in zip(memories, arrays, strict=True):
            write(self.channel, memory, values)
        return memories

    def constants(self, arrays: Sequence[Array], on_device: bool) -> list[Memory]:
        """Those that were sent lately, or that a plan reads, are still there."""
        keys = [(on_device, hashlib.sha256(np.ravel(values).view(np.uint8).data).digest()) for values in arrays]
        held = {key: memory for key in keys if (memory := self._constants.get(key))}
        new = {key: values for key, values in zip(keys, arrays, strict=True) if key not in held}
        held |= zip(new, self.place(list(new.values()), on_device), strict=True)
        self._constants.update(held)
        self._lately.update(held)
        return [held[key] for key in keys]

    # Steps

    def steps(
        self,
        steps: Sequence[Step],
        memories: Sequence[Memory],
        scratch: int = 0,
        rotated: tuple[int, Memory] | None = None,
    ) -> RemoteSteps:
        return self.plan(self.machine.cpu, steps, memories, memories, scratch, rotated=rotated)

    def plan(
        self,
        cpu: CpuDevice,
        steps: Sequence[Step],
        bases: Sequence[Memory],
        buffers: Sequence[Memory],
        scratch: int,
        flush_period: int = 0,
        rotated: tuple[int, Memory] | None = None,
    ) -> RemoteSteps:
        channel, rotation = self.channel, (0, 0)
        if cpu.core_set not in self._pools:
            self._pools[cpu.core_set] = channel.numbers(1)
            channel.add(Command.NEW_POOL, self._pools[cpu.core_set], cpu.threads, *cpu.cores)
        if rotated:
            rotation = (rotated[0], bases[rotated[0]].nbytes)
            if rotated[1] is not self._ring:
                self._ring = rotated[1]
                channel.add(Command.SET_RING, *self._ring.place, self._ring.nbytes)
        codes = {symbol: self._code(symbol) for symbol in symbols_of(steps)}
        numbers = [buffer.handle.number for buffer in buffers]
        words = np.array([word for step in steps for word in step.words(codes, numbers)], "<i8")
        places = [word for base in bases for word in (_NOWHERE if base.on_device else base.place)]
        handle = Handle(channel, uses=(list(bases), list(buffers)))
        settings = (self._pools[cpu.core_set], scratch, flush_period, *rotation)
        channel.add(Command.NEW_PLAN, handle.number, *settings, len(bases), *places, data=words.tobytes())
        return RemoteSteps(handle, len(steps))

    def judge(
        self, memory: Memory, result: View, values: Array, slack: Array, untouched: int
    ) -> Callable[[RemoteSteps, float], Callable[[], Array | None]]:
        """The expected values go to the device once, and a result comes back only if it is wrong."""
        if result.dtype not in (FP32, FP16):  # the device judges only those; it finds this wrong, and so sends it
            result, values, slack = View("", 0, (), ()), np.array(np.inf, np.float32), np.zeros((), np.float32)
        halves = np.zeros(slack.size + slack.size % 2, np.uint16)  # rounded towards 0, so never more lenient
        halves[: slack.size] = slack.transpose(result.order).reshape(-1).view(np.uint32) >> 16
        held = self.place([values.transpose(result.order).reshape(-1), halves.view(np.float32)], False)
        held += allocate(self.channel, [memory.nbytes]) if memory.on_device else [memory]
        axes = [word for run in result.runs(result.order) or [(1, 1)] for word in run]

        def attempt(steps: RemoteSteps, error_factor: float) -> Callable[[], Array | None]:
            where = (memory.handle.number if memory.on_device else -1, *held[2].place, memory.nbytes // 4, untouched)
            expected = (*held[0].place, *held[1].place, result.offset, result.dtype == FP16, *axes)
            factor = struct.pack("<f", error_factor)
            reply = self.channel.add(Command.VERIFY_PLAN, steps.handle.number, *where, *expected, data=factor)
            return lambda: np.frombuffer(reply(), np.uint8) if reply() else None

        return attempt

    def probe(self, plans: Sequence[RemoteSteps], sample_seconds: float, tries: int) -> tuple[Array, Array]:
        numbers, sample = [plan.handle.number for plan in plans], struct.pack("<d", sample_seconds)
        reply = self.channel.add(Command.PROBE_PLANS, tries, *numbers, data=sample)()
        return np.frombuffer(reply, "<f8", len(plans)), np.frombuffer(reply, "<i4", offset=8 * len(plans))

    def time(self, plans: Sequence[RemoteSteps], repeats: Sequence[int], rounds: int) -> Array:
        words = [word for plan, count in zip(plans, repeats, strict=True) for word in (plan.handle.number, count)]
        return np.frombuffer(self.channel.add(Command.TIME_PLANS, rounds, *words)(), "<f8").reshape(rounds, -1)

    def pace(self, plans: Sequence[RemoteSteps], rounds: int, interval: float) -> Array:
        visits = [(number, (number + visit) % len(plans)) for number in range(rounds) for visit in range(len(plans))]
        seconds, replies = np.zeros((rounds, len(plans))), []
        for _, index in visits:
            self.make_ready(plans[index], interval, 0)
            replies.append(self.timed(plans[index]))
        for visit, reply in zip(visits, replies, strict=True):
            seconds[visit] = reply()
        return seconds

    def make_ready(self, plan: RemoteSteps, interval: float, warm: float) -> None:
        self.channel.add(Command.READY_PLAN, plan.handle.number, data=struct.pack("<2d", interval, warm))

    def timed(self, plan: RemoteSteps) -> Callable[[], float]:
        reply = self.channel.add(Command.RUN_PLAN, plan.handle.number, 1)
        return lambda: float(struct.unpack("<d", reply())[0])

    def traced(self, plan: RemoteSteps) -> Callable[[], tuple[float, Array]]:
        reply = self.channel.add(Command.TRACE_PLAN, plan.handle.number, plan.count)
        return lambda: (float((words := np.frombuffer(reply(), "<f8"))[-1]), words[:-1].reshape(-1, 5))

    def profile(self, plans: Sequence[RemoteSteps]) -> list[Array]:
        replies = [self.channel.add(Command.PROFILE_PLAN, plan.handle.number, plan.count) for plan in plans]
        return [np.frombuffer(reply(), "<f8") for reply in replies]

    def bind(self, plan: Plan, constants: Mapping[str, Array], shared: object = None) -> "RemotePlan":
        return RemotePlan(self, plan, constants)


class RemotePlan:
    """A whole plan, which outlives its target's restarts."""

    def __init__(self, target: RemoteTarget, plan: Plan, constants: Mapping[str, Array]) -> None:
        flat = flatten(plan, constants)
        self._target, self._cpu, self._packed, self._constants = target, plan.machine.cpu, flat.packed, constants
        self.program, self.layer_steps = flat.program, flat.layer_steps
        self._inputs: Sequence[Array] = ()
        self._channel: Channel | None = None
        self.device_bytes = 0

    @property
    def steps(self) -> RemoteSteps:
        if self._channel is not self._target.channel:
            self._bind()
        return self._steps

    def _bind(self) -> None:
        target, program, placed = self._target, self.program, dict[int, Memory]()
        for side in dict.fromkeys(program.on_device):
            numbers = [number for number, on_device in enumerate(program.on_device) if on_device == side]
            arrays = [self._packed[number].compute(self._constants) for number in numbers]
            placed |= dict(zip(numbers, target.constants(arrays, side), strict=True))
        constants = [placed[number] for number in sorted(placed)]
        sizes = [tensor.bytes for tensor in (*program.inputs.values(), *program.outputs.values())]
        *self._tensors, arena = allocate(target.channel, [*sizes, program.arena])
        buffers = [*map(target.buffer, program.slots), *constants]
        self.device_bytes = sum(buffer.nbytes for buffer in buffers if buffer.on_device)
        bases = [*self._tensors, arena, *constants]
        self._steps = target.plan(self._cpu, program.steps, bases, buffers, program.scratch, program.flush_period)
        self._channel = target.channel
        self._write(self._inputs)

    def _write(self, arrays: Sequence[Array]) -> None:
        for memory, values in zip(self._tensors, arrays, strict=False):
            write(self._target.channel, memory, values)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The outputs for inputs of the program's types, both in its order."""
        steps, channel, outputs = self.steps, self._target.channel, self.program.outputs.values()
        self._inputs = inputs
        self._write([*inputs, *map(unwritten, outputs)])
        channel.add(Command.RUN_PLAN, steps.handle.number, 1)
        replies = [read(channel, memory) for memory in self._tensors[len(inputs) :]]
        return [reply().view(y.dtype.numpy).reshape(y.shape) for reply, y in zip(replies, outputs, strict=True)]

    def times(self, runs: int) -> Array:
        """The seconds of each of so many runs, by the device's clock."""
        return np.frombuffer(self._target.channel.add(Command.RUN_PLAN, self.steps.handle.number, runs)(), "<f8")
