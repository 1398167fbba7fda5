"""Puts an export into its folder. Only what an earlier export wrote, and nobody has changed, is replaced."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from autotune.drafts import draft_folder
from autotune.errors import InputError

MANIFEST = ".autotune-export.json"


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _files(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def _earlier(folder: Path) -> set[str]:
    """The files that are still as an export left them, even one that was interrupted."""
    try:
        listed = dict(json.loads((folder / MANIFEST).read_text(encoding="utf-8"))["files"])
    except (OSError, ValueError, KeyError, TypeError):
        return set()
    paths = {name: folder / name for name in listed if (folder / name).resolve().is_relative_to(folder.resolve())}
    plain = {name: path for name, path in paths.items() if path.is_file() and not path.is_symlink()}
    return {MANIFEST, *(name for name, path in plain.items() if _digest(path) == listed[name])}


def check_free(folder: Path, names: Iterable[str]) -> set[str]:
    """Refuse to write these files if anything would be lost. Returns the earlier export's files."""
    ours = _earlier(folder)
    for name in names:
        blocking = [folder / up for up in Path(name).parents if not (folder / up).is_dir()]
        for path in filter(os.path.lexists, (*blocking, *[folder / name] * (name not in ours))):
            raise InputError(f"{path} is not from an export, or has been changed; move it, or name another --output")
    return ours


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """An empty folder, whose files then move into `folder`. If the block fails, that one is as it was."""
    is_new = not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            with draft_folder(folder, "export") as draft:
                yield draft
                _publish(draft, folder)
        finally:
            with suppress(OSError):
                if is_new:
                    folder.rmdir()  # only if it is empty
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}; name another --output") from None


def _publish(draft: Path, folder: Path) -> None:
    """The old files go before their manifest does, and the new ones come after theirs, so all are always listed."""
    names = _files(draft)
    (draft / MANIFEST).write_text(json.dumps({"files": {name: _digest(draft / name) for name in names}}, indent=1))
    for name in check_free(folder, [*names, MANIFEST]) - {MANIFEST}:
        (folder / name).unlink()
        if name not in names:
            with suppress(OSError):
                (folder / name).parent.rmdir()
    for name in (MANIFEST, *names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (draft / name).replace(folder / name)
