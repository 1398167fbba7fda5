"""Turns what ssh, adb and the device's shell said into one line: the cause, then the remedy."""

import re

from autotune.errors import InputError
from autotune.remote.address import ADB, SSH, Address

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


def last_words(log: str) -> str:
    lines = [line.strip().rstrip(".") for line in log.splitlines() if line.strip()]
    return lines[-1][:200] if lines else ""


def unreachable(address: Address, log: str) -> InputError:
    """For a device whose shell never spoke."""
    causes = (cause for pattern, cause in _CAUSES[address.scheme].items() if re.search(pattern, log, re.IGNORECASE))
    cause, _, remedy = next(causes, _OTHERWISE[address.scheme]).partition("; ")
    return InputError(f"{address} {cause} ({last_words(log) or 'no answer'}); {remedy}")


def bad_folder(address: Address, folder: str, fault: str, log: str) -> InputError:
    cause = _FOLDER["full" if re.search("no space|quota", log, re.IGNORECASE) else fault]
    return InputError(f"the folder {folder} on {address} {cause}; name another, as in {address}/path/to/folder")
