"""Inputs and outputs as numpy files."""

import zipfile
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, starmap
from pathlib import Path
from typing import Any

import numpy as np

from autotune.errors import InputError
from autotune.ops import Array


def read_inputs(texts: Sequence[str]) -> dict[str | None, Array]:
    """From `FILE` or `NAME=FILE`. An .npz file names its own arrays, and None stands for a model's only input."""
    arrays: dict[str | None, Array] = {}
    for text in texts:
        name, _, path = ("", "", text) if "=" not in text or Path(text).is_file() else text.partition("=")
        try:
            loaded = np.load(path, allow_pickle=False)
            found = {name or None: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror or error}; check the path") from None
        except MemoryError:
            raise
        except Exception:  # numpy passes on what zipfile, its codecs and Python's tokenizer raise
            found = {}
        if not found or not all(isinstance(array, np.ndarray) for array in found.values()):
            raise InputError(f"{path} is not a whole .npy or .npz file of numbers; save it with numpy.save")
        is_unnamed = found.keys() == {"arr_0"}  # as `numpy.savez(file, x)` calls it
        arrays |= {name or None: found.popitem()[1]} if len(found) == 1 and (name or is_unnamed) else found
    return arrays


def read_samples(texts: Sequence[str]) -> list[dict[str | None, Array]]:
    """An input that is given a second time begins the next sample."""
    samples: list[dict[str | None, Array]] = []
    for arrays in (read_inputs([text]) for text in texts):
        if not samples or samples[-1].keys() & arrays.keys():
            samples.append({})
        samples[-1] |= arrays
    return samples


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
