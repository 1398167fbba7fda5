"""Tables as plain text and as CSV."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tabulate import tabulate


def printable(text: str) -> str:
    """Names come from users' files, and must not carry escape sequences to a terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def milliseconds(value: float | None) -> str:
    return "" if value is None else f"{value:.{1 if value >= 100 else 3 if value >= 0.1 else 4}f}"


def settings(config: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in config.items())


def table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], right: Iterable[int] = (), style: str = "simple"
) -> str:
    """`right` lists the columns of numbers."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    numeric = set(right)
    alignment = ["right" if column in numeric else "left" for column in range(len(headers))]
    return tabulate(cells, headers, style, colalign=alignment if cells else None, disable_numparse=True)


def csv_text(rows: Iterable[Iterable[object]], float_format: str = "") -> str:
    def cell(value: object) -> object:
        """Text that a spreadsheet would take for a formula gets an apostrophe."""
        if isinstance(value, str):
            return "'" * printable(value).lstrip().startswith(tuple("=+-@")) + printable(value)
        return format(value, float_format) if isinstance(value, float) else value

    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(map(cell, row) for row in rows)
    return text.getvalue().rstrip("\n")
