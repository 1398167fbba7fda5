"""What would make a model faster. Each finding tries its own remedy, and reports the gain that it measured."""

from autotune.errors import AutotuneError, first_line
from autotune.explanation.findings import batches, placement, shapes
from autotune.explanation.findings.finding import Finding, Profile

__all__ = ["Finding", "Profile", "find_all"]

_FINDERS = (
    placement.better_side,
    shapes.dominant_layer,
    shapes.single_rows,
    shapes.wasted_lanes,
    placement.idle_threads,
    placement.fallbacks,
    batches.turning_batch,
)


def find_all(profile: Profile, notes: list[str]) -> list[Finding]:
    """A remedy that cannot be built costs a note, not the report."""
    findings: list[Finding] = []
    for finder in _FINDERS:
        try:
            findings += finder(profile)
        except AutotuneError as error:
            if finder is batches.turning_batch and profile.batches:
                raise
            notes.append(f"a remedy could not be tried ({finder.__name__.replace('_', ' ')}): {first_line(error)}")
    return findings
