"""Findings about where layers run: on the slower side, or in another framework."""

from collections.abc import Iterator

from autotune.backends.device import CPU
from autotune.explanation.findings.finding import Case, Finding, Gain
from autotune.explanation.words import MIXED, duration, side_name
from autotune.ops import make_problem

MOST_FALLBACKS = 5


def better_side(case: Case) -> Iterator[Finding]:
    served, winner = case.sides[case.served].side, case.sides[case.verdict.winner].side
    gain = Gain.between(served.samples_ms, winner.samples_ms, "the whole model")
    if gain.is_real:
        found = f"The model runs on {side_name(served.name)}, and {side_name(winner.name)} is faster."
        remedy = f"Use --placement {'auto' if winner.name == MIXED else winner.name}."
        if case.stage.subject.request.placement == "auto":
            remedy += f" Or let a tune decide: {case.stage.subject.tune_command('--retune')}"
        yield Finding("placement", found, remedy, gain)


def fallbacks(case: Case) -> Iterator[Finding]:
    """No kernel can be timed in its place, so the gain is that of the cheapest there is: a copy of its result."""
    network, picks = case.planned.network, case.planned.decisions.picks
    groups = [indices for problem, indices in network.distinct.items() if problem.falls_back]
    for indices in sorted(groups, key=case.share_of, reverse=True)[:MOST_FALLBACKS]:
        layer, ms = network.layers[indices[0]], sum(case.rows[index].time_ms for index in indices)
        runs, copy = layer.problem["runs"], make_problem("copy", layer.problem.result or (1,))
        pick = case.stage.subject.knowledge.best(copy, case.planned.machine.cpu).pick
        least = len(indices) * float(case.stage.time_alone([(copy, pick)], case.planned, seconds=0).min())
        operators = ", ".join(dict.fromkeys(runs.operators))
        found = f"{layer.name} has no kernel, so {operators} falls back to {runs.framework}. That takes "
        found += f"{duration(ms)}, {case.share_of(indices):.0%} of the layers' time"
        found += ", and brings its tensors to the host and back." if any(p.backend != CPU for p in picks) else "."
        remedy = f"Export the model with operators that have kernels in place of {operators}"
        remedy += ", or cut it before this layer with --outputs." if indices[0] in network.output_layers else "."
        of = "the layer as measured in the model against a measured copy of its result, so the most that can be saved"
        yield Finding("fallback", found, remedy, Gain.estimated(ms, min(least, ms), of), layer.name)
