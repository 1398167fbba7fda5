"""Findings about where layers run: on the slower side, in another framework, or on threads that do not pay."""

from collections.abc import Iterator

from autotune.backends.device import CPU
from autotune.errors import counted
from autotune.explanation.findings.finding import Finding, Gain, Profile
from autotune.explanation.words import MIXED, duration, factor, side_name
from autotune.ops import make_problem
from autotune.tuning.stages.threads import threads_of, with_fewer_threads, with_threads

MOST_FALLBACKS = 5
WORTHWHILE = 1.15  # the least speed-up for which twice the cores are well spent
CLEARLY_WORTHWHILE = 1.3  # an interval that reaches this is too wide to tell
TRIES = 3  # another program may hold a core for a moment, which looks the same


def better_side(profile: Profile) -> Iterator[Finding]:
    served, winner = profile.sides[profile.served].side, profile.sides[profile.verdict.winner].side
    gain = Gain.between(served.samples_ms, winner.samples_ms, "the whole model")
    if gain.is_real:
        found = f"The model runs on {side_name(served.name)}, and {side_name(winner.name)} is faster."
        remedy = f"Use --placement {'auto' if winner.name == MIXED else winner.name}."
        if profile.timer.subject.request.placement == "auto":
            remedy += f" Or let a tune decide: {profile.timer.subject.tune_command('--retune')}"
        yield Finding("placement", found, remedy, gain)


def fallbacks(profile: Profile) -> Iterator[Finding]:
    """No kernel can be timed in its place, so the gain is that of the cheapest there is: a copy of its result."""
    network, picks = profile.planned.network, profile.planned.decisions.picks
    groups = [indices for problem, indices in network.distinct.items() if problem.falls_back]
    for indices in sorted(groups, key=profile.share_of, reverse=True)[:MOST_FALLBACKS]:
        layer, ms = network.layers[indices[0]], sum(profile.rows[index].time_ms for index in indices)
        runs, copy = layer.problem["runs"], make_problem("copy", layer.problem.result or (1,))
        pick = profile.timer.subject.knowledge.best(copy, profile.planned.machine.cpu).pick
        least = len(indices) * float(profile.timer.time_alone([(copy, pick)], profile.planned, seconds=0).min())
        operators = ", ".join(dict.fromkeys(runs.operators))
        found = f"{layer.name} has no kernel, so {operators} falls back to {runs.framework}. That takes "
        found += f"{duration(ms)}, {profile.share_of(indices):.0%} of the layers' time"
        found += ", and brings its tensors to the host and back." if any(p.backend != CPU for p in picks) else "."
        remedy = f"Export the model with operators that have kernels in place of {operators}"
        remedy += ", or cut it before this layer with --outputs." if indices[0] in network.output_layers else "."
        of = "the layer as measured in the model against a measured copy of its result, so the most that can be saved"
        yield Finding("fallback", found, remedy, Gain.estimated(ms, min(least, ms), of), layer.name)


def idle_threads(profile: Profile) -> Iterator[Finding]:
    """The same kernels are timed on fewer threads; or on all, if the plan has already given them up."""
    planned, subject = profile.planned, profile.timer.subject
    picks, cores = planned.decisions.picks, planned.machine.cpu.threads
    on_cpu = [index for index, pick in enumerate(picks) if pick.backend == CPU and pick.values("threads")]
    if cores == 1 or not on_cpu:
        return
    if (most := max(map(threads_of, picks))) == 1:
        _, cost = profile.best_of([with_threads(planned, cores, on_cpu)])
        if (gain := cost.reversed(f"the whole model, on {cores} threads and then on one")).is_real:
            found = f"Threads do not pay for this model: it is slower on {cores} than on the one that its plan uses."
            yield Finding("threads", found, "Keep to one, and use the other cores for other work or for a batch.", gain)
        return
    fewer = with_fewer_threads(planned)
    for _ in range(TRIES):
        best, gain = profile.best_of(list(fewer.values()))
        threads, speedup = list(fewer)[best], gain.after_ms / gain.before_ms
        if not gain.interval or speedup >= WORTHWHILE or gain.interval[0] * CLEARLY_WORTHWHILE <= 1:
            return
    found = f"Threads do not pay: {most} run the model {factor(speedup)} as fast as {threads}."
    remedy = f"Use --threads {threads}, which also frees {counted(most - threads, 'core')}."
    if not gain.is_real:
        remedy = f"Use --threads {threads} if the other cores have work to do, or to save power."
    elif profile.timer.interval:
        paced = subject.tune_command("--interval", f"{1e3 * profile.timer.interval:g}ms")
        remedy += f" Or let a tune choose: {paced}"
    yield Finding("threads", found, remedy, gain)
