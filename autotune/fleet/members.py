"""What a worker says of itself, and which workers would disturb each other's timings."""

import hashlib
import json
import os
import socket
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from autotune.backends.backend import described_device
from autotune.backends.machine import Machine
from autotune.cache.client import is_loopback
from autotune.paths import DATA
from autotune.plugins import GROUP
from autotune.remote.address import SSH, Address, is_remote


@cache
def release() -> str:
    """A digest of all the code. Work travels as pickles, and a time holds only for the kernel that was timed."""
    plugins = sorted((entry.value, entry.dist and entry.dist.version) for entry in entry_points(group=GROUP))
    total = hashlib.sha256(repr(plugins).encode())
    sources = {Path(__file__).parents[1]: ".py", DATA / "kernels": ".c .h .cl", DATA / "search_spaces": ".yaml"}
    for folder, suffixes in sources.items():
        for path in sorted(path for path in folder.rglob("*") if path.suffix in suffixes.split()):
            total.update(path.read_bytes())
    return total.hexdigest()[:16]


def _this_computer() -> str:
    """Containers have names of their own, but share their kernel's boot and its cores."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return socket.gethostname()


def _machine_at(address: Address, host: str) -> str:
    if address.scheme != SSH:
        return f"{address} on {host}"
    name = urlsplit(str(address)).hostname or ""
    return host if is_loopback(name) else name


@dataclass(frozen=True)
class Member:
    name: str
    machine: Machine
    measures_on: str
    """A computer, a board or a phone."""
    host: str
    """The computer on which it compiles."""
    release: str

    @staticmethod
    def here(device: str, machine: Machine, named: str | None) -> "Member":
        address = Address.parse(device) if is_remote(device) else None
        host = _this_computer() if address else named or _this_computer()
        name = f"{socket.gethostname()}/{os.getpid()}" + (f" ({address})" if address else "")
        return Member(name, machine, named or (_machine_at(address, host) if address else host), host, release())

    def disturbs(self, other: "Member") -> bool:
        """Two boards on one host do not: nothing is timed on the host."""
        return self.measures_on in (other.measures_on, other.host) or self.host == other.measures_on

    def to_json(self) -> str:
        devices = {backend: device.description for backend, device in self.machine.devices.items()}
        return json.dumps({**vars(self), "machine": devices})

    @staticmethod
    def from_json(text: str) -> "Member":
        fields = json.loads(text)
        devices: list[Any] = list(map(described_device, fields["machine"].values()))
        return Member(fields["name"], Machine(*devices), fields["measures_on"], fields["host"], fields["release"])
