"""Where the package's data and the user's files are."""

import os
from pathlib import Path

import platformdirs

_PACKAGE = Path(__file__).parent
DATA = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent
"""Holds `kernels`, `search_spaces` and `cache`: inside the package when installed, beside it in a checkout."""


def user_folder() -> Path:
    return platformdirs.user_cache_path("autotune")


def cache_path(given: str | os.PathLike[str] | None = None) -> Path:
    """The cache file: the one given, else AUTOTUNE_CACHE, else the one in the user's cache folder."""
    return Path(given or os.environ.get("AUTOTUNE_CACHE") or user_folder() / "cache.atc").expanduser().absolute()
