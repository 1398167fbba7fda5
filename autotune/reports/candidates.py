"""What `autotune explain --layer` says."""

from collections.abc import Sequence

from autotune.explanation.candidates import LayerDetail
from autotune.explanation.words import counted, duration, factor, side_name
from autotune.reports.document import Column, Document, Section, Table, times
from autotune.reports.tables import settings

_COLUMNS = (
    *map(Column, ("Backend", "Family", "Status")),
    *(times("Now ms"), times("Tuned ms"), Column("Of default", factor), Column("Configuration")),
)
_LEGEND = (
    "Now is the kernel alone, timed in turns with the others. Tuned is the time that the tune stored, which on OpenCL "
    "includes the launch. Of default is its time over the default's in the search."
)


def _rows(detail: LayerDetail) -> list[list[object]]:
    return [
        [c.backend, c.family, c.status, c.time_ms, c.stored_ms, c.of_default, settings(c.config)]
        for c in detail.candidates
    ]


def _summary(detail: LayerDetail) -> str:
    if not detail.candidates:
        return f"{detail.name} has no kernel, and so no candidates: it falls back to its own framework."
    among = counted(len(detail.candidates), "candidate")
    for own in (candidate for candidate in detail.candidates if candidate.status == "runs"):
        alone = duration(own.time_ms or 0)
        return f"{detail.name} runs on {side_name(own.backend)} as {own.family}, in {alone} alone. It has {among}."
    return f"{detail.name} runs fused with other layers. By itself it has {among}."


def as_document(model: str, details: Sequence[LayerDetail], notices: Sequence[str]) -> Document:
    sections = [
        Section(
            f"{detail.op} {detail.shape}",
            [_LEGEND] * bool(detail.candidates),
            table=Table(_COLUMNS, _rows(detail)) if detail.candidates else None,
            code=detail.source,
        )
        for detail in details
    ]
    every = Table((Column("Shape"), *_COLUMNS), [[f"{d.op} {d.shape}", *row] for d in details for row in _rows(d)])
    subtitle = f"layer {details[0].name}"
    return Document(model, subtitle, notices, list(map(_summary, details)), sections, {"candidates": every})
