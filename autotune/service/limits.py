"""The service's stated limits."""

HEADER_BYTES = 64 << 10
QUERY_BYTES = 16 << 10
REPORT_BYTES = 1 << 20
UPLOAD_BYTES = 8 << 20
BODY_SECONDS = 30.0
"""For a request's body to arrive."""
SILENT_SECONDS = 65.0
"""For the next request's headers to arrive, or an answer to be taken. The usual proxy keeps an idle connection 60."""
WAITING_REQUESTS = 256
"""On one connection, sent before the answer to an earlier one."""
LOCK_SECONDS = 5.0
"""For another process to let go of the cache."""
PROBLEM_CHARACTERS = 4096
REPORTED_MISSES = 1000
QUEUED_MISSES = 10_000
CHANNELS = 1 << 16
"""Of an operator that is rewritten before it runs, which takes work for each channel."""


def in_units(size: int) -> str:
    return f"{size >> 20} MiB" if size >= 1 << 20 else f"{size >> 10} KiB"
