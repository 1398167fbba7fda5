"""Reads fully measured spaces: Kernel Tuner caches, T4 results and CLBlast's tuner output."""

import gzip
import json
import math
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from autotune.errors import InputError, unknown_name
from autotune.tuning.candidates import Candidates, Value

_FORMATS = "give a Kernel Tuner cache, T4 results or CLBlast's JSON"
_MILLISECONDS_PER = {"seconds": 1e3, "s": 1e3, "microseconds": 1e-3, "us": 1e-3, "nanoseconds": 1e-6, "ns": 1e-6}


@dataclass(frozen=True, eq=False)
class RecordedSpace:
    name: str
    candidates: Candidates
    costs: np.ndarray  # milliseconds for each point; inf for a failure

    @property
    def optimum(self) -> float:
        return float(self.costs.min())

    def results(self) -> list[tuple[dict[str, Value], float]]:
        """Every (config, cost), as a prior for another search."""
        return [(self.candidates.config(index), cost) for index, cost in enumerate(self.costs.tolist())]


def read_space(path: str | Path) -> RecordedSpace:
    """Reads a JSON file, plain or gzipped, or a zip of them.

    `results.zip/member.json` names one file of a zip. The zip alone stands for its largest space.
    """
    path = Path(path)
    archive = next((parent for parent in path.parents if parent.is_file()), path)
    try:
        if archive != path or path.suffix == ".zip":
            return _read_zip(archive, None if archive == path else path.relative_to(archive).as_posix())
        return _parse(str(path), path.read_bytes())
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {path} ({cause}); {_FORMATS}") from error


def _read_zip(path: Path, wanted: str | None) -> RecordedSpace:
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if name.endswith((".json", ".json.gz"))]
        if wanted is not None:
            member = next((name for name in members if wanted in (name, Path(name).name)), None)
            if member is None:
                raise unknown_name(f"file in {path.name}", wanted, [Path(name).name for name in members])
            return _parse(f"{path}/{member}", archive.read(member))
        spaces = []
        for member in members:
            try:
                spaces.append(_parse(member, archive.read(member)))
            except InputError:
                continue
    if not spaces:
        raise InputError(f"{path} holds no recorded space; {_FORMATS}")
    return max(spaces, key=lambda space: len(space.candidates))


def _parse(source: str, data: bytes) -> RecordedSpace:
    if data.startswith(b"\x1f\x8b"):
        data = gzip.decompress(data)
    rows: dict[frozenset[tuple[str, Value]], tuple[dict[str, Value], float]] = {}
    try:
        for parameters, time in _entries(_load_json(data)):
            config = {name: _plain(value) for name, value in parameters.items()}
            cost = float(time) if type(time) in (int, float) and 0 < time < 1e20 else math.inf
            key = frozenset(config.items())
            if key not in rows or cost < rows[key][1]:
                rows[key] = config, cost
    except (ValueError, KeyError, TypeError, AttributeError, IndexError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{source} is not a recorded space ({cause}); {_FORMATS}") from error
    if not rows:
        raise InputError(f"{source} is an empty space; give a file with measured configurations")
    costs = np.array([cost for _, cost in rows.values()])
    if np.isinf(costs).all():
        raise InputError(f"every configuration in {source} failed; give a file with measured times")
    # One CLBlast file may hold several kernels, each with parameters of its own.
    absent: dict[str, Value] = {name: "-" for config, _ in rows.values() for name in config}
    candidates = Candidates.from_configs([absent | config for config, _ in rows.values()])
    return RecordedSpace(Path(source).name.removesuffix(".gz").removesuffix(".json"), candidates, costs)


def _load_json(data: bytes) -> Any:
    try:
        return json.loads(data)
    except json.JSONDecodeError:
        # Kernel Tuner closes the two outer braces only when a run ends.
        if b'"tune_params_keys"' not in data:
            raise
        return json.loads(data.rstrip().rstrip(b",") + b"}}")


def _entries(document: Any) -> Iterator[tuple[dict[str, Any], Any]]:
    """The parameters of each entry with its time in milliseconds, or whatever the file has for a failure."""
    if not isinstance(document, dict):
        raise ValueError("it is not a JSON object")
    if "tune_params_keys" in document:
        for entry in document["cache"].values():
            yield {name: entry[name] for name in document["tune_params_keys"]}, entry.get("time")
        return
    unit = _MILLISECONDS_PER.get(document.get("metadata", {}).get("timeunit"), 1.0)
    for entry in document["results"]:
        if "configuration" in entry:
            time = {item["name"]: item["value"] for item in entry.get("measurements", ())}.get("time")
            valid = entry.get("invalidity", "correct") == "correct" and isinstance(time, int | float)
            yield entry["configuration"], time * unit if valid and time else None
        else:
            yield entry["parameters"], entry["time"]


def _plain(value: Any) -> Value:
    return value if isinstance(value, int | float | str) else json.dumps(value)
