"""What a family is: one algorithm on one backend, in three files with one stem."""

import hashlib
import math
import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from autotune.backends.backend import backend_named, backend_names
from autotune.backends.device import Device, digest, driver_digest
from autotune.backends.kernel import Kernel, expanded_source, file_digest
from autotune.backends.launch import Launch, Run
from autotune.backends.reach import reached
from autotune.families.space import Columns, Config, Facts, Points, Role, Space
from autotune.families.space_files import shipped_space
from autotune.families.spec import KernelSpec
from autotune.graph.layers import Layer
from autotune.memo import cached_property
from autotune.ops import Array, Problem
from autotune.ops.arithmetic import is_vector, keeps_sums
from autotune.ops.dtypes import FP32

D = TypeVar("D", bound=Device)


class Family(Generic[D]):
    """Methods are pure functions. A configuration changes speed, never meaning, and any strides must work."""

    operators: tuple[str, ...] = ()
    does_every_multiplication = True
    """False where the algorithm saves some, and so may pass the multiply-add peak."""
    has_generic_kernels = True
    """False where another family runs all its problems too, if more slowly."""
    has_estimate = True
    """False where its estimates say nothing of how it compares with other families, so that it has to be tried."""
    widens_bytes = False
    """True where it also reads a quantised layer's bytes, and computes with them as floats."""
    formats: tuple[str, ...] = ()
    """The `Problem.arithmetic` that it is for. A family with none computes in fp32, whatever a problem allows."""
    on_request = False
    """True for another library, which competes only in a tune that names it, so that no cache needs it by surprise."""
    added = False
    """True for a user's or a plug-in's. It runs a built-in operator only where it was measured to be right."""
    open_sizes = False
    """True where constants would gain nothing, so that one binary serves every size."""
    example = ""
    """A problem that it applies to, where no operator's own example is one."""

    def __init__(self, backend: str, name: str) -> None:
        self.backend, self.name = backend, name

    def applies(self, problem: Problem) -> bool:
        return problem.op in self.operators

    def has_types(self, problem: Problem) -> bool:
        if problem.is_fp32 or self.added:
            return problem.is_fp32
        return is_vector(problem) and (problem.dtype is FP32 or (self.widens_bytes and not keeps_sums(problem)))

    def peak_factor(self, config: Config) -> float:
        """The multiply-adds that its instruction does in the time of one of floats."""
        return 1

    def format_of(self, config: Config) -> str:
        """The format that a configuration computes in, which may be wider than its problem allows."""
        return "fp32"

    def runs(self, problem: Problem) -> bool:
        is_allowed = not self.formats or problem.arithmetic in self.formats
        return is_allowed and self.has_types(problem) and self.applies(problem)

    def facts(self, problem: Problem) -> Facts:
        """The numbers about a problem that the space's constraints use."""
        return {}

    def tile_room(self, problem: Problem, config: Config) -> int | None:
        """The most that its tile's height may be, or None for any. At other sizes than it was chosen for, a
        configuration has to be right as long as it keeps to this: other constraints on sizes only narrow a search."""
        return None

    def estimate(self, problem: Problem, device: D, c: Columns) -> Array:
        """A rough cost of each configuration. The lowest is the default, and the search starts from the low ones."""
        raise NotImplementedError

    def describe(self, spec: KernelSpec, device: D) -> Launch:
        raise NotImplementedError

    def launch(self, config: Config, layer: Layer, device: D, open_sizes: bool) -> Launch:
        return self.describe(
            KernelSpec(self.file, self.space, config, layer, device, self.open_sizes or open_sizes), device
        )

    def check_ready(self) -> None:
        """Raises InputError if it cannot be tuned in this process."""

    def shown(self, config: Config) -> Config:
        """A configuration as its author wrote the values, where a cache holds words for some."""
        return config

    def features(self, config: Config) -> tuple[str, ...]:
        """The processor's optional instructions that this kernel uses. Stored code runs only where they are."""
        return ()

    def error_factor(self, config: Config) -> float:
        """How many times the rounding error of a plain sum this algorithm may have."""
        return 1

    def weight_floats(self, problem: Problem, config: Any) -> Any:
        """The size of the packed weights, but for the padding of their last panel."""
        return sum(math.prod(problem.operands[index]) for index in problem.weights) * config.get("merge", 1)

    def __repr__(self) -> str:
        return self.key

    @property
    def key(self) -> str:
        return f"{self.backend}/{self.name}"

    @cached_property
    def file(self) -> Path:
        backend = backend_named(self.backend)
        return backend.folder("kernels") / f"{self.name}{backend.suffix}"

    @property
    def space(self) -> Space:
        return shipped_space(self.key)

    def reach(self, kernel: Kernel, device: Device, text: str | None = None) -> Mapping[str, object]:
        """The C that one of its kernels reaches, by name: in its file, or in another text of it."""
        if not backend_named(self.backend).is_native or self.file.suffix == ".py":
            return {}
        text = expanded_source(self.file) if text is None else text
        constants = dict(kernel.constants) | dict.fromkeys(kernel.integers, "")
        return reached(text, "run", constants, {**dict.fromkeys(_own_names(text)), **device.macros})

    def python_roots(self, problem: Problem) -> list[tuple[str, str]]:
        """The modules and names of the functions that run in a kernel's place."""
        return []

    @cached_property
    def code_digest(self) -> str:
        """Of all that could bear on any of its kernels."""
        return digest(file_digest(self.file), *self.space.compiled, _python_digest())

    def source_digest(self, device: Device) -> str:
        """A source with no fingerprint, which holds for as long as nothing at all changes."""
        return f"{self.code_digest[:8]}/{driver_digest(device.driver_build)}"

    def all_facts(self, problem: Problem, device: Device) -> Facts:
        return {**device.facts, **self.facts(problem)}

    def points(self, problem: Problem, device: Device, space: Space | None = None) -> Points:
        return (space or self.space).enumerate(self.all_facts(problem, device))

    def pick(self, problem: Problem, device: Device, config: Mapping[str, Any]) -> "Pick | None":
        """A configuration from elsewhere, if it is valid for this problem within this device's limits."""
        valid = self.space.complete(config, self.all_facts(problem, device)) if self.runs(problem) else None
        return None if valid is None else Pick.of(self, valid)


