"""A device's identity and limits as plain data, so that it can be planned and compiled for when it is not attached."""

import hashlib
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, ClassVar, Self

from autotune.memo import cached_property

CPU = "cpu"
"""The backend that every machine has. Inputs and outputs lie in its memory, and a layer is its own unless another is
measured to be faster."""


def digest(*parts: object) -> str:
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()[:16]


def driver_digest(driver: str) -> str:
    return digest(driver)[:8]


class Device:
    """Each backend has a frozen dataclass of it."""

    backend: ClassVar[str]
    resembles_by: ClassVar[str] = "kind"
    """The field that another device must share, for its winners to be better than the defaults here."""
    local_fields: ClassVar[tuple[str, ...]] = ()
    """Those that mean nothing on another machine."""
    precision = "fp32"
    """The narrowest format that its plans may use."""

    if TYPE_CHECKING:
        __dataclass_fields__: ClassVar[dict[str, Any]]
        name: str
        kind: str
        """CPU, GPU or accelerator."""
        driver: str
        """Or the compiler: what can change under a measurement."""
        separate: bool
        """Whether it has memory of its own, so that tensors have to be copied to it."""

    @cached_property
    def key(self) -> str:
        """Names the hardware in a cache, and begins with the backend's name and a hyphen."""
        return f"{self.backend}-{digest(self.name)}"

    @property
    def driver_build(self) -> str:
        """All that tells one driver from the next. The first release knew a driver by `driver` alone."""
        return self.driver

    @property
    def core_set(self) -> str:
        """Part of a decision's key, where the best split depends on the cores that share the work."""
        return ""

    @property
    def flush_period(self) -> int:
        """The commands between flushes of its queue, where no tune has chosen; 0 is never."""
        return 0

    def on_cores(self, core_set: str) -> Self:
        return self

    def in_precision(self, precision: str) -> Self:
        """Itself, where its backend has no such format."""
        return self

    def beside(self, host_threads: int) -> Self:
        """As it is on a machine whose host runs so many threads."""
        return self

    @property
    def facts(self) -> dict[str, int]:
        """The limits that a search space's constraints may use."""
        return {}

    @property
    def macros(self) -> dict[str, str | None]:
        """Those that its compiler is known to define, or known not to."""
        return {}

    @property
    def summary(self) -> str:
        return self.driver

    @property
    def caution(self) -> str:
        """What a user should know before trusting times from it."""
        return ""

    @property
    def remedy(self) -> str:
        """For when it cannot run a kernel at all."""
        return "check its driver"

    @property
    def description(self) -> dict[str, Any]:
        """What a cache keeps of it."""
        fields = {name: value for name, value in asdict(self).items() if name not in self.local_fields}
        return {"backend": self.backend, "kind": self.kind} | fields
