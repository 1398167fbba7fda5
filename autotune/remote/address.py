"""A device's name: `ssh://[user@]host[:port]` or `adb://SERIAL`, then `[/folder][?opencl-library=PATH][#cpu]`."""

import os
import re
import shlex
import shutil
from dataclasses import dataclass
from urllib.parse import quote, unquote

from autotune.errors import InputError

SSH, ADB = "ssh", "adb"
CONNECT_SECONDS = 8

_NAME = re.compile(r"(\w+)://([^/?#]*)(/[^?#]*)?(?:\?opencl-library=([^#]+))?(?:#(.*))?", re.DOTALL)
# ssh hands the user and the host to a shell in ProxyCommand and Match, and would take a leading - for an option.
_LOGIN = re.compile(r"(?:(\w[\w.@+-]*)@)?(?:(\w[\w.-]*)|\[([0-9a-fA-F:.]+(?:%[\w.-]+)?)\])(?::(\d{1,5}))?", re.ASCII)
_INSTALL = {SSH: "install OpenSSH's client (apt install openssh-client)", ADB: "install it (apt install adb)"}


def is_remote(device: object) -> bool:
    return isinstance(device, str) and ("://" in device or device.strip().lower().partition(":")[0] in (SSH, ADB))


def with_library(device: str, library: str) -> str:
    if not is_remote(device):
        raise InputError("--opencl-library is for ssh:// and adb:// devices; on this machine set OCL_ICD_VENDORS")
    name, mark, part = device.partition("#")
    return f"{name.partition('?')[0]}?opencl-library={quote(library)}{mark}{part}"


@dataclass(frozen=True)
class Address:
    scheme: str
    place: str
    """The login, or the serial."""
    folder: str = ""
    library: str = ""
    part: str = ""
    """`cpu`, `opencl` or `opencl:N`; empty for the CPU and whatever OpenCL device there is."""

    def __str__(self) -> str:
        return f"{self.scheme}://{self.place}"

    @staticmethod
    def parse(text: str) -> "Address":
        match = _NAME.fullmatch(text.strip())
        if not match or match[1].lower() not in (SSH, ADB) or not unquote(text).isprintable():
            raise InputError(f"malformed device {text!r}; write ssh://user@host[:port] or adb://SERIAL")
        scheme, place, part = match[1].lower(), match[2], (match[5] or "").lower()
        if scheme == SSH and not ((login := _LOGIN.fullmatch(place)) and 0 < int(login[4] or 22) < 2**16):
            raise InputError(f"{place!r} is not a user, a host and a port; write ssh://user@host[:port]")
        if place.startswith("-"):
            raise InputError(f"{place!r} is not a serial; `adb devices` lists them")
        if not re.fullmatch(r"(auto|cpu|opencl(:\d+)?)?", part):
            raise InputError(f"a device has no part {part!r}; end its name in #cpu, #opencl or #opencl:N")
        folder = re.sub(r"^/~(?=/|$)", ".", unquote(match[3] or "")).rstrip("/")  # a login starts at home
        return Address(scheme, place, folder, unquote(match[4] or ""), part)

    def command(self, arguments: list[str]) -> list[str]:
        """The command line that runs a program on the device. Its shell sees every argument quoted."""
        variable = f"AUTOTUNE_{self.scheme.upper()}"
        try:
            program = shlex.split(os.environ.get(variable, "")) or [self.scheme]
        except ValueError:
            raise InputError(f"{variable} has an unclosed quote; correct it") from None
        if not shutil.which(program[0]):
            raise InputError(f"cannot find {program[0]}; {_INSTALL[self.scheme]}, or name it in {variable}")
        if self.scheme == ADB:
            return [*program, *["-s", unquote(self.place)] * bool(self.place), "shell", shlex.join(arguments)]
        login = _LOGIN.fullmatch(self.place)
        assert login
        user, name, number, port = login.groups()
        options = ["-T", "-o", "BatchMode=yes", "-o", f"ConnectTimeout={CONNECT_SECONDS}"]
        options += [*["-l", user] * bool(user), *["-p", port] * bool(port)]
        return [*program, *options, "--", name or number, shlex.join(arguments)]
