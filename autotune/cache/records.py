"""The things that a cache holds. Data only."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from autotune.ops.formats import PRECISIONS

NO_SITE = "-"
"""In a plan from format 1, whose layers go by their position."""


def now() -> str:
    """As text that sorts by time."""
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


class Key(NamedTuple):
    """What a decision is for. The compiler, the driver and the list of candidates are not part of it."""

    device: str
    cores: str
    problem: str


class ModelKey(NamedTuple):
    model: str
    """A digest of the graph without its weights and names."""
    machine: str
    threads: int
    placement: str

    @property
    def devices(self) -> list[str]:
        return machine_parts(self.machine)[0]

    @property
    def precision(self) -> str:
        return machine_parts(self.machine)[1]


def machine_parts(machine: str) -> tuple[list[str], str]:
    """Its devices' keys, and its precision."""
    *devices, last = machine.split("+")
    return (devices, last) if last in PRECISIONS else ([*devices, last], "fp32")


class LossKey(NamedTuple):
    """What `choose` would have answered for a problem, had the cache not held it."""

    device: str
    cores: str
    problem: str
    origin: str


@dataclass(frozen=True)
class Record:
    """One measured way to run a problem. A key's records are kept in order, the winner first."""

    family: str
    config: dict[str, Any]
    time_ms: float
    """0 where it was timed only on a busy machine."""
    spread: float
    source: str
    """Digests of the code and of the compiler or driver, which `families.fingerprint` writes and judges."""
    place: int = field(default=0, compare=False)
    """In the ranking that it was measured for. Only places compare fairly: times drift from one tune to the next."""
    date: str = field(default="", compare=False)


@dataclass(frozen=True)
class Pin:
    """A user's decision, which no measurement overrules. A removed pin stays, with no family, so that merging an
    older file cannot bring it back."""

    family: str
    config: dict[str, Any]
    date: str = field(default_factory=now)


@dataclass(frozen=True)
class StoredLayer:
    family: str
    """With its backend, as in `cpu/pointwise`."""
    config: dict[str, Any]
    source: str
    site: str = NO_SITE


@dataclass(frozen=True)
class StoredPlan:
    layers: tuple[StoredLayer, ...]
    declined: tuple[str, ...]
    """The kinds of fusion that are left out at any site that `fusions` does not name."""
    cores: str
    flush_period: int
    date: str = field(default_factory=now)
    in_fp32: tuple[int, ...] = ()
    """Of a plan in fp16, those of `layers` that keep full precision."""
    fusions: dict[str, str] = field(default_factory=dict)
    """The alternative at each site."""
    weights: str = ""
    """Of a plan in narrow numbers, a checksum of the weights that its error was measured with."""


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
class TransferCosts:
    """The measured cost of using a device from the host, in milliseconds."""

    upload_ms: float
    download_ms: float
    upload_ms_per_mib: float
    download_ms_per_mib: float
    launch_ms: float
    """Of one more queued kernel. Kernels' own records include it."""
    wait_ms: float
    """Of waiting for the queue, which the host does once for a run of layers on the device. No record includes it."""
    date: str = field(default_factory=now, compare=False)

    def upload(self, size: int) -> float:
        """Of so many bytes."""
        return self.upload_ms + self.upload_ms_per_mib * size / 2**20

    def download(self, size: int) -> float:
        return self.download_ms + self.download_ms_per_mib * size / 2**20


@dataclass(frozen=True)
class Job:
    """The state of tuning one model on one machine."""

    name: str
    spent_seconds: float = 0
    finished_budget: float | None = None
    """The budget of the last run if it finished; None if it was interrupted."""
    sources: str = ""
    """A digest of the kernels and the toolchain that it ran with."""
    request: str = ""
    """A digest of the user's spaces, limits and pins."""
    report: dict[str, Any] = field(default_factory=dict)
    interval_ms: float = 0
    """Its plans were judged at one run in this time; 0 is back to back."""
    history: list[list[Any]] = field(default_factory=list)
    """As the search went: seconds, trials, and for each backend its layers' time as a share of the defaults'."""
    date: str = field(default="", compare=False)
