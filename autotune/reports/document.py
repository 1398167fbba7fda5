"""A report as sentences and tables, and its forms as plain text, Markdown and CSV."""

import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from autotune.errors import InputError
from autotune.reports.tables import csv_text, milliseconds, printable, table

WIDTH = 118
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


@dataclass(frozen=True)
class Column:
    heading: str
    number: Callable[[Any], str] | None = None
    """How a column of numbers is shown. CSV has the numbers themselves."""
    bar: bool = False
    """A page also draws it, out of 100."""

    def show(self, value: Any) -> str:
        return "" if value is None else self.number(value) if self.number else printable(str(value))


def times(heading: str) -> Column:
    return Column(heading, milliseconds)


def percents(heading: str) -> Column:
    return Column(heading, lambda value: f"{round(value, 1) + 0.0:.1f}")


@dataclass(frozen=True)
class Table:
    columns: Sequence[Column]
    rows: Sequence[Sequence[Any]]

    def shown(self) -> list[list[str]]:
        return [[column.show(value) for column, value in zip(self.columns, row, strict=True)] for row in self.rows]


@dataclass(frozen=True)
class Section:
    title: str
    paragraphs: Sequence[str] = ()
    items: Sequence[Sequence[str]] = ()
    """Each is a few lines."""
    table: Table | None = None
    code: str | None = None
    key: str = ""


@dataclass(frozen=True)
class Document:
    title: str
    subtitle: str
    notices: Sequence[str]
    verdict: Sequence[str]
    sections: Sequence[Section]
    tables: Mapping[str, Table] = field(default_factory=dict)
    """Those that can be had by themselves, the usual one first."""

    def table(self, name: str) -> Table:
        if name not in self.tables:
            raise InputError(f"this report has no table of {name}; choose from {', '.join(self.tables)}")
        return self.tables[name]


def _wrapped(text: str, first: str = "", rest: str = "") -> str:
    """A command at the end of the text gets a line of its own, so that it can be copied."""
    prose, start, command = printable(text).partition(": autotune ")
    settings: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
    lines = textwrap.wrap(prose + start[:1], WIDTH, initial_indent=first, subsequent_indent=rest, **settings)
    return "\n".join([*lines, *[f"{rest}    autotune {command}"] * bool(start)])


def _grid(own: Table, escape: Callable[[str], str], style: str) -> str:
    right = [number for number, column in enumerate(own.columns) if column.number]
    headings = [escape(printable(column.heading)) for column in own.columns]
    return table(headings, ([escape(cell) for cell in row] for row in own.shown()), right, style)


def as_text(document: Document, only: str | None = None) -> str:
    if only:
        return _grid(document.table(only), str, "simple")
    parts = [_wrapped(notice, "Note: ", "      ") for notice in document.notices]
    parts += ["\n".join(map(_wrapped, document.verdict)), _wrapped(f"{document.title}: {document.subtitle}")]
    for section in document.sections:
        body = list(map(_wrapped, section.paragraphs))
        for number, (first, *others) in enumerate(section.items, start=1):
            body.append(
                "\n".join([_wrapped(first, f"{number}. ", "   "), *(_wrapped(o, "   ", "   ") for o in others)])
            )
        body += [_grid(section.table, str, "simple")] if section.table else []
        parts += [f"== {printable(section.title)} ==", *body, section.code or ""]
    return "\n\n".join(filter(None, parts))


def _literal(text: str) -> str:
    """Names come from users' files, and must not become markup."""
    escaped = _MARKUP.sub(r"\\\g<0>", printable(text)).translate(_ENTITIES)
    return f"\\{escaped}" if escaped.startswith("#") else escaped


def as_markdown(document: Document, only: str | None = None) -> str:
    if only:
        return _grid(document.table(only), _literal, "pipe")
    parts = [f"# {_literal(document.title)}", *(f"> **Note:** {_literal(notice)}" for notice in document.notices)]
    parts += [" ".join(map(_literal, document.verdict)), _literal(document.subtitle)]
    for section in document.sections:
        parts += [f"## {_literal(section.title)}", *map(_literal, section.paragraphs)]
        parts += [f"{n}. " + "  \n   ".join(map(_literal, item)) for n, item in enumerate(section.items, start=1)]
        parts += [_grid(section.table, _literal, "pipe")] if section.table else []
        parts += [f"```c\n{section.code}```"] if section.code else []
    return "\n\n".join(filter(None, parts))


def as_csv(document: Document, name: str | None) -> str:
    own = document.table(name or next(iter(document.tables)))
    return csv_text([[column.heading for column in own.columns], *own.rows], ".6g")
