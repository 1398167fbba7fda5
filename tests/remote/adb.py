"""A stand-in for `adb [-s SERIAL] shell COMMAND...`, whose phone is this machine. Its first argument is its settings.

As in adb's manual and protocol notes: the arguments are joined by spaces, unquoted, and given to the device's shell.
With a command there is no terminal, so bytes pass unchanged, standard error stays apart and the exit status comes back.
Before Android 7 a terminal is forced. When the client goes away the command's streams close.
"""

import json
import os
import resource
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

STATES = {
    "unauthorized": "device unauthorized.\nThis adb server's $ADB_VENDOR_KEYS is not set\n"
    "Otherwise check for a confirmation dialog on your device.",
    "offline": "device offline",
    "no permissions": "insufficient permissions for device",
}


def chosen_state(devices, serial):
    if serial is None and len(devices) != 1:
        sys.exit(f"adb: {'more than one device/emulator' if devices else 'no devices/emulators found'}")
    if serial is not None and serial not in devices:
        sys.exit(f"adb: device '{serial}' not found")
    return devices[serial or next(iter(devices))]


def pump(source, sink, change=bytes):
    with suppress(OSError), sink:
        while piece := os.read(source.fileno(), 4096):
            sink.write(change(piece))
            sink.flush()


def main(settings, arguments):
    serial, (verb, *words) = (arguments[1], arguments[2:]) if arguments[0] == "-s" else (None, arguments)
    if verb != "shell":
        sys.exit(f"adb: unknown command {verb}")
    if (state := chosen_state(settings["devices"], serial)) != "device":
        sys.exit(f"adb: {STATES[state]}")
    if "largest_file" in settings:
        resource.setrlimit(resource.RLIMIT_FSIZE, (settings["largest_file"],) * 2)
    command = ["sh", "-c", " ".join(words).replace("/data/local/tmp", settings["tmp"])]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    shell = subprocess.Popen(command, env=settings["environment"], cwd="/", start_new_session=True, **pipes)
    threading.Thread(target=pump, args=(sys.stdin, shell.stdin), daemon=True).start()
    is_old = settings.get("android", 14) < 7
    pump(shell.stdout, sys.stdout.buffer, (lambda piece: piece.replace(b"\n", b"\r\n")) if is_old else bytes)
    os._exit(shell.wait())


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()), sys.argv[2:])
