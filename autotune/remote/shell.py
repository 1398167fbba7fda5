"""One `ssh` or `adb shell` process, and the conversation with `start.sh` that leaves the runner at its other end."""

import os
import re
import select
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress

from autotune.errors import AutotuneError, InputError
from autotune.remote.address import ADB, CONNECT_SECONDS, SSH, Address
from autotune.remote.runner import Build, runner_program, start_script

SILENT_SECONDS = CONNECT_SECONDS + 4
"""A runner speaks every second, so a link that has moved no byte for this long is lost."""
CLEANING_SECONDS = 5
SLOW_BUILD_SECONDS = 15
ANDROID_FOLDER = "/data/local/tmp"
_MOST_NOISE = 1 << 16  # bytes that a login may print
_CAUSES = {
    SSH: {
        "host key|host identification": "is not a host that ssh trusts; log in once with ssh, and check its host key",
        r"permission denied \(|authentication": "refused the key; add yours with ssh-copy-id, and load it with ssh-add",
        "could not resolve": "is not a name that can be found; check its spelling, or give its address",
    },
    ADB: {
        "unauthorized|authorizing": "has not authorised this computer; unlock it, and allow USB debugging",
        "permission": "cannot be opened by this user; add a udev rule for it, and join the group plugdev",
        "more than one": "could be any of several devices; take a serial from `adb devices`",
        "offline|connecting": "is offline; plug it in again, or run `adb reconnect`",
        "not found|no devices": "is not attached; check the cable, USB debugging, and the serial in `adb devices`",
    },
}
_OTHERWISE = {
    SSH: "cannot be reached; check that it is on, the host and the port, and that ssh can log in",
    ADB: "cannot be reached; check that `adb shell` works",
}
_FOLDER = {"unwritable": "cannot be written to", "full": "is full", "noexec": "does not let programs execute"}


class LinkLostError(AutotuneError):
    pass


class CannotStartError(InputError):
    """The device has the runner, and its system does not run it."""

    def __init__(self, message: str, build: Build) -> None:
        super().__init__(message)
        self.build = build


class Shell:
    def __init__(self, address: Address) -> None:
        self._address, self._folder, self._received = address, "", bytearray()
        self.bytes_moved = 0
        preferred = ANDROID_FOLDER if address.scheme == ADB else ""
        command = address.command(["sh", "-c", start_script(), "autotune", address.folder, preferred])
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (it lives as long as the process)
        # In a session of its own it has no terminal to ask for a password on, and outlives Ctrl-C to clean up.
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log, bufsize=0, start_new_session=True
        )
        assert self._process.stdin
        assert self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        os.set_blocking(self._input.fileno(), False)

    def start_runner(self, build: Build | None, note: Callable[[str], None]) -> Build:
        """With the build that suits the device, unless one is given."""
        try:
            self._folder = self._report()[1]
            machine, _, library = self._report()[1].partition(" ")
            build = build or Build.choose(self._address, machine, library)
            slow = threading.Timer(
                SLOW_BUILD_SECONDS, note, [f"the first build for {build.target} takes a minute or so"]
            )
            slow.start()
            try:
                program = runner_program(build)
            finally:
                slow.cancel()
            self.write(b"%d\n" % len(program))
            self._report()
            self.write(program)
            if (outcome := self._report())[0] == "ended":
                cause = _last_words(self.log()) or f"status {outcome[1]}"
                message = f"{self._address} cannot execute a program for {build.target} ({cause})"
                raise CannotStartError(f"{message}; check that its system is 64-bit Linux or Android", build)
            return build
        except LinkLostError:
            self.close(patience=0.5)
            raise _unreachable(self._address, self.log()) from None

    def _report(self) -> tuple[str, str]:
        """The script's next line, past whatever a login prints."""
        for _ in range(_MOST_NOISE):
            if b"\n" not in self._received:
                self._receive()
                continue
            line = self.read(self._received.index(b"\n") + 1).decode(errors="replace")
            if line.startswith("autotune ") and line.endswith("\r\n"):
                raise InputError(f"{self._address} forces a terminal, which garbles data; it needs Android 7 or later")
            if line.startswith("autotune "):
                word, _, rest = line.removeprefix("autotune ").strip().partition(" ")
                if word in ("unwritable", "full", "noexec"):
                    self.close()
                    raise _bad_folder(self._address, self._folder, word, self.log())
                if word in ("folder", "system", "ready", "started", "ended"):
                    return word, rest
        raise LinkLostError

    def log(self) -> str:
        """The end of what it wrote to standard error."""
        descriptor = self._log.fileno()
        return os.pread(descriptor, 4096, max(os.fstat(descriptor).st_size - 4096, 0)).decode(errors="replace")

    def _wait(self, descriptor: int, event: int) -> None:
        watcher = select.poll()
        watcher.register(descriptor, event)
        if not watcher.poll(1000 * SILENT_SECONDS):
            raise LinkLostError

    def _receive(self) -> None:
        self._wait(self._output.fileno(), select.POLLIN)
        if not (piece := os.read(self._output.fileno(), 1 << 16)):
            raise LinkLostError
        self._received += piece
        self.bytes_moved += len(piece)

    def read(self, count: int) -> bytes:
        while len(self._received) < count:
            self._receive()
        data = bytes(memoryview(self._received)[:count])
        del self._received[:count]
        return data

    def write(self, data: bytes | bytearray) -> None:
        rest = memoryview(data)
        try:
            while rest:
                self._wait(self._input.fileno(), select.POLLOUT)
                with suppress(BlockingIOError):
                    rest = rest[os.write(self._input.fileno(), rest) :]
        except (OSError, ValueError):  # the other end has gone, or this one is closed
            raise LinkLostError from None
        self.bytes_moved += len(data)

    def kill(self) -> None:
        if self._process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self, patience: float = CLEANING_SECONDS) -> None:
        """The end of its input tells the device to clean up, which it also sees if this process is killed."""
        self._input.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(patience)
        self.kill()
        self._process.wait()

    def discard(self) -> None:
        """Once nothing reads from it any more."""
        self.close()
        self._output.close()
        self._log.close()


def _last_words(log: str) -> str:
    lines = [line.strip().rstrip(".") for line in log.splitlines() if line.strip()]
    return lines[-1][:200] if lines else ""


def _unreachable(address: Address, log: str) -> InputError:
    """For a device whose shell never spoke: what ssh or adb said, as the cause and then the remedy."""
    causes = (cause for pattern, cause in _CAUSES[address.scheme].items() if re.search(pattern, log, re.IGNORECASE))
    cause, _, remedy = next(causes, _OTHERWISE[address.scheme]).partition("; ")
    return InputError(f"{address} {cause} ({_last_words(log) or 'no answer'}); {remedy}")


def _bad_folder(address: Address, folder: str, fault: str, log: str) -> InputError:
    cause = _FOLDER["full" if re.search("no space|quota", log, re.IGNORECASE) else fault]
    return InputError(f"the folder {folder} on {address} {cause}; name another, as in {address}/path/to/folder")
