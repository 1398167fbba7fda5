"""What tuning cost, and when it has paid for itself."""

import math
from dataclasses import dataclass

from autotune.cache import Job
from autotune.errors import counted
from autotune.explanation.words import duration
from autotune.planning.coverage import SEARCHED, TIMED_DEFAULT, Coverage, budget_advice
from autotune.tuning.race import TIE


@dataclass(frozen=True)
class Price:
    """The times are the tune's own last measurement, in which the defaults and the winner took turns."""

    spent_seconds: float
    trials: int | None
    untuned_ms: float | None
    tuned_ms: float | None
    saved_ms: float | None
    break_even_runs: int | None
    """None where nothing measurable was saved."""
    sentence: str


def price_of(job: Job, placement: str, coverage: Coverage | None = None) -> Price:
    trials, times = job.history[-1][1] if job.history else None, job.report.get("latency_ms", {})
    untuned, tuned = times.get("untuned"), times.get(placement, times.get("tuned"))
    is_capped = job.spent_seconds == job.finished_budget  # what it took beyond that is not kept
    spent = f"Tuning took {'at least ' * is_capped}{job.spent_seconds:.1f} s" + (
        f" for {counted(trials, 'trial')}" if trials else ""
    )
    if not (untuned and tuned) and job.report.get("unfinished"):
        advice = budget_advice(job.report.get("useful_budget"))
        sentence = f"The tune's budget ended before the model was checked. The same command goes on, and {advice}."
        return Price(job.spent_seconds, trials, None, None, None, None, sentence)
    if not untuned or not tuned:
        cause = "ran on a busy machine" if job.report.get("busy") else "was interrupted"
        sentence = f"{spent} and {cause}, so its gain is not known; the same command resumes it."
        return Price(job.spent_seconds, trials, None, None, None, None, sentence)
    saved, runs, useful = untuned - tuned, None, job.report.get("useful_budget")
    if saved > TIE * untuned:
        runs = math.ceil(1e3 * job.spent_seconds / saved)
        use = runs * max(job.interval_ms, tuned) / 1e3
        pace = f"at a run every {job.interval_ms:g} ms" if job.interval_ms else "back to back"
        sentence = (
            f"{spent}, and saves {duration(saved)} a run ({duration(untuned)} with the defaults, {duration(tuned)} "
            f"tuned). It breaks even after {counted(runs, 'run')}, which take {_long(use)} {pace}."
        )
        sentence += f" The search was cut short: {budget_advice(useful)}." if useful else ""
    elif coverage and (left := coverage[TIMED_DEFAULT]["layers"]):
        what = f"left {counted(left, 'layer')} unsearched" if coverage[SEARCHED]["layers"] else "had no time to search"
        sentence = f"{spent}, and {what}, so what a search would gain is not known; {budget_advice(useful)}."
    elif coverage and not coverage[SEARCHED]["layers"]:
        sentence = f"{spent}, and none of these layers was searched."
    elif useful:
        sentence = f"{spent}, and had found nothing faster when its budget ended; {budget_advice(useful)}."
    else:
        sentence = f"{spent}, and found nothing faster than the defaults ({duration(untuned)}): it never breaks even."
    return Price(job.spent_seconds, trials, untuned, tuned, saved, runs, sentence)


def _long(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
