"""What `autotune explain --compare` says."""

from collections.abc import Mapping, Sequence

from autotune.explanation.side_by_side import SideBySide
from autotune.explanation.words import counted
from autotune.reports.document import Column, Document, Section, Table, times

SHOWN_FLIPS = 10


def _table(found: SideBySide, heading: str, by_column: Sequence[Mapping[str, float | None]]) -> Table:
    labels, rows = [column.label for column in found.columns], []
    for name in by_column[0]:
        own = [times.get(name) for times in by_column]
        timed = [(ms, label) for ms, label in zip(own, labels, strict=True) if ms is not None]
        rows.append([name, *own, min(timed)[1] if timed else None])
    return Table([Column(heading), *(times(f"{label} ms") for label in labels), Column("Fastest")], rows)


def as_document(found: SideBySide) -> Document:
    first = found.columns[0].operators
    operators = [
        {op: column.operators.get(op) for op in sorted(first, key=first.__getitem__, reverse=True)}
        | {"All layers": column.kernel_ms, "Wall time": column.wall_ms}
        for column in found.columns
    ]
    tables = {
        "operators": _table(found, "Operator", operators),
        "layers": _table(found, "Layer", [column.layers for column in found.columns]),
        "flips": Table(list(map(Column, ("Kind", "Name", "Times"))), [[*vars(flip).values()] for flip in found.flips]),
    }
    flips = [[f"{flip.name} ({flip.kind}): {flip.sentence}."] for flip in found.flips]
    shown = flips[: sum(flip.kind == "operator" for flip in found.flips) + SHOWN_FLIPS]
    lead = "These are faster on the side that loses overall." if flips else "Nowhere: no loser is ahead on any layer."
    if more := len(flips) - len(shown):
        lead += f" --table flips lists {counted(more, 'more layer')}."
    source = "Each layer as its tune timed it alone, with its launch. Wall time is the tune's of the whole model."
    sections = [
        Section("By operator type", [source], table=tables["operators"], key="operators"),
        Section("Where the winner flips", [lead], shown, key="flips"),
    ]
    devices = "; ".join(f"{c.label} is {c.device}" for c in found.columns if not c.machine.startswith(c.device))
    subtitle = "devices side by side, from the cache" + f" ({devices})" * bool(devices)
    return Document(found.model, subtitle, found.notices, found.sentences, sections, tables)
