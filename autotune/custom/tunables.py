"""A user's lists of values and constraints, as a search space."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from autotune.custom.signature import checked_variable
from autotune.errors import InputError, unknown_name
from autotune.families.constraints import Constraint
from autotune.families.space import Config, Facts, Space, Value
from autotune.families.space_files import MOST_VALUES, read_constraint

LARGEST = 10**9 - 1  # what a cache's line holds as a number
_WORD = re.compile(r"[A-Za-z_]\w*", re.ASCII)

Choices = dict[Value, Any]
"""A parameter's values as the user gave them, by the number or the word that a cache holds for each."""


@dataclass(frozen=True, eq=False)
class ListedSpace(Space):
    """Only the listed values are valid, so one that is taken off its list is no longer served."""

    listed: frozenset[str] = frozenset()
    """The user's parameters. The others share the work out among threads."""

    def takes_text(self, name: str) -> bool:
        return name in self.listed or super().takes_text(name)

    def complete(self, config: Mapping[str, Any], facts: Facts) -> Config | None:
        with np.errstate(all="ignore"):
            return super().complete(config, facts)


def read_choices(name: str, given: object) -> Choices:
    checked_variable(name)
    if isinstance(given, Mapping | set | frozenset):
        raise InputError("its values have no order; give a list, such as [1, 2, 4], with the default first")
    is_list = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    values = list(islice(given, MOST_VALUES + 1)) if is_list else [given]  # type: ignore[call-overload]
    if not 0 < len(values) <= MOST_VALUES:
        raise InputError(f"it needs 1 to {MOST_VALUES} values; list them, such as [1, 2, 4]")
    choices: Choices = {}
    for value in (value.item() if isinstance(value, np.generic) else value for value in values):
        if (held := choices.setdefault(_label(value), value)) is not value and held != value:
            raise InputError(f"two of its values are both written {_label(value)}; list names, and look them up")
    return choices


def _label(value: Any) -> Value:
    if isinstance(value, int):
        if abs(value) > LARGEST:
            raise InputError(f"a value is past the limit of {LARGEST:,}; use smaller ones")
        return int(value)
    if isinstance(value, str) and _WORD.fullmatch(value):
        return value[:200]
    text = getattr(value, "__name__", None) or repr(value)
    if " at 0x" in text or len(text) > 200 or not text.isprintable():
        raise InputError(f"the value {text[:40]!r} cannot be written in a cache; list names, and look them up")
    return "".join(text.split())


def is_numeric(choices: Choices) -> bool:
    return all(isinstance(label, int) for label in choices)


def checked_constraint(text: object, parameters: Mapping[str, Choices], facts: Collection[str]) -> Constraint:
    """Constraints compute with whole numbers, and compare words."""
    constraint, scope = read_constraint(text), dict.fromkeys(facts, np.ones(1, int))
    for name in sorted(constraint.names - {*parameters, *facts}):
        raise InputError(f"{constraint.text!r} has the {unknown_name('name', name, [*parameters, *facts])}")
    for name in sorted(constraint.names & parameters.keys()):
        if not is_numeric(choices := parameters[name]) and any(k != v or type(k) is int for k, v in choices.items()):
            raise InputError(f"{constraint.text!r} uses {name}, whose values are not all whole numbers or all words")
        scope[name] = np.array(list(choices)[:1])
    try:
        with np.errstate(all="ignore"):
            np.asarray(constraint.evaluate(scope)).astype(bool, casting="safe")
    except (TypeError, ArithmeticError):
        raise InputError(f"{constraint.text!r} is not true or false; write a comparison such as `tile <= n`") from None
    return constraint
