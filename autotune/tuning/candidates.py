"""An enumerated space: every valid configuration, as one row of small integers."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from autotune.errors import InputError

Value = int | float | bool | str

MAX_CANDIDATES = 1_000_000


def check_size(count: int) -> None:
    """Refuses a space that is empty or too large. Call it before building one, to fail at once."""
    if count == 0:
        raise InputError("the search space is empty; add a configuration or loosen the constraints")
    if count > MAX_CANDIDATES:
        raise InputError(
            f"the search space has {count:,} configurations and the limit is {MAX_CANDIDATES:,}; "
            "offer fewer values or add constraints"
        )


class Candidates:
    """The valid configurations of a search. Point `i` gives parameter `j` the value `values[j][codes[i, j]]`.

    Rows must be distinct. Numbers are ordered by size wherever they stand in `values`; strings have no order.
    """

    def __init__(self, names: tuple[str, ...], values: tuple[tuple[Value, ...], ...], codes: np.ndarray) -> None:
        check_size(len(codes))
        sizes = [len(column) for column in values]
        if len(names) != len(values) or codes.shape[1:] != (len(names),):
            raise InputError(f"{len(names)} parameters need as many lists of values and columns of codes")
        self.names = tuple(names)
        self.values = tuple(tuple(column) for column in values)
        # Column-major, because every scan of the space goes one parameter at a time.
        self.codes = np.asfortranarray(codes, dtype=np.min_scalar_type(max(sizes, default=1)))
        self._code_of = [{value: code for code, value in enumerate(column)} for column in values]
        self._scales = [_log_scale(column) for column in values]

    @classmethod
    def from_configs(cls, configs: Sequence[Mapping[str, Value]]) -> "Candidates":
        """The space of distinct `configs`, which share their keys. Point `i` is `configs[i]`."""
        check_size(len(configs))
        keys = configs[0].keys()
        if odd := next(([config] for config in configs if config.keys() != keys), None):
            raise InputError(f"every configuration needs the parameters {list(keys)}, but one has {list(odd[0])}")
        values = []
        codes = np.empty((len(configs), len(keys)), np.uint32, order="F")
        for j, name in enumerate(keys):
            column = [config[name] for config in configs]
            distinct = sorted(set(column), key=lambda value: (isinstance(value, str), value))
            code_of = {value: code for code, value in enumerate(distinct)}
            codes[:, j] = [code_of[value] for value in column]
            values.append(tuple(distinct))
        return cls(tuple(keys), tuple(values), codes)

    def __len__(self) -> int:
        return len(self.codes)

    def config(self, index: int) -> dict[str, Value]:
        row = self.codes[index].tolist()
        return {name: column[code] for name, column, code in zip(self.names, self.values, row, strict=True)}

    def index(self, config: Mapping[str, Any]) -> int | None:
        """The point that agrees with `config` on every parameter, if there is one. Extra keys are ignored."""
        matches = np.ones(len(self), bool)
        for j, name in enumerate(self.names):
            code = self._exact_code(j, config.get(name))
            if code is None:
                return None
            matches &= self.codes[:, j] == code
        return int(matches.argmax()) if matches.any() else None

    def nearest(self, config: Mapping[str, Any], among: np.ndarray | None = None) -> int:
        """The point most like `config`, out of the mask `among`. Missing and extra keys are ignored."""
        distance = np.zeros(len(self), np.float32)
        for j, name in enumerate(self.names):
            if name in config and len(self.values[j]) > 1:
                distance += self._gaps(j, config[name]).take(self.codes[:, j])
        if among is not None:
            distance[~among] = np.inf
        return int(distance.argmin())

    def encode(self, configs: Sequence[Mapping[str, Any]]) -> np.ndarray:
        """The codes of the values nearest to those of `configs`. A row need not be a valid point."""
        codes = np.empty((len(configs), len(self.names)), self.codes.dtype)
        for j, name in enumerate(self.names):
            exact = (self._exact_code(j, config.get(name)) for config in configs)
            codes[:, j] = [
                self._gaps(j, config.get(name)).argmin() if code is None else code
                for config, code in zip(configs, exact, strict=True)
            ]
        return codes

    def locate(self, rows: np.ndarray) -> np.ndarray:
        """The index of each row of codes, or -1 for one that is not a valid point."""
        # Dropping the points that use a value which no row has is cheap, and leaves few to look up.
        suspects = np.ones(len(self), bool)
        for j, column in enumerate(self.values):
            suspects &= np.bincount(rows[:, j], minlength=len(column)).astype(bool).take(self.codes[:, j])
        indices = np.flatnonzero(suspects)
        index_of = dict(zip(row_keys(self.codes[indices]), indices.tolist(), strict=True))
        return np.array([index_of.get(key, -1) for key in row_keys(rows.astype(self.codes.dtype))], np.intp)

    def _exact_code(self, j: int, value: Any) -> int | None:
        try:
            return self._code_of[j].get(value)
        except TypeError:  # an unhashable value is in no space
            return None

    def _gaps(self, j: int, value: Any) -> np.ndarray:
        """How far each value of parameter `j` is from `value`: 0 if equal, 1 if unrelated, 0.5 for twice or half."""
        octaves = np.abs(self._scales[j] - _log_scale([value])[0])
        gaps = np.nan_to_num(octaves / (1 + octaves), nan=1.0).astype(np.float32)
        if (code := self._exact_code(j, value)) is not None:
            gaps[code] = 0
        return gaps


def row_keys(codes: np.ndarray) -> list[bytes]:
    """A hashable key for each row."""
    if not codes.size:
        return [b""] * len(codes)
    return np.ascontiguousarray(codes).view(f"V{codes.shape[1] * codes.itemsize}").ravel().tolist()


def _log_scale(values: Sequence[Any]) -> np.ndarray:
    """Numbers in octaves, as suits tile sizes, yet defined at zero and below. NaN for anything else."""
    numbers = [
        value if isinstance(value, int | float | np.integer | np.floating) and -1e300 < value < 1e300 else math.nan
        for value in values
    ]
    return np.arcsinh(2 * np.array(numbers, float)) / math.log(2)
