"""Memory on a device, and getting values there in few bytes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from autotune.native.memory import LINE
from autotune.ops import Array
from autotune.remote.channel import Channel, Command, Handle

_LEVELS = 256
_FEW = 4 * _LEVELS  # so few values are sent as they are
_PIECE = 1 << 21  # words


@dataclass(frozen=True)
class Memory:
    """A part of a block of host memory, or a whole OpenCL buffer."""

    handle: Handle
    offset: int
    nbytes: int
    on_device: bool = False

    @property
    def place(self) -> tuple[int, int]:
        return self.handle.number, self.offset


def few_valued(values: Array, reserved: Sequence[int]) -> Array:
    """Random values, each replaced by one of some 250 of them. Those differ in their lowest byte, also from the
    `reserved` bits, so that any rearrangement of the array, such as packed weights, is sent as one byte a value."""
    if values.size <= _FEW or values.dtype != np.float32:
        return values
    bits = values.view(np.uint32)
    codes = np.setdiff1d(np.arange(_LEVELS), np.array(reserved) % _LEVELS).astype(np.uint32)
    levels = bits.ravel()[: len(codes)] >> 8 << 8 | codes
    return levels.view(np.float32)[(bits * np.uint32(2654435761) >> 16) % len(codes)]


def allocate(channel: Channel, sizes: Sequence[int]) -> list[Memory]:
    """Zeroed, one after another on cache lines, as a session lays them out."""
    if not sizes:
        return []
    block, ends = Handle(channel), np.cumsum([0, *(-(-size // LINE) * LINE for size in sizes)]).tolist()
    channel.add(Command.NEW_BLOCK, block.number, ends[-1])
    return [Memory(block, offset, size) for offset, size in zip(ends, sizes, strict=False)]


def write(channel: Channel, memory: Memory, values: Array) -> None:
    data = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
    words = data[: len(data) // 4 * 4].view(np.uint32)
    if rest := data[words.nbytes :].tobytes():
        channel.add(Command.WRITE_BYTES, memory.handle.number, memory.offset + words.nbytes, data=rest)
    for start in range(0, len(words), _PIECE):
        bits, place = words[start : start + _PIECE], (memory.handle.number, memory.offset + 4 * start)
        if (bits == bits[0]).all():
            channel.add(Command.WRITE_SAME, *place, len(bits), int(bits[0]))
        elif len(bits) > _FEW and _indexed(bits[len(bits) // 2 :][:_FEW]) and (indexed := _indexed(bits)):
            channel.add(Command.WRITE_INDEXED, *place, data=indexed)
        else:
            channel.add(Command.WRITE_BYTES, *place, data=bits.tobytes())


def _indexed(bits: Array) -> bytes:
    """Nothing unless the lowest byte tells the values apart."""
    indices, levels = bits.astype(np.uint8), np.zeros(_LEVELS, np.uint32)
    levels[indices] = bits
    return levels.tobytes() + indices.tobytes() if np.array_equal(levels[indices], bits) else b""


def read(channel: Channel, memory: Memory) -> Callable[[], Array]:
    reply = channel.add(Command.READ_BYTES, *memory.place, memory.nbytes)
    return lambda: np.frombuffer(reply(), np.uint8).copy()


def new_buffer(channel: Channel, size: int, contents: Memory | None = None) -> Memory:
    buffer = Handle(channel)
    channel.add(Command.NEW_BUFFER, buffer.number, size, *contents.place if contents else ())
    return Memory(buffer, 0, size, on_device=True)
