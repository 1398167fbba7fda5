"""A traced run of each side in the Trace Event format, which Perfetto and chrome://tracing open."""

from typing import Any

from autotune.explanation.explanation import Explanation
from autotune.explanation.words import LABELS
from autotune.reports.tables import settings

_LANES = list(LABELS)


def as_trace(found: Explanation) -> dict[str, Any]:
    """A process for each side, and a thread for each backend. Times are in microseconds."""
    events: list[dict[str, Any]] = []
    for number, (side, spans) in enumerate(found.timelines.items(), start=1):
        process = 10 * number
        threads = {lane: process + 1 + _LANES.index(lane) for lane in _LANES if any(s.lane == lane for s in spans)}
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
