"""A model's inputs from numpy files, and from folders of them."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from autotune.errors import InputError
from autotune.ops import Array

MOST_SAMPLES = 64


class SampleFile(dict[str | None, Array]):
    """A sample that remembers its files, so that an error can name them."""

    paths: tuple[str, ...] = ()


def read_inputs(texts: Sequence[str]) -> dict[str | None, Array]:
    """From `FILE` or `NAME=FILE`. An .npz file names its own arrays, and None stands for a model's only input."""
    arrays: dict[str | None, Array] = {}
    for text in texts:
        name, path = _named(text)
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


def read_samples(texts: Sequence[str], note: Callable[[str], None]) -> list[SampleFile]:
    """From files and folders, each with or without `NAME=`. An input that is given again begins the next samples, and
    the folders of different inputs are paired file by file."""
    samples, start = list[SampleFile](), 0
    for text in texts:
        files = _files(text, note)
        found = [read_inputs([file]) for file in files]
        if not samples or samples[start].keys() & found[0].keys():
            start = len(samples)
            samples += [SampleFile() for _ in files]
        if len(files) != len(samples) - start:
            counts = f"{text} has {len(files)} samples, and the input before it {len(samples) - start}"
            raise InputError(f"{counts}; give each input as many")
        for sample, file, arrays in zip(samples[start:], files, found, strict=True):
            sample |= arrays
            sample.paths += (_named(file)[1],)
    return samples


def given_samples(inputs: Any, note: Callable[[str], None]) -> list[Mapping[Any, Any]]:
    """From the keyword `inputs`: arrays by name, or the path of a file or a folder; or a list of those."""
    samples: list[Mapping[Any, Any]] = []
    for one in [] if inputs is None else [inputs] if isinstance(inputs, Mapping | str | os.PathLike) else inputs:
        if not isinstance(one, Mapping | str | os.PathLike):
            raise InputError(f"a sample is a {type(one).__name__}; give a dictionary of arrays by input, or a path")
        samples += [one] if isinstance(one, Mapping) else read_samples([os.fspath(one)], note)
    return samples


def _named(text: str) -> tuple[str, str]:
    name, _, path = ("", "", text) if "=" not in text or Path(text).exists() else text.partition("=")
    return name, path


def _files(text: str, note: Callable[[str], None]) -> list[str]:
    """Of a folder, those that are samples, by name."""
    name, path = _named(text)
    if not (path and Path(path).is_dir()):
        return [text]
    try:
        files = sorted(file for file in Path(path).iterdir() if file.suffix.lower() in (".npy", ".npz"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}; check the path") from None
    if not (files := [file for file in files if not file.name.startswith(".") and not file.is_dir()]):
        raise InputError(f"{path} holds no .npy or .npz file; save each sample there with numpy.save")
    if len(files) > MOST_SAMPLES:
        note(
            f"{MOST_SAMPLES} of the {len(files)} samples in {path} are used, evenly spaced in the order of their names"
        )
        files = [files[index * len(files) // MOST_SAMPLES] for index in range(MOST_SAMPLES)]
    return [f"{name}={file}" if name else str(file) for file in files]
