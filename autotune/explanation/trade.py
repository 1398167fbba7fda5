"""The trade of time against error that a tune in narrow numbers made, as its job remembers it."""

from dataclasses import dataclass
from typing import Any

from autotune.cache import Job
from autotune.explanation.words import duration, factor


@dataclass(frozen=True)
class Trade:
    """The fields are those of the tune's `Report`."""

    tolerance: float
    max_error: float
    loss: float
    formats: list[dict[str, Any]]
    plans_tried: list[dict[str, Any]]
    kept_wide: list[dict[str, Any]]
    """With the layers that stay in fp32 beside the CPU."""
    sentence: str

    @property
    def measure(self) -> str:
        """What the tolerance bounds."""
        return "relative error" if self.loss == self.max_error else "loss by the metric"


def trade_of(job: Job) -> Trade | None:
    report = job.report
    if not (tolerance := report.get("tolerance")):
        return None
    wide = {name: {"layer": name, "format": "fp32", "reason": why} for name, why in report["kept_in_fp32"].items()}
    wide |= {row["layer"]: row for row in report["kept_wide"]}
    error, loss, times = report["max_error"], report["loss"], report["latency_ms"]
    shares = ", ".join(f"{row['share']:.0%} in {row['format']}" for row in report["formats"])
    own = f" and a loss by the metric of {loss:.3g}" * (loss != error)
    sentence = f"The tuned plan has a relative error of {error:.1e}{own}, with a tolerance of {tolerance:g}. "
    sentence += f"It spends {shares}."
    if report["plans_tried"] and (untuned := times.get("untuned")):
        gain = f"{factor(untuned / times['tuned'])} as fast as untuned fp32"
        sentence += f" In the tune it took {duration(times['tuned'])}, {gain}."
    return Trade(tolerance, error, loss, report["formats"], report["plans_tried"], list(wide.values()), sentence)