@cache
def _python_digest() -> str:
    """Of the modules that describe launches."""
    package, found = Path(__file__).parents[1], hashlib.sha256()
    own = (f"{part}/{name}" for name in backend_names() for part in ("backends", "families"))
    folders = (
        f"{package}/{folder}" for folder in ("ops", "ops/operators", "graph", "families", "families/common", *own)
    )
    for folder in filter(os.path.isdir, folders):
        for name in sorted(name for name in os.listdir(folder) if name.endswith(".py")):  # noqa: PTH208
            with open(f"{folder}/{name}", "rb", buffering=0) as file:  # noqa: PTH123  (pathlib takes twice as long)
                found.update(file.read())
    return found.hexdigest()


@cache
def _own_names(text: str) -> list[str]:
    """Those in capitals, which are macros only if the text or a kernel's constants define them."""
    return re.findall(r"\b[A-Z][A-Z0-9_]*\b", " ".join(re.findall(r"#\s*(?:el)?if.*", text)))


@dataclass(frozen=True)
class Pick:
    """A family with a configuration."""

    family: Family[Any]
    items: tuple[tuple[str, Any], ...]

    @staticmethod
    def of(family: Family[Any], config: Mapping[str, Any]) -> "Pick":
        return Pick(family, tuple(sorted(config.items())))

    @property
    def backend(self) -> str:
        return self.family.backend

    @property
    def config(self) -> Config:
        return dict(self.items)

    def values(self, *roles: Role) -> Config:
        """The part of the configuration that has these roles."""
        return {name: value for name, value in self.items if name in self.family.space.having(*roles)}

    def plain(self, role: Role) -> "Pick":
        """With the parameters of this role at their first values."""
        lists = self.family.space.parameters
        return Pick.of(self.family, self.config | {name: lists[name][0] for name in self.values(role)})

    def launch(self, layer: Layer, device: Device, open_sizes: bool = False) -> Launch:
        return self.family.launch(self.config, layer, device, open_sizes)

    def relaunched(
        self, problem: Problem, device: Device, also: Iterable[str] = (), *, despite: Collection[str] = ()
    ) -> "Pick | None":
        """The same kernel, with the work shared out as suits this problem on this device. `also` may change too.
        Constraints on the facts of `despite` do not count."""
        space, config = self.family.space, self.config
        free = {*space.having("threads", "sharing"), *also}
        fixed = {name: (config[name],) for name in space.parameters.keys() & config.keys() - free}
        compiled, launched = (
            {k: fixed.get(k, v) for k, v in part.items()} for part in (space.compiled, space.launched)
        )
        if not all(space.accepts(name, value) for name, (value,) in fixed.items()) or not self.family.runs(problem):
            return None
        kept = tuple(constraint for constraint in space.constraints if constraint.names.isdisjoint(despite))
        points = self.family.points(
            problem, device, replace(space, compiled=compiled, launched=launched, constraints=kept)
        )
        costs = self.family.estimate(problem, device, points.columns) if points else None
        return None if costs is None else Pick.of(self.family, points.config(int(costs.argmin())))

    def steps(self, index: int, layer: Layer, device: Device) -> list[Run]:
        """The steps of a plan's layer."""
        return [Run(index, self.launch(layer, device))]

    def estimate(self, problem: Problem, device: Device) -> float:
        return float(self.family.estimate(problem, device, {k: np.array([v]) for k, v in self.items})[0])
