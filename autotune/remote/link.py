"""Frames to and from a runner's workers, over a link that is opened again when it drops."""

import itertools
import struct
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue

from autotune.errors import InputError
from autotune.remote.address import Address
from autotune.remote.runner import Build
from autotune.remote.shell import CLEANING_SECONDS, CannotStartError, LinkLostError, Shell

RECONNECT_SECONDS = 30
BEAT_SECONDS = 5
_LARGE = 1 << 17  # bytes

# As in runner.h.
_FRAME, _MAGIC, _WORKERS = struct.Struct("<4IdqQ"), 0x7E4A9C01, 8
_BEAT, _REQUEST, _STOP = range(3)
DONE, FAILED, CRASHED, EXITED, HUNG = range(1, 6)


@dataclass(frozen=True)
class Answer:
    serial: int
    kind: int
    seconds: float
    detail: int
    content: bytes


class Link:
    """One life of a runner. Each worker may be used from a thread of its own."""

    def __init__(self, shell: Shell) -> None:
        self.shell, self._writing, self._serials = shell, threading.Lock(), itertools.count(1)
        self._answers = [SimpleQueue[Answer | None]() for _ in range(_WORKERS)]
        self.lost = threading.Event()
        self.requests, self.carried, self.waited = 0, 0, 0.0
        """The last two are the bytes of the large requests, and the seconds that those spent on the way."""
        self._threads = [threading.Thread(target=target, daemon=True) for target in (self._listen, self._beat)]
        for thread in self._threads:
            thread.start()

    def _listen(self) -> None:
        with suppress(LinkLostError, OSError):
            while True:
                magic, kind, worker, serial, seconds, detail, size = _FRAME.unpack(self.shell.read(_FRAME.size))
                if magic != _MAGIC:
                    break
                if kind != _BEAT:
                    self._answers[worker].put(Answer(serial, kind, seconds, detail, self.shell.read(size)))
        self._lose()

    def _lose(self) -> None:
        self.lost.set()
        for answers in self._answers:
            answers.put(None)

    def _beat(self) -> None:
        with suppress(LinkLostError):
            while not self.lost.wait(BEAT_SECONDS):
                self._send(_BEAT)

    def _send(self, kind: int, worker: int = 0, seconds: float = 0, content: bytes | bytearray = b"") -> int:
        with self._writing:
            serial = next(self._serials)
            if self.lost.is_set():
                raise LinkLostError
            try:
                self.shell.write(_FRAME.pack(_MAGIC, kind, worker, serial, seconds, 0, len(content)) + content)
            except BaseException:  # also Ctrl-C: after half a frame, nothing more can be understood
                self._lose()
                raise
            return serial

    def request(self, worker: int, seconds: float, commands: bytes | bytearray) -> Answer:
        started, serial = time.monotonic(), self._send(_REQUEST, worker, seconds, commands)
        self.requests += 1
        while answer := self._answers[worker].get():
            if answer.serial == serial:  # others answer requests that were interrupted
                if len(commands) > _LARGE:
                    self.carried += len(commands)
                    self.waited += time.monotonic() - started - answer.seconds
                return answer
        raise LinkLostError

    def stop(self, worker: int) -> None:
        with suppress(LinkLostError):
            self._send(_STOP, worker)

    def close(self, patience: float) -> None:
        self._lose()
        self.shell.close(patience)
        for thread in {*self._threads} - {threading.current_thread()}:  # the collector may call from any thread
            thread.join()
        self.shell.discard()


class Connection:
    """The device is clean once this is closed or collected, or its process has ended."""

    def __init__(self, address: Address, note: Callable[[str], None]) -> None:
        self.address, self.note, self._lock = address, note, threading.Lock()
        self._failure: InputError | None = None
        try:
            self._open(None)
        except CannotStartError as error:
            if error.build.lacks:
                raise
            self._open_static(error)

    def _open(self, build: Build | None) -> None:
        shell = Shell(self.address)
        try:
            self.build: Build = shell.start_runner(build, self.note)
        except BaseException:
            shell.discard()
            raise
        self._link = Link(shell)
        self._finish = weakref.finalize(self, self._link.close, CLEANING_SECONDS)

    def close(self) -> None:
        """For good: after Ctrl-C, other threads must not connect again."""
        self._failure = InputError(f"the link to {self.address} is closed; run the command again")
        self._finish()

    @property
    def seconds_per_byte(self) -> float:
        return self._link.waited / max(self._link.carried, 1)

    def _open_static(self, error: CannotStartError) -> None:
        """A 64-bit kernel under a 32-bit system, for one, runs only a program that needs no library."""
        lacks = f"it cannot start a program for {error.build.target}; use a system with a 64-bit C library"
        try:
            self._open(Build.static(error.build.target.partition("-")[0], lacks))
        except InputError:
            raise error from None

    def link(self) -> Link:
        """The live one."""
        with self._lock:
            if self._link.lost.is_set() and not self._failure:
                self._reconnect()
            if self._failure:
                raise self._failure
            return self._link

    def _reconnect(self) -> None:
        self._finish.detach()
        self.note(f"the link to {self.address} dropped; connecting again")
        self._link.close(patience=1)
        ends, pause = time.monotonic() + RECONNECT_SECONDS, 0.25
        while not self._failure:
            try:
                self._open(self.build)
                return
            except InputError as error:
                if time.monotonic() + pause > ends:
                    cause = str(error).rpartition("; ")[0]
                    self._failure = InputError(
                        f"the link dropped, and {cause}; once it is back, the same command resumes"
                    )
                    return
            time.sleep(pause)
            pause = min(2 * pause, 3)
