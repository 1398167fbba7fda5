"""A cache's decisions as sorted text, for review in git. It holds no code, and no trials.

Each line is a table's name, the entry's key and one line of its value, with tabs between them.
"""

from pathlib import Path

from autotune.cache.codecs import TABLES
from autotune.cache.contents import UNREADABLE, Contents
from autotune.cache.database import VERSION
from autotune.errors import InputError
from autotune.text_files import read_text_file

HEADER = "# autotune cache, format "
LARGEST_MIB = 512


def to_text(contents: Contents) -> str:
    lines = [
        "\t".join((name, *key, line))
        for name, rows in contents.rows.items()
        for key, text in rows.items()
        for line in text.split("\n")
    ]
    return "\n".join([f"{HEADER}{VERSION}", *sorted(lines), ""])


def from_text(text: str, name: str, *, check: bool = True) -> Contents:
    """Lines may come in any order. Blank ones and comments are skipped."""
    header = text.lstrip().partition("\n")[0].strip()
    if not header.startswith(HEADER) or not header.removeprefix(HEADER).isdecimal():
        raise InputError(f"{name} is neither a cache nor its text form; make one with `autotune cache export`")
    if int(header.removeprefix(HEADER)[:9]) > VERSION:
        raise InputError(f"{name} is from a newer autotune ({header.rpartition(', ')[2]}); upgrade")
    entries: dict[tuple[str, tuple[str, ...]], dict[str, int]] = {}
    for number, line in enumerate(text.split("\n"), start=1):
        if line.strip() and not line.startswith("#"):
            table, *fields = line.strip("\r ").split("\t")
            if table not in TABLES or len(fields) <= (width := len(TABLES[table].columns)):
                what = "a conflict marker" if line.startswith(("<<<<<<<", "=======", ">>>>>>>")) else "not an entry"
                raise InputError(f"line {number} of {name} is {what}; correct it, with tabs between the fields")
            entries.setdefault((table, tuple(fields[:width])), {})["\t".join(fields[width:])] = number
    contents = Contents()
    for (table, key), lines in entries.items():
        codec, value = TABLES[table], "\n".join(sorted(lines))
        try:
            # Encoding again gives a line that was edited by hand the one spelling that merging compares.
            contents.rows[table][key] = codec.encode(codec.decode(value)) if check else value
            codec.key(*key)
        except (*UNREADABLE, AttributeError):
            first = min(lines.values())
            raise InputError(f"the entry at line {first} of {name} is malformed or cut off; correct it") from None
    return contents


def read_text(path: Path) -> Contents:
    return from_text(read_text_file(path, LARGEST_MIB, "a cache's text form"), str(path))
