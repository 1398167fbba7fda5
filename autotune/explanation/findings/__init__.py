"""What would make a model faster. Each finding tries its own remedy, and reports the gain that it measured."""

from autotune.errors import AutotuneError
from autotune.explanation.findings import batches, placement, shapes, threads
from autotune.explanation.findings.finding import Case, Finding

__all__ = ["Case", "Finding", "find_all"]

_FINDERS = (
    placement.better_side,
    shapes.dominant_layer,
    shapes.single_rows,
    shapes.wasted_lanes,
    threads.idle_threads,
    placement.fallbacks,
    batches.turning_batch,
)


def find_all(case: Case, notes: list[str]) -> list[Finding]:
    """A remedy that cannot be built costs a note, not the report."""
    findings: list[Finding] = []
    for finder in _FINDERS:
        try:
            findings += finder(case)
        except AutotuneError as error:
            if finder is batches.turning_batch and case.batches:
                raise
            cause = str(error).partition("\n")[0]
            notes.append(f"a remedy could not be tried ({finder.__name__.replace('_', ' ')}): {cause}")
    return findings
