"""The tuner's search, for any Python function."""

import math
import numbers
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, TypeVar

import numpy as np

from autotune.errors import InputError
from autotune.tuning.candidates import MAX_CANDIDATES, Candidates, Value, check_size, row_keys
from autotune.tuning.study import Study
from autotune.tuning.surrogate.prior import Prior

C = TypeVar("C", bound=Mapping[Any, Any])

_ABSENT = object()
_LARGEST = 1e300  # optuna turns every number into a float


@dataclass(frozen=True)
class SearchResult(Generic[C]):
    config: C
    cost: float
    trials: tuple[tuple[C, float], ...]  # every measurement in order; a failure costs inf


def search(
    configs: Iterable[C],
    measure: Callable[[C], float],
    trials: int = 30,
    seed: int = 0,
    *,
    sampler: str = "model",
    hints: Sequence[Mapping[Any, Any]] = (),
    priors: Sequence[Prior] = (),
    storage: str | None = None,
    name: str | None = None,
) -> SearchResult[C]:
    """Finds the configuration with the lowest cost, calling `measure` at most `trials` times and never twice on one.

        configs = [{"tile": tile, "unroll": unroll} for tile in (8, 16, 32, 64) for unroll in (1, 2, 4)]
        best = search(configs, time_kernel, trials=8).config

    `measure` gets the dicts of `configs` themselves, and returns a cost, or inf or NaN for a failure.
    `hints` are configurations to try first. `priors` are the `trials` of searches on related problems.
    `storage` is an optuna URL to which the trials are written, under `name`.
    """
    if not isinstance(trials, numbers.Integral) or trials < 1:
        raise InputError(f"trials is {trials!r}; give a whole number of at least 1")
    if not isinstance(seed, numbers.Integral):
        raise InputError(f"seed is {seed!r}; give a whole number")
    listed = _list_configs(configs)
    encoder = _Encoder(listed)
    candidates, originals = encoder.candidates(listed)
    study = Study(
        candidates,
        sampler=sampler,
        seed=int(seed),
        hints=[encoder.plain(hint) for hint in hints],
        priors=[[(encoder.plain(config), cost) for config, cost in prior] for prior in priors],
        storage=storage,
        name=name,
    )
    while len(study.costs) < trials and (index := study.ask()) is not None:
        study.tell(index, _as_cost(measure(originals[index])))
    if study.best is None:
        remedy = "check that it can succeed" + ("" if study.exhausted else ", or allow more trials")
        raise InputError(f"the measurement failed on all {len(study.costs)} configurations tried; {remedy}")
    history = tuple((originals[index], cost) for index, cost in study.costs.items())
    return SearchResult(originals[study.best], study.costs[study.best], history)


def _list_configs(configs: Iterable[C]) -> list[C]:
    if isinstance(configs, Mapping) or not isinstance(configs, Iterable):
        raise InputError(f"configs is a {type(configs).__name__}; give a list with one dict per configuration")
    if isinstance(configs, Sized):
        check_size(len(configs))
    listed = list(islice(configs, MAX_CANDIDATES + 1))
    if len(listed) > MAX_CANDIDATES:
        raise InputError(f"the search space is past the limit of {MAX_CANDIDATES:,} configurations; offer fewer")
    check_size(len(listed))
    for kind in set(map(type, listed)):
        if not issubclass(kind, Mapping):
            raise InputError(f"configs holds a {kind.__name__}; give one dict per configuration")
    return listed


def _as_cost(result: Any) -> float:
    try:
        return float(result)
    except (TypeError, ValueError):
        raise InputError(f"measure returned {result!r:.60}; return a number, or inf for a failure") from None


class _Encoder:
    """Turns arbitrary keys and values into the names, numbers and strings that a space is made of."""

    def __init__(self, configs: Sequence[Mapping[Any, Any]]) -> None:
        keys = dict.fromkeys(key for config in configs for key in config)
        self._names = {key: key if isinstance(key, str) else f"<{key!r}>" for key in keys}
        self._labels: dict[Hashable, str] = {}

    def candidates(self, configs: Sequence[C]) -> tuple[Candidates, list[C]]:
        """The space of the distinct `configs`, and the first dict given for each of its points."""
        values = []
        codes = np.zeros((len(configs), len(self._names)), np.uint32)
        for j, key in enumerate(self._names):
            column = [config.get(key, _ABSENT) for config in configs]
            if set(map(type, column)) != {int} or max(map(abs, column)) > _LARGEST:
                column = [self._value(value) for value in column]
            code_of = {value: code for code, value in enumerate(dict.fromkeys(column))}
            codes[:, j] = [code_of[value] for value in column]
            values.append(tuple(code_of))
        first_with: dict[bytes, int] = {}
        for index, row in enumerate(row_keys(codes)):
            first_with.setdefault(row, index)
        first = list(first_with.values())
        return Candidates(tuple(self._names.values()), tuple(values), codes[first]), [configs[i] for i in first]

    def plain(self, config: Mapping[Any, Any]) -> dict[str, Value]:
        return {name: self._value(config[key]) for key, name in self._names.items() if key in config}

    def _value(self, value: Any) -> Value:
        if isinstance(value, np.generic):
            value = value.item()
        if type(value) is str or (type(value) in (int, bool, float) and abs(value) <= _LARGEST):
            return value
        identity = _identity(value)
        if identity not in self._labels:
            # The number keeps apart objects that print alike.
            self._labels[identity] = f"<{len(self._labels)}: {'absent' if value is _ABSENT else repr(value):.60}>"
        return self._labels[identity]


def _identity(value: Any) -> Any:
    """A key that is equal for equal values, even unhashable ones."""
    if isinstance(value, np.ndarray):
        return np.ndarray, _identity(value.tolist())
    if isinstance(value, list | tuple):
        return type(value), tuple(map(_identity, value))
    if isinstance(value, Mapping):
        return dict, frozenset((key, _identity(item)) for key, item in value.items())
    if isinstance(value, set):
        return frozenset(value)
    if isinstance(value, float) and math.isnan(value):
        return float, "nan"
    try:
        hash(value)
    except TypeError:
        return (type(value), _identity(vars(value))) if hasattr(value, "__dict__") else (type(value), id(value))
    return value
