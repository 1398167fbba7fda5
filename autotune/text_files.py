"""Users' text files, as editors on any system save them."""

import codecs
from pathlib import Path

from autotune.errors import InputError


def read_text_file(path: Path, most_mib: int, kind: str) -> str:
    """With any byte-order mark taken off, and lines that end in a line feed."""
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
