"""The tunings that come with the package: `cache/*.tsv`, one file per device, in the text form."""

from functools import cache

from autotune.cache.contents import Contents
from autotune.cache.text import from_text
from autotune.paths import DATA


@cache
def shipped_contents() -> Contents:
    contents = Contents()
    for path in sorted((DATA / "cache").glob("*.tsv")):
        contents = contents.under(from_text(path.read_text(encoding="utf-8"), path.name, check=False))
    return contents
