"""The bodies of requests and answers. The OpenAPI description is made from them."""

from dataclasses import fields
from functools import reduce
from operator import or_
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, create_model

from autotune.backends.backend import backend_named, backend_names
from autotune.backends.cpu.device import FEATURES, INSTRUCTION_SETS
from autotune.cache.records import NO_SITE, now
from autotune.ops.formats import PRECISIONS
from autotune.service import limits

DEVICE_KEY = f"({'|'.join(backend_names())})-[0-9a-f]{{16}}"

Text = Annotated[str, Field(max_length=256)]
Word = Annotated[str, Field(pattern=r"^[A-Za-z0-9_./+-]{1,160}$")]
_DATE = r"^(|-|[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:.]{8,15}Z)$"
Date = Annotated[str, Field(pattern=_DATE)]
DeviceKey = Annotated[str, Field(pattern=f"^{DEVICE_KEY}$")]
_NARROW = "fp16|bf16|tf32"
_CORES = rf"^(|{_NARROW}|[1-9][0-9]{{0,3}}(/({_NARROW})|@[0-9]{{1,4}}(,[0-9]{{1,4}})*)?)$"
Cores = Annotated[str, Field(pattern=_CORES, max_length=4096)]
LongText = Annotated[str, Field(max_length=limits.PROBLEM_CHARACTERS)]
ProblemText = Annotated[LongText, Field(examples=["matmul 67x512x8691"])]
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
Amount = Annotated[float, Field(ge=0, le=1e12)]
Count = Annotated[int, Field(ge=0, le=1 << 40)]
Positive = Annotated[int, Field(ge=1, le=1 << 40)]
Threads = Annotated[int, Field(ge=1, le=9999)]
Config = Annotated[dict[str, int | str], Field(max_length=64)]
Placement: TypeAlias = Literal["auto", *backend_names()]  # type: ignore[valid-type]
Precision: TypeAlias = Literal[*PRECISIONS]  # type: ignore[valid-type]
Attribute = bool | int | float | str | list[int | float]


class Message(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)


class Error(Message):
    detail: str = Field(description="One line: the cause, then the remedy.")


class Health(Message):
    status: Literal["ok"]
    version: str


class Query(Message):
    """Any other field is an attribute of the operator, like a keyword of `picker.choose`."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Attribute]

    op: Text = Field(examples=["matmul"])
    shape: list[int] | list[list[int]] | LongText = Field(
        description="Numbers, a list of them for each operand, or the text that `autotune inspect` prints.",
        examples=[[67, 512, 8691]],
    )
    attributes: dict[str, Attribute] = Field({}, description="The operator's attributes, if not as fields.")
    device: Text | None = Field(
        None, description="A key or name from /v1/devices. `auto` (the default), `cpu` and `opencl` are the server's."
    )
    threads: Threads | None = Field(None, description="Default: the count that the cache knows most about.")
    placement: Placement = "auto"
    precision: Precision = Field("fp32", description="Only `fp16` on OpenCL narrows it. On a CPU, give `arithmetic`.")
    resident: bool = Field(False, description="Rank backends without the copies to and from the device.")


class Choice(Message):
    backend: str
    family: str
    config: dict[str, Any]
    time_ms: float | None = Field(description="Measured, or scaled from the nearest shape.")
    origin: Literal["exact", "stale", "near-shape", "near-device", "default"]
    expected_loss: float | None = Field(description="The share by which such a pick has been slower than a tuned one.")
    pinned: bool
    device: str = Field(description="The key of the device that it runs on.")
    problem: str = Field(description="What a tune has to measure to make it exact.")


class HeldDevice(Message):
    key: str
    name: str
    backend: str
    kind: str
    summary: str
    problems: dict[str, int] = Field(description="How many are tuned, by `cores`.")


class Devices(Message):
    devices: list[HeldDevice]


_BY_TYPE: dict[Any, Any] = {str: Text, int: Count, bool: bool, tuple[int, ...]: list[Count]}
_BY_NAME = {
    **dict.fromkeys(("l1_bytes", "l2_bytes", "compute_units", "max_group"), Positive),
    "threads": Threads,
    "instruction_set": Literal[*INSTRUCTION_SETS],
    "features": Annotated[list[Annotated[str, Field(pattern=f"^({'|'.join(FEATURES)})$")]], Field(max_length=16)],
    "clusters": Annotated[list[Annotated[list[Count], Field(min_length=1)]], Field(max_length=16)],
    "target": Annotated[str, Field(pattern=r"^[a-z0-9_]+(-[a-z0-9_.]+){1,3}$", max_length=80)],
    "max_group_sizes": Annotated[list[Positive], Field(min_length=3, max_length=8)],
}


def _description(backend: str) -> type[Message]:
    """`Device.description`, from the fields of the backend's devices. Features, flags and keywords are optional."""
    device = backend_named(backend).device_type
    own: dict[str, Any] = {"backend": (Literal[backend], ...), "kind": (Literal[getattr(device, "kind", "")], ...)}
    for field in (field for field in fields(device) if field.name not in device.local_fields):
        is_optional = field.kw_only or isinstance(field.default, bool)
        default: Any = field.default if is_optional else [] if field.name == "features" else ...
        own[field.name] = _BY_NAME.get(field.name) or _BY_TYPE.get(field.type, field.type), default
    return create_model(f"{backend.title()}Description", __base__=Message, date=(Date, ""), **own)


