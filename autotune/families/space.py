"""A family's search space, and the enumeration of its valid configurations."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from autotune.errors import InputError
from autotune.families.constraints import Constraint
from autotune.memo import cached_property
from autotune.ops import Array

Value = int | str
Config = dict[str, Any]
Facts = Mapping[str, int]
Columns = Mapping[str, Array]
"""Many configurations at once: each parameter's values as an array."""
Role = Literal["threads", "sharing", "variant", "tile_height", "lanes", "lossy"]
"""What a parameter means to code that knows no family. docs/kernels.md says what each is used for."""

MAX_POINTS = 1_000_000
LARGEST_VALUE = 65536
DEVICE_VALUES = ("cores", "native_lanes")
"""Facts that may stand in a list of values."""


@dataclass(frozen=True)
class Points:
    """The valid configurations for one problem. Point i gives parameter j the value `values[j][codes[i, j]]`."""

    names: tuple[str, ...]
    values: tuple[tuple[Value, ...], ...]
    codes: Array

    def __len__(self) -> int:
        return len(self.codes)

    @cached_property
    def columns(self) -> Columns:
        return {name: np.array(self.values[j])[self.codes[:, j]] for j, name in enumerate(self.names)}

    def config(self, index: int) -> Config:
        return {name: self.values[j][self.codes[index, j]] for j, name in enumerate(self.names)}


@dataclass(frozen=True, eq=False)
class Space:
    name: str
    compiled: Mapping[str, tuple[Value, ...]]
    """Parameters that are constants in the source."""
    launched: Mapping[str, tuple[Value, ...]]
    """Parameters that change without a rebuild."""
    constraints: tuple[Constraint, ...]
    generic: "Space | None" = None
    """The compiled values of the generic kernels, and the constraints that choose among them."""
    roles: Mapping[Role, tuple[str, ...]] = field(default_factory=dict)

    def having(self, *roles: Role) -> list[str]:
        """The parameters with any of these roles."""
        return [name for role in roles for name in self.roles.get(role, ())]

    @cached_property
    def parameters(self) -> dict[str, tuple[Value, ...]]:
        return {**self.compiled, **self.launched}

    @cached_property
    def _textual(self) -> set[str]:
        lists = self.parameters.items()
        return {name for name, values in lists if all(isinstance(v, str) and v not in DEVICE_VALUES for v in values)}

    def takes_text(self, name: str) -> bool:
        return name in self._textual

    def accepts(self, name: str, value: object) -> bool:
        """Whether a value from a file may reach generated source. Constraints decide whether it works."""
        if self.takes_text(name):
            return value in self.parameters[name]
        least = 0 if 0 in self.parameters[name] else 1
        return type(value) is int and least <= value <= LARGEST_VALUE

    def complete(self, config: Mapping[str, Any], facts: Facts) -> Config | None:
        """The configuration with any parameter that it lacks at its first value; None if it is not valid here."""
        full = {name: config[name] if name in config else self._values(name, facts)[0] for name in self.parameters}
        if not all(self.accepts(name, value) for name, value in full.items()):
            return None
        scope = {**facts, **full}
        return full if all(constraint.holds(scope) for constraint in self.constraints) else None

    def enumerate(self, facts: Facts) -> Points:
        """Adds one parameter at a time, and applies each constraint as soon as its names are known."""
        names = tuple(self.parameters)
        values = tuple(self._values(name, facts) for name in names)
        waiting = [constraint for constraint in self.constraints if not constraint.names <= facts.keys()]
        applies = all(self._holds(constraint, facts) for constraint in self.constraints if constraint not in waiting)
        codes = np.zeros((int(applies), 0), np.uint8)
        for count, column in enumerate(values, start=1):
            if len(codes) * len(column) > MAX_POINTS:
                raise InputError(
                    f"the space of {self.name} is past the limit of {MAX_POINTS:,} points; list fewer values"
                )
            added = np.tile(np.arange(len(column), dtype=np.uint8), len(codes))
            codes = np.column_stack([np.repeat(codes, len(column), axis=0), added])
            ready = [constraint for constraint in waiting if constraint.names <= {*facts, *names[:count]}]
            if ready:
                used = frozenset().union(*(constraint.names for constraint in ready))
                scope: dict[str, Any] = dict(facts)
                scope |= {n: np.array(values[j])[codes[:, j]] for j, n in enumerate(names[:count]) if n in used}
                keep = np.ones(len(codes), bool)
                for constraint in ready:
                    keep &= self._holds(constraint, scope)
                    waiting.remove(constraint)
                codes = codes[keep]
        for constraint in waiting:
            known = {*facts, *names}
            raise InputError(
                f"a constraint of {self.name} uses the unknown name {min(constraint.names - known)!r}; "
                f"it may use {', '.join(sorted(known))}"
            )
        return Points(names, values, codes)

    def _values(self, name: str, facts: Facts) -> tuple[Value, ...]:
        if self.takes_text(name):
            return self.parameters[name]
        return tuple(dict.fromkeys(facts[v] if isinstance(v, str) else v for v in self.parameters[name]))

    def _holds(self, constraint: Constraint, scope: Mapping[str, Any]) -> Array:
        try:
            with np.errstate(all="ignore"):
                return np.asarray(constraint.evaluate(scope), bool)
        except (TypeError, ArithmeticError):
            raise InputError(
                f"the constraint {constraint.text!r} of {self.name} cannot be computed; correct it"
            ) from None
