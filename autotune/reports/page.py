"""A report for a browser: one HTML page that needs nothing else, and a trace that Perfetto opens."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from autotune.explanation.explanation import Explanation
from autotune.explanation.words import LABELS
from autotune.reports import charts
from autotune.reports.document import Document
from autotune.reports.explanation import PARTS
from autotune.reports.tables import printable, settings


def as_page(document: Document, found: Explanation | None = None, command: str = "explain") -> str:
    """With the measurements, it has charts too. Every value is escaped, and none reaches a script or a style."""
    environment = Environment(
        loader=PackageLoader("autotune.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["printable"] = printable
    drawn = found and {
        "split": charts.split_bars(found),
        "timelines": charts.timelines(found),
        "roofline": charts.roofline(found),
        "has_integer_roof": any(roof.integer_gops for roof in found.roofs.values()),
        "progress": charts.progress(found),
        "trade": charts.trade(found),
        "backends": {backend: LABELS[backend] for backend in found.devices},
    }
    return environment.get_template("page.html").render(document=document, charts=drawn, parts=PARTS, command=command)


def as_trace(found: Explanation) -> dict[str, Any]:
    """In the Trace Event format: a process for each side, and a thread for each backend. Times are in microseconds."""
    events: list[dict[str, Any]] = []
    for number, (side, spans) in enumerate(found.timelines.items(), start=1):
        process = 10 * number
        threads = {lane: process + at for at, lane in enumerate(LABELS, 1) if any(s.lane == lane for s in spans)}
        title = f"{found.model}: {LABELS[side]} placement"
        events.append({"ph": "M", "name": "process_name", "pid": process, "tid": process, "args": {"name": title}})
        for lane, thread in threads.items():
            name = {"name": LABELS[lane]}
            events.append({"ph": "M", "name": "thread_name", "pid": process, "tid": thread, "args": name})
        for span in spans:
            # Viewers count whole nanoseconds, and refuse slices that overlap by one.
            start, end = round(1e6 * span.start_ms), round(1e6 * (span.start_ms + span.ms))
            event = {"ph": "X", "name": span.name, "cat": span.part, "pid": process, "tid": threads[span.lane]}
            event |= {"ts": start / 1e3, "dur": (end - start - 2) / 1e3}
            if span.layer is not None:
                row = found.layers[side][span.layer]
                event["args"] = {"op": row.op, "shape": row.shape, "family": row.family, "config": settings(row.config)}
            events += [event] * (end - start > 2)
    return {"traceEvents": events, "displayTimeUnit": "ms", "otherData": {"devices": found.devices}}
