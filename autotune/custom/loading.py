"""`autotune.load_kernel`, and how a process finds the kernels that a cache was tuned with.

A cache keeps each kernel file's path and a copy of its texts. They are code, so they lie among its binaries, and are
trusted, merged and left out as those are.
"""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from autotune.cache.binaries import KERNEL_FILES, Binary
from autotune.cache.records import now
from autotune.custom import registry
from autotune.custom.family import AddedFamily
from autotune.custom.functions import import_file
from autotune.custom.kernel_file import read_kernel_file
from autotune.custom.source_family import SourceFamily
from autotune.custom.source_text import MOST_MIB
from autotune.errors import InputError, warn
from autotune.families import all_families
from autotune.ops import OPERATORS
from autotune.paths import absolute, read_text_file

SUFFIXES = (".yaml", ".yml")


def load_kernel(path: str | os.PathLike[str]) -> str:
    """Add the kernel that a YAML file describes to this process, and return its operator's name.

    A process that reads a cache which the kernel was tuned into has no need to.
    """
    return _install(_from_disk(absolute(path))).operators[0]


def load_file(path: str | os.PathLike[str]) -> list[AddedFamily]:
    """What `--kernel` takes: a kernel file, or a Python file that registers implementations."""
    if (file := absolute(path)).suffix in (".c", ".cl"):
        raise InputError(f"{file} is a source; give the YAML file that describes it")
    if file.suffix != ".py":
        return [_install(_from_disk(file))]
    before = dict(all_families())
    import_file(file, again=True)
    new = [f for key, f in all_families().items() if isinstance(f, AddedFamily) and before.get(key) is not f]
    if not new:
        raise InputError(f"{file} registers no implementation; decorate one with @autotune.implementation")
    for family in (family for family in new if not isinstance(family, SourceFamily)):
        family.file = file
    return new


def _from_disk(path: Path) -> SourceFamily:
    def read(name: str) -> str:
        if (file := path.parent / name).exists() and not file.is_file():
            raise InputError(f"{file} is not a file; check the path")
        return read_text_file(file, 1 if name == path.name else MOST_MIB, "a kernel's file")

    return read_kernel_file(path, read)


def _install(family: SourceFamily) -> SourceFamily:
    """Where two files define one operator differently, the later one's is meant, and the other's kernel goes."""
    if (held := all_families().get(family.key)) and held.operators != family.operators:
        warn(f"{family.file} takes the place of {held.file}, since both have the name {family.name}; rename one")
    if family.defines:
        for other in [f for f in all_families().values() if isinstance(f, SourceFamily) and f.key != family.key]:
            if other.defines and other.operators == family.operators and other.defines.digest != family.defines.digest:
                registry.remove_family(other)
                if other.file != family.file:
                    cause = f"{family.file} defines {family.operators[0]} anew, so {other.file} is left out"
                    warn(f"{cause}; give them the same reference and arguments, or other names")
        registry.add_operator(family.defines)
    registry.add_family(family)
    return family


@dataclass(frozen=True)
class _Copy:
    key: str
    folder: str
    """Empty in a bundle, which runs the very code that was measured."""
    name: str
    texts: Mapping[str, str]
    defines: bool
    date: str

    @staticmethod
    def of(binary: Binary) -> "_Copy | None":
        try:
            copy = _Copy(**json.loads(binary.content))
            "".join([copy.key, copy.folder, copy.date, copy.texts[copy.name], *copy.texts.values()])
        except (ValueError, TypeError, KeyError, AttributeError):
            return None
        return copy

    @property
    def binary(self) -> Binary:
        return Binary(KERNEL_FILES, (self.key,), json.dumps(vars(self)).encode())

    def read(self, name: str) -> str:
        if name not in self.texts:
            raise InputError(f"the cache has no copy of {name}; tune the kernel again")
        return self.texts[name]


def copies_of(families: Iterable[object]) -> list[Binary]:
    """What a cache keeps of those that come from kernel files."""
    return [
        _Copy(f.key, str(f.file.parent), f.file.name, f.texts, bool(f.defines), now()).binary
        for f in families
        if isinstance(f, SourceFamily)
    ]


def without_paths(binaries: Iterable[Binary]) -> list[Binary]:
    return [replace(copy, folder="").binary for copy in filter(None, map(_Copy.of, binaries))]


def recall(binaries: Iterable[Binary]) -> None:
    """Add the kernels that a cache knows: each from its file as that is now, or else from the copy."""
    latest = {copy.key: copy for copy in filter(None, map(_Copy.of, binaries))}
    for copy in sorted(latest.values(), key=lambda copy: (not copy.defines, copy.date)):
        held = all_families().get(copy.key)
        named = held if isinstance(held, SourceFamily) and not held.recalled else None
        path = named.file if named else Path(copy.folder, copy.name)
        try:
            family = _as_it_is_now(copy, path) or named or read_kernel_file(path, copy.read)
        except InputError as error:
            warn(f"the cache's kernel {copy.key} is left out: {error}")
            continue
        if not named:
            family.leave_to_caches()
        is_held = isinstance(held, SourceFamily) and (held.file, held.texts) == (family.file, family.texts)
        if not is_held or (family.defines and OPERATORS.get(family.operators[0]) != family.defines):
            _install(family)


def _as_it_is_now(copy: _Copy, path: Path) -> SourceFamily | None:
    if not path.is_absolute() or not os.path.isfile(path):  # noqa: PTH113  (pathlib's raises in a closed folder)
        return None
    try:
        family = _from_disk(path)
    except InputError as error:
        warn(f"the kernel {copy.key} runs as it was when it was tuned, since {error}")
        return None
    return family if family.key == copy.key else None
