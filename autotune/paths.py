"""Where the package's data and the user's files are, and reading the user's text."""

import codecs
import os
from contextlib import suppress
from pathlib import Path

import platformdirs

from autotune.errors import InputError

PathLike = str | os.PathLike[str]
_PACKAGE = Path(__file__).parent
DATA = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent
"""Holds `kernels`, `search_spaces` and `cache`: inside the package when installed, beside it in a checkout."""


def user_folder() -> Path:
    """For a user who has no home, a folder that does not exist and cannot be made."""
    with suppress(RuntimeError, KeyError):
        if (folder := platformdirs.user_cache_path("autotune")).is_absolute():
            return folder
    return Path(os.devnull, "no home folder")


def cache_path(given: PathLike | None = None) -> Path:
    """The cache file: the one given, else AUTOTUNE_CACHE, else the one in the user's cache folder."""
    return absolute(given or os.environ.get("AUTOTUNE_CACHE") or user_folder() / "cache.atc")


def built_path() -> Path:
    """Compiled code that can be made again, so that this file may be deleted at any time."""
    return user_folder() / "built.atc"


def absolute(given: PathLike) -> Path:
    return Path(os.path.expanduser(given)).absolute()  # noqa: PTH111  (pathlib's raises where there is no home)


def read_text_file(path: Path, most_mib: int, kind: str) -> str:
    """As editors on any system save them: with any byte-order mark taken off, and lines that end in a line feed."""
    try:
        with path.open("rb") as file:
            too_large = path.stat().st_size > most_mib << 20
            data = b"" if too_large else file.read((most_mib << 20) + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None
    if too_large or len(data) > most_mib << 20:
        raise InputError(f"{path} is past the limit of {most_mib} MiB for {kind}; check the path")
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    return data.decode(encoding, errors="replace").replace("\r\n", "\n").replace("\r", "\n")
