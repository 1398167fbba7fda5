"""A cache's decisions as sorted text, for review in git. It holds no code, and no trials.

Each line is a table's name, the entry's key and one line of its value, with tabs between them. From format 2 on a
last line marks the end. A count or a checksum would do that too, but would not outlive an edit or a merge in git.
"""

import json
import re
from functools import cache
from pathlib import Path

from autotune.cache.codecs import TABLES
from autotune.cache.contents import UNREADABLE, Contents
from autotune.cache.migration import VERSION, migrated
from autotune.errors import InputError
from autotune.paths import DATA, read_text_file

HEADER = "# autotune cache, format "
END = "~end"  # it sorts after every table's name
LARGEST_MIB = 512
_WHOLE_FIELD = re.compile(r".*[]}]|-|[\d:.T-]+Z|\w+/\w{8}|\d+\.\d{3}")
"""How an entry's line ends in format 1: with JSON, a date, a source or a loss."""


def to_text(contents: Contents) -> str:
    lines = [
        "\t".join((name, *key, line))
        for name, rows in contents.rows.items()
        for key, text in rows.items()
        for line in text.split("\n")
    ]
    return "\n".join([f"{HEADER}{VERSION}", *sorted(lines), END, ""])


def from_text(text: str, name: str, *, check: bool = True) -> Contents:
    """Lines may come in any order. Blank ones and comments are skipped."""
    header = text.lstrip().partition("\n")[0].strip()
    if not header.startswith(HEADER) or not header.removeprefix(HEADER).isdecimal():
        raise InputError(f"{name} is neither a cache nor its text form; make one with `autotune cache export`")
    if (version := int(header.removeprefix(HEADER)[:9])) > VERSION:
        raise InputError(f"{name} is from a newer autotune ({header.rpartition(', ')[2]}); upgrade")
    entries: dict[tuple[str, tuple[str, ...]], dict[str, int]] = {}
    for number, line in enumerate(text.split("\n"), start=1):
        if line.strip() not in ("", END) and not line.startswith("#"):
            table, *fields = line.strip("\r ").split("\t")
            if table not in TABLES or len(fields) <= (width := len(TABLES[table].columns)):
                what = "a conflict marker" if line.startswith(("<<<<<<<", "=======", ">>>>>>>")) else "not an entry"
                raise InputError(f"line {number} of {name} is {what}; correct it, with tabs between the fields")
            entries.setdefault((table, tuple(fields[:width])), {})["\t".join(fields[width:])] = number
    contents = Contents()
    for (table, key), lines in entries.items():
        codec, value = TABLES[table], migrated(table, "\n".join(sorted(lines)))
        try:
            # Encoding again gives a line that was edited by hand the one spelling that merging compares.
            contents.rows[table][key] = codec.encode(codec.decode(value)) if check else value
            codec.key(*key)
            if check and table == "graphs":
                list(map(json.loads, codec.decode(value)))
        except (*UNREADABLE, AttributeError):
            first = min(lines.values())
            raise InputError(f"the entry at line {first} of {name} is malformed or cut off; correct it") from None
    _check_end(text, name, version, contents)
    return contents


def _check_end(text: str, name: str, version: int, contents: Contents) -> None:
    """Format 1 marks no end, so there a cut shows only inside a line, or in models that lack all their results."""
    last = text.rpartition("\n")[2].rstrip("\r ")
    if version > 1:
        if END in map(str.strip, text.split("\n")):
            return
        cause = f"it lacks its last line, {END!r}"
    elif last.partition("\t")[0] in TABLES and not _WHOLE_FIELD.fullmatch(last.rpartition("\t")[2]):
        cause = "it ends in the middle of a line"
    elif contents.graphs and not (contents.plans or contents.records):
        cause = "its models have neither plans nor records"
    else:
        return
    raise InputError(f"{name} is cut off: {cause}; copy or export it again")


def read_text(path: Path) -> Contents:
    return from_text(read_text_file(path, LARGEST_MIB, "a cache's text form"), str(path))


@cache
def shipped_contents() -> Contents:
    """The tunings that come with the package: `cache/*.tsv`, one file per device."""
    contents = Contents()
    for path in sorted((DATA / "cache").glob("*.tsv")):
        contents = contents.under(from_text(path.read_text(encoding="utf-8"), path.name, check=False))
    return contents
