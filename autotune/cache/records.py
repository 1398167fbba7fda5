"""The things that a cache holds. Data only."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Key(NamedTuple):
    """What a decision is for. The compiler, the driver and the list of candidates are not part of it."""

    device: str
    cores: str
    problem: str


@dataclass(frozen=True)
class Record:
    """One measured way to run a problem. A key's records are kept in order, the winner first."""

    family: str
    config: dict[str, Any]
    time_ms: float
    spread: float
    source: str
    """A digest of the kernel's source and the compiler or driver. Where it differs today, the record is stale."""


@dataclass(frozen=True)
class Trial:
    """A configuration that was tried, so that a resumed search neither repeats nor forgets it."""

    family: str
    config: dict[str, Any]
    cost: float | None
    """Its time as a multiple of the default's; None for a failure."""
    failure: str
    source: str


@dataclass(frozen=True)
class Link:
    """The measured cost of using a device from the host, in milliseconds."""

    upload_ms: float
    download_ms: float
    upload_ms_per_mib: float
    download_ms_per_mib: float
    launch_ms: float
    """Of one more queued kernel. Kernels' own records include it."""
    wait_ms: float
    """Of waiting for the queue, which the host must do before it reads a result."""

    def upload(self, floats: int) -> float:
        return self.upload_ms + self.upload_ms_per_mib * floats / 2**18

    def download(self, floats: int) -> float:
        return self.download_ms + self.download_ms_per_mib * floats / 2**18 + self.wait_ms


@dataclass(frozen=True)
class Job:
    """The state of tuning one model on one machine."""

    name: str
    spent_seconds: float = 0
    finished_budget: float | None = None
    """The budget of the last run if it finished; None if it was interrupted."""
    sources: str = ""
    """A digest of the kernels, the toolchain and the spaces that it finished with."""
    report: dict[str, Any] = field(default_factory=dict)
