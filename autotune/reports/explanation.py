"""What `autotune explain` says of a model, of one layer's candidates, and of devices side by side."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from autotune.errors import counted
from autotune.explanation.candidates import LayerDetail
from autotune.explanation.explanation import Explanation
from autotune.explanation.findings.finding import Finding, Gain
from autotune.explanation.layers import LayerRow
from autotune.explanation.side_by_side import SideBySide
from autotune.explanation.trade import Trade
from autotune.explanation.verdict import Side
from autotune.explanation.words import LABELS, MIXED, duration, factor, side_name
from autotune.ops import format_shape
from autotune.planning.coverage import in_words
from autotune.reports.coverage import HEADINGS
from autotune.reports.document import Column, Document, Section, Table, percents, times
from autotune.reports.tables import settings

PARTS = {
    "compute": "Compute",
    "launch": "Launch",
    "transfer": "Transfer",
    "layout": "Layout change",
    "waiting": "Waiting",
    "rest": "Rest",
}
_COLUMNS = (
    *map(Column, ("Backend", "Family", "Status")),
    *(times("Now ms"), times("Tuned ms"), Column("Of default", factor), Column("Configuration")),
)
_LEGEND = (
    "Now is the kernel alone, timed in turns with the others. Tuned is the time that the tune stored, which on OpenCL "
    "includes the launch. Of default is its time over the default's in the search."
)
SHOWN_FLIPS = 10


def parts_of(side: Side) -> dict[str, float]:
    return asdict(side.split) | {"rest": side.rest_ms}


def _gain_text(gain: Gain | None) -> str:
    if not gain:
        return "No gain was measured."
    change = f"{duration(gain.before_ms)} → {duration(gain.after_ms)}"
    if not gain.interval:
        return f"Estimated gain, not measured: {duration(gain.saved_ms)}, {change} ({gain.of})."
    low, high = map(factor, gain.interval)
    ratio = f"{factor(gain.before_ms / gain.after_ms)}, 90% interval {low} to {high}"
    size = f"Measured gain: {duration(gain.saved_ms)}" if gain.is_real else "Measured, with no gain in time"
    return f"{size}; {change} for {gain.of} ({ratio})."


def _finding_lines(finding: Finding) -> list[str]:
    return [finding.problem, f"Remedy: {finding.remedy}", _gain_text(finding.gain)]


def _findings_table(findings: list[Finding]) -> Table:
    rows = []
    for f in findings:
        gain = f.gain and [f.gain.before_ms, f.gain.after_ms, f.gain.saved_ms, f.gain.measured, f.gain.of]
        rows.append([f.kind, f.layer, f.problem, f.remedy, *(gain or [None] * 5)])
    words = map(Column, ("Kind", "Layer", "Finding", "Remedy"))
    return Table([*words, *map(times, ("Before ms", "After ms", "Saved ms")), Column("Measured"), Column("Of")], rows)


def _split_table(sides: list[Side]) -> Table:
    columns = [Column("Part"), *(c for s in sides for c in (times(f"{LABELS[s.name]} ms"), percents("%")))]
    parts = [parts_of(side) | {"wall": side.wall_ms} for side in sides]
    rows = [
        [label, *(value for own in parts for value in (own[part], 100 * own[part] / own["wall"]))]
        for part, label in (PARTS | {"wall": "Wall time"}).items()
    ]
    return Table(columns, rows)


def _operator_rows(side: Side, rows: list[LayerRow]) -> list[dict[str, Any]]:
    counts, total = Counter(row.op for row in rows), sum(side.operators.values()) or 1
    ranked = sorted(side.operators.items(), key=lambda entry: -entry[1])
    return [{"op": op, "layers": counts[op], "time_ms": ms, "percent": 100 * ms / total} for op, ms in ranked]


def _operators(found: Explanation) -> dict[str, list[dict[str, Any]]]:
    return {side.name: _operator_rows(side, found.layers[side.name]) for side in found.sides if side.name != MIXED}


def _operators_table(found: Explanation) -> Table:
    by_side = {side: {row["op"]: row for row in rows} for side, rows in _operators(found).items()}
    columns = [Column("Operator"), *(c for s in by_side for c in (times(f"{LABELS[s]} kernel ms"), percents("%")))]
    rows = [
        [op, *(own.get(op, {}).get(key) for own in by_side.values() for key in ("time_ms", "percent"))]
        for op in dict.fromkeys(op for own in by_side.values() for op in own)
    ]
    return Table(columns, rows)


def _runner_up(row: LayerRow) -> str | None:
    """Only what differs from the configuration that runs."""
    if not (second := row.runner_up):
        return None
    changes = {name: value for name, value in second.config.items() if row.config.get(name) != value}
    what = settings(changes) if second.family == row.family else second.family
    return f"{what} ({factor(second.ratio)})" if second.ratio else what


def _layers_table(found: Explanation) -> Table:
    """The slowest first. Where a layer is the same on another side, its time there is beside it."""
    others = {
        side: {(row.name, row.shape): row.time_ms for row in rows}
        for side, rows in found.layers.items()
        if side not in (found.served, MIXED)
    }
    columns = [Column("Layer"), Column("Operator"), times("ms"), percents("%")]
    columns += [*(times(f"{LABELS[side]} ms") for side in others), percents("% of roofline")]
    columns += map(Column, ("Bound", "Backend", "Family", "Origin", "Shape", "Configuration", "Runner-up", "Tuning"))
    rows = [
        [
            *(row.name, row.op, row.time_ms, 100 * row.share),
            *(own.get((row.name, row.shape)) for own in others.values()),
            *(
                row.roofline and 100 * row.roofline,
                row.bound,
                row.backend + f" {row.precision}" * (row.precision != "fp32"),
            ),
            *(row.family, row.origin, row.shape, settings(row.config), _runner_up(row), HEADINGS.get(row.tuning)),
        ]
        for row in sorted(found.layers[found.served], key=lambda row: -row.time_ms)
    ]
    return Table(columns, rows)


def _roofs(found: Explanation) -> list[str]:
    return [
        f"Measured roofs on {side_name(backend)}: {roof.gflops:.0f} GFLOP/s, and reading at {roof.gb_per_s[0][1]:.0f} "
        f"GB/s from the nearest cache down to {roof.gb_per_s[-1][1]:.0f} GB/s from memory."
        + (
            f" For narrow products, the arithmetic roof scales to {roof.integer_gops:.0f} GOP/s."
            if roof.integer_gops
            else ""
        )
        for backend, roof in found.roofs.items()
    ]


def narrow_layers(plan: Mapping[str, Any]) -> str:
    return ", ".join(f"{count} in {name}" for name, count in sorted(plan["layers"].items())) or "none"


def _trade_tables(trade: Trade) -> dict[str, Table]:
    def verdict(plan: Mapping[str, Any]) -> str:
        is_past = plan["loss"] > trade.tolerance
        return "chosen" if plan["chosen"] else "past the tolerance" if is_past else ""

    columns = [times("ms"), Column(trade.measure.capitalize(), "{:.1e}".format), Column("Narrow layers")]
    plans = [[plan["ms"], plan["loss"], narrow_layers(plan), verdict(plan)] for plan in trade.plans_tried]
    wide = [[row["layer"], row["format"], row["reason"]] for row in trade.kept_wide]
    return {
        "plans": Table([*columns, Column("Outcome")], plans),
        "wide": Table(list(map(Column, ("Layer", "Stays in", "Because"))), wide),
    }


def _trade_sections(trade: Trade, tables: Mapping[str, Table]) -> list[Section]:
    plans, wide = (tables[name] if tables[name].rows else None for name in ("plans", "wide"))
    tried = (
        "These plans were tried with default kernels. The chosen one is the fastest that leaves room below the "
        "tolerance for inputs that the tune has not seen."
    )
    none = ["None: each layer runs in the format that was fastest for it."] * (not wide)
    return [
        Section("Time against error", [trade.sentence, *[tried] * bool(plans)], table=plans, key="trade"),
        Section("Layers that stay wide", none, table=wide, key="wide"),
    ]


def as_document(found: Explanation) -> Document:
    devices = " and ".join(f"{name} ({LABELS[backend]})" for backend, name in found.devices.items())
    pace = f"one run every {found.interval_ms:g} ms" if found.interval_ms else "runs back to back"
    tables = {
        "layers": _layers_table(found),
        "operators": _operators_table(found),
        "split": _split_table(found.sides),
        "findings": _findings_table(found.findings),
        **(_trade_tables(found.trade) if found.trade else {}),
    }
    rest = "The parts come from traced runs and the wall time from plain ones; the rest is the difference."
    nothing = ["None is given for a busy machine." if found.busy else "Nothing stands out."] * (not found.findings)
    price = found.price.sentence if found.price else "The cache has no tune of this model on this machine."
    sections = [
        Section("Where the time goes", [rest], table=tables["split"], key="split"),
        Section("Findings", nothing, list(map(_finding_lines, found.findings)), key="findings"),
        Section("By operator type", table=tables["operators"], key="operators"),
        Section("The price of tuning", [price], key="price"),
        *(_trade_sections(found.trade, tables) if found.trade else ()),
        Section(f"By layer, as served on {side_name(found.served)}", _roofs(found), (), tables["layers"], key="layers"),
    ]
    if found.notes:
        sections.append(Section("Notes", [f"{note[0].upper()}{note[1:]}." for note in found.notes], key="notes"))
    subtitle = f"input {', '.join(map(format_shape, found.inputs.values()))} on {devices}, {pace}"
    verdict = [*found.verdict.sentences, f"The plan that is served has {in_words(found.coverage)}."]
    return Document(found.model, subtitle, found.notices, verdict, sections, tables)


def as_json(found: Explanation) -> dict[str, Any]:
    operators = _operators(found)
    return {
        **{name: getattr(found, name) for name in ("model", "inputs", "devices", "interval_ms", "notices")},
        "verdict": asdict(found.verdict),
        "served": found.served,
        "sides": {
            side.name: {"wall_ms": side.wall_ms, "split_ms": parts_of(side), "samples_ms": side.samples_ms}
            for side in found.sides
        },
        "findings": list(map(asdict, found.findings)),
        "operators": operators,
        "price": found.price and asdict(found.price),
        "coverage": found.coverage,
        "busy": found.busy,
        "trade": found.trade and asdict(found.trade),
        "search": [{"seconds": at, "trials": trials, "of_defaults": own} for at, trials, own in found.history],
        "roofs": {backend: asdict(roof) for backend, roof in found.roofs.items()},
        "layers": list(map(asdict, found.layers[found.served])),
        "other_layers": {s: list(map(asdict, rows)) for s, rows in found.layers.items() if s != found.served},
        "notes": found.notes,
    }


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


def layer_document(model: str, details: Sequence[LayerDetail], notices: Sequence[str]) -> Document:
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


def _devices_table(found: SideBySide, heading: str, by_column: Sequence[Mapping[str, float | None]]) -> Table:
    labels, rows = [column.label for column in found.columns], []
    for name in by_column[0]:
        own = [times.get(name) for times in by_column]
        timed = [(ms, label) for ms, label in zip(own, labels, strict=True) if ms is not None]
        rows.append([name, *own, min(timed)[1] if timed else None])
    return Table([Column(heading), *(times(f"{label} ms") for label in labels), Column("Fastest")], rows)


def devices_document(found: SideBySide) -> Document:
    first = found.columns[0].operators
    operators = [
        {op: column.operators.get(op) for op in sorted(first, key=first.__getitem__, reverse=True)}
        | {"All layers": column.kernel_ms, "Wall time": column.wall_ms}
        for column in found.columns
    ]
    tables = {
        "operators": _devices_table(found, "Operator", operators),
        "layers": _devices_table(found, "Layer", [column.layers for column in found.columns]),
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
