"""Tuning on many devices at once. Dask carries the work; which worker does what is decided here."""

from importlib.util import find_spec

from autotune.errors import InputError


def require_dask() -> None:
    if not find_spec("distributed"):
        install = 'install it with `pip install "dask[distributed]"`, or `pip install ".[fleet]"` in a checkout'
        raise InputError(f"a fleet needs Dask; {install}")
