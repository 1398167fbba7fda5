"""Numbers and names as they stand in a sentence."""

import math

from autotune.backends.backend import backend_named, backend_names
from autotune.backends.device import CPU

MIXED = "mixed"
LABELS = {name: backend_named(name).title for name in backend_names()} | {MIXED: "Mixed"}
"""Of each side, the plainest first."""


def side_name(side: str, *, capital: bool = False) -> str:
    name = {CPU: "the CPU", MIXED: "the mixed placement"}.get(side) or LABELS.get(side, side)
    return name[0].upper() + name[1:] if capital else name


def _three_digits(value: float) -> str:
    return f"{value:.{min(max(2 - math.floor(math.log10(abs(value))), 0), 2)}f}" if value else "0"


def duration(ms: float) -> str:
    return f"{_three_digits(1e3 * ms)} µs" if 0 < abs(ms) < 0.9995 else f"{_three_digits(ms)} ms"


def span(low_ms: float, high_ms: float) -> str:
    return f"{duration(low_ms)} to {duration(high_ms)}"


def factor(ratio: float) -> str:
    return f"{_three_digits(ratio)}×"
