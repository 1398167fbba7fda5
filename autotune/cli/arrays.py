"""A model's outputs as a numpy file."""

import zipfile
from collections.abc import Iterator, Mapping
from itertools import chain, starmap
from pathlib import Path
from typing import Any

import numpy as np

from autotune.ops import Array


def _members(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    """In types that numpy reads back without pickle. A sequence or a map has an array for each of its items."""
    if isinstance(value, list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _members(f"{name}/{key}", item)
    elif value is not None:
        array = np.asarray(value)
        is_foreign = array.dtype.isbuiltin == 2  # such as bfloat16
        yield name, array.astype(str if array.dtype == object else np.float32 if is_foreign else array.dtype)


def write_outputs(path: Path, outputs: Mapping[str, Any]) -> None:
    """Not `numpy.savez`, whose keywords an output named `file` would collide with."""
    with path.open("wb") as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in chain.from_iterable(starmap(_members, outputs.items())):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
