"""Commands for one worker of a runner. They queue up, and cross the link together when a result is needed."""

import math
import signal
import struct
import weakref
from collections import deque
from collections.abc import Callable
from enum import IntEnum

from autotune.native.library import DeviceError
from autotune.remote.link import CRASHED, DONE, EXITED, HUNG, Answer, Link

MOST_QUEUED = 16 << 20  # bytes; the worker holds a whole request in memory
LONGEST = 86400.0

Command = IntEnum(
    "Command",
    "DESCRIBE_PROCESSOR DESCRIBE_OPENCL OPEN_QUEUE NEW_POOL LOAD_LIBRARY BUILD_PROGRAM PROGRAM_BINARY "
    "NEW_BLOCK NEW_BUFFER NEW_PLAN SET_RING RELEASE_OBJECTS WRITE_BYTES WRITE_INDEXED "
    "WRITE_SAME READ_BYTES RUN_PLAN VERIFY_PLAN PROBE_PLANS TIME_PLANS PROFILE_PLAN READY_PLAN TRACE_PLAN",
    start=0,
)
"""The functions of `kernels/runner/commands.c`, which documents their arguments."""


class RunnerTimeoutError(DeviceError):
    pass


class Handle:
    """A block, a buffer or a plan on the device, which is released with this object, before those that it `uses`."""

    def __init__(self, channel: "Channel", uses: object = None) -> None:
        self.number, self._uses = channel.numbers(1), uses
        weakref.finalize(self, channel.released.append, self.number).atexit = False


class Channel:
    """One life of a worker. After any error it is of no more use."""

    def __init__(self, link: Link, worker: int) -> None:
        self.link, self._worker = link, worker
        self._queued, self._replies, self._next = bytearray(), list[list[bytes]](), 0
        self.released: deque[int] = deque()
        self.seconds_left = math.inf
        """Of the device's own time. What the link takes does not count."""

    def numbers(self, count: int) -> int:
        """The first of so many new ones."""
        self._next += count
        return self._next - count

    def add(self, command: Command, *words: int, data: bytes = b"") -> Callable[[], bytes]:
        """Returns the function that waits for the command's reply."""
        if len(self._queued) > MOST_QUEUED:
            self.flush()
        if self.released:
            self._append(Command.RELEASE_OBJECTS, *(self.released.popleft() for _ in range(len(self.released))))
        reply = self._append(command, *words, data=data)

        def result() -> bytes:
            if not reply:
                self.flush()
            return reply[0]

        return result

    def _append(self, command: Command, *words: int, data: bytes = b"") -> list[bytes]:
        self._queued += struct.pack(f"<{3 + len(words)}q", command, len(words), len(data), *words)
        self._queued += data
        self._queued += bytes(-len(data) % 8)
        self._replies.append([])
        return self._replies[-1]

    def flush(self) -> None:
        if not self._queued:
            return
        queued, replies, self._queued, self._replies = self._queued, self._replies, bytearray(), []
        answer, start = self.link.request(self._worker, min(self.seconds_left, LONGEST), queued), 0
        self.seconds_left -= answer.seconds
        if answer.kind != DONE:
            raise _failure(answer)
        for reply in replies:
            (size,) = struct.unpack_from("<Q", answer.content, start)
            reply.append(answer.content[start + 8 : start + 8 + size])
            start += 8 + size + -size % 8

    def close(self) -> None:
        self.link.stop(self._worker)


def _failure(answer: Answer) -> DeviceError:
    if answer.kind == HUNG:
        return RunnerTimeoutError(f"hung: no result within {answer.seconds:.3g} s")
    if answer.kind == EXITED:
        return DeviceError(f"exited with status {answer.detail}")
    if answer.kind == CRASHED:
        names = {int(number): number.name for number in signal.Signals}
        return DeviceError(f"crashed ({names.get(answer.detail, answer.detail)})")
    return DeviceError(answer.content.decode(errors="replace"))