Description: Any = reduce(or_, map(_description, backend_names()))


class DeviceEntry(Message):
    device: DeviceKey
    description: Description = Field(discriminator="backend")


class _Dated(Message):
    # Before 2.11.1, pydantic cannot merge a field that has a factory with one in `Annotated`.
    date: str = Field(
        default_factory=now, pattern=_DATE, description="UTC. Of two entries for one thing the later holds."
    )


class LinkEntry(_Dated):
    device: DeviceKey
    upload_ms: Amount
    download_ms: Amount
    upload_ms_per_mib: Amount
    download_ms_per_mib: Amount
    launch_ms: Amount
    wait_ms: Amount


class _OfProblem(Message):
    device: DeviceKey
    cores: Cores = Field(description="A CPU's thread count; for OpenCL empty, or `fp16`.")
    problem: ProblemText


class RecordEntry(_Dated, _OfProblem):
    family: Word
    config: Config
    time_ms: Amount
    spread: Amount = 0
    source: Word = Field(description="Digests of the kernel's source and of the compiler or driver.")
    place: int = Field(0, ge=0, le=9, description="In its ranking; 0 is the winner.")


class PinEntry(_Dated, _OfProblem):
    family: Word | Literal[""] = Field(description="Empty for a pin that was removed.")
    config: Config


class LossEntry(_OfProblem):
    origin: Literal["stale", "near-shape", "near-device", "default"]
    loss: Amount


class GraphEntry(Message):
    model: Digest
    lines: list[Annotated[str, Field(pattern=r"^[ -~]+$")]] = Field(min_length=1)


class _OfModel(Message):
    model: Digest
    machine: Annotated[str, Field(pattern=rf"^{DEVICE_KEY}(\+{DEVICE_KEY})?(\+({'|'.join(PRECISIONS[1:])}))?$")]
    threads: Threads
    placement: Placement


class Layer(Message):
    family: Word
    config: Config
    source: Word
    site: Word = Field(NO_SITE, description="Its id. With none, the layers go by their position.")


class PlanEntry(_Dated, _OfModel):
    layers: list[Layer]
    declined: list[Word]
    cores: Cores
    flush_period: Count
    in_fp32: list[Count] = []
    fusions: dict[Word, Word] = Field({}, description="The alternative at each site. Others go by `declined`.")
    weights: Digest | Literal[""] = Field("", description="A plan in narrow numbers holds only for this checksum.")


class JobEntry(_Dated, _OfModel):
    name: LongText
    spent_seconds: Amount
    finished_budget: Amount | None
    sources: Text
    request: Text
    report: dict[str, Any]
    interval_ms: Amount
    history: list[Annotated[tuple[Amount, Count, dict[str, Amount]], Field(strict=False)]]


class Results(Message):
    """Decisions, in the tables of a cache. Each device must be in the server's cache, or in `devices`."""

    devices: list[DeviceEntry] = []
    links: list[LinkEntry] = []
    records: list[RecordEntry] = []
    pins: list[PinEntry] = []
    losses: list[LossEntry] = []
    graphs: list[GraphEntry] = []
    plans: list[PlanEntry] = []
    jobs: list[JobEntry] = []


class Stored(Message):
    changed: int = Field(description="Entries that are new or changed, and on the disk.")


class Miss(Message):
    problem: ProblemText
    device: Text | None = Field(None, description="As for /v1/choose, or a key in this report's `devices`.")
    cores: Cores | None = Field(None, description="Default: those that /v1/choose answers for.")
    calls: Positive = 1
    reason: Text = ""


class MissReport(Message):
    misses: list[Miss] = Field(max_length=limits.REPORTED_MISSES)
    devices: list[DeviceEntry] = Field([], max_length=16, description="Those that the cache may not have yet.")


class Reported(Message):
    queued: int = Field(description="Those that the server cannot answer either.")


class QueuedMiss(Message):
    device: str
    cores: str
    problem: str
    name: str = Field(description="The device's.")
    calls: int
    reason: str


class Queue(Message):
    misses: list[QueuedMiss]


class Removed(Message):
    removed: int
