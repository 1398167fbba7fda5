"""Threads that do not pay."""

from collections.abc import Iterator

from autotune.backends.device import CPU
from autotune.explanation.findings.finding import Case, Finding
from autotune.explanation.words import counted, factor
from autotune.tuning.stages.threads import threads_of, with_fewer_threads, with_threads

WORTHWHILE = 1.15  # the least speed-up for which twice the cores are well spent
CLEARLY_WORTHWHILE = 1.3  # an interval that reaches this is too wide to tell
TRIES = 3  # another program may hold a core for a moment, which looks the same
KIND = "threads"


def idle_threads(case: Case) -> Iterator[Finding]:
    """The same kernels are timed on fewer threads; or on all, if the plan has already given them up."""
    planned, subject = case.planned, case.stage.subject
    picks, cores = planned.decisions.picks, planned.machine.cpu.threads
    on_cpu = [index for index, pick in enumerate(picks) if pick.backend == CPU and "threads" in pick.config]
    if cores == 1 or not on_cpu:
        return
    if (most := max(map(threads_of, picks))) == 1:
        _, cost = case.best_of([with_threads(planned, cores, on_cpu)])
        if (gain := cost.reversed(f"the whole model, on {cores} threads and then on one")).is_real:
            found = f"Threads do not pay for this model: it is slower on {cores} than on the one that its plan uses."
            yield Finding(KIND, found, "Keep to one, and use the other cores for other work or for a batch.", gain)
        return
    fewer = with_fewer_threads(planned)
    for _ in range(TRIES):
        best, gain = case.best_of(list(fewer.values()))
        threads, speedup = list(fewer)[best], gain.after_ms / gain.before_ms
        if not gain.interval or speedup >= WORTHWHILE or gain.interval[0] * CLEARLY_WORTHWHILE <= 1:
            return
    found = f"Threads do not pay: {most} run the model {factor(speedup)} as fast as {threads}."
    remedy = f"Use --threads {threads}, which also frees {counted(most - threads, 'core')}."
    if not gain.is_real:
        remedy = f"Use --threads {threads} if the other cores have work to do, or to save power."
    elif case.stage.interval:
        paced = subject.tune_command("--interval", f"{1e3 * case.stage.interval:g}ms")
        remedy += f" Or let a tune choose: {paced}"
    yield Finding(KIND, found, remedy, gain)
