"""Inputs and outputs as numpy files."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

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
        except (ValueError, EOFError, zipfile.BadZipFile):
            raise InputError(f"{path} is not a whole .npy or .npz file of numbers; save it with numpy.save") from None
        arrays |= {name: found.popitem()[1]} if name and len(found) == 1 else found
    return arrays


def read_samples(texts: Sequence[str]) -> list[dict[str | None, Array]]:
    """An input that is given a second time begins the next sample."""
    samples: list[dict[str | None, Array]] = []
    for arrays in (read_inputs([text]) for text in texts):
        if not samples or samples[-1].keys() & arrays.keys():
            samples.append({})
        samples[-1] |= arrays
    return samples


def write_outputs(path: Path, outputs: Mapping[str, Array]) -> None:
    """Not `numpy.savez`, whose keywords an output named `file` would collide with."""
    with path.open("wb") as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
