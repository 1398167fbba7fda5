"""Findings about single layers: one that dominates, a dense one fed row by row, and channels that waste lanes."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from autotune.backends.device import CPU
from autotune.errors import counted
from autotune.explanation.candidates import rivals
from autotune.explanation.findings import reshaping
from autotune.explanation.findings.finding import Finding, Gain, Profile
from autotune.explanation.words import factor
from autotune.families.constraints import ceil_div
from autotune.planning.coverage import TIMED_DEFAULT, UNMEASURED

DOMINANT = 0.2  # these three are shares of the time of all the layers
ROWS_MATTER = 0.1
LANES_MATTER = 0.02
LEAST_WASTE = 0.15
RIVALS = 3
BATCH_OF_ROWS = 32


def dominant_layer(profile: Profile) -> Iterator[Finding]:
    """First other kernels are tried inside the model. If none is faster, only a smaller layer can be."""
    layers, parts = profile.planned.network.layers, defaultdict(list)
    for index, layer in enumerate(layers):  # a layer that runs in bands comes once for each
        parts[layer.name, layer.problem].append(index)
    indices = max(parts.values(), key=profile.share_of, default=[])
    if profile.share_of(indices) < DOMINANT or layers[indices[0]].problem.falls_back:
        return
    row, problem, decisions = profile.rows[indices[0]], layers[indices[0]].problem, profile.planned.decisions
    found = f"{row.name} ({problem.text}) takes {profile.share_of(indices):.0%} of the layers' time"
    found += f", at {row.roofline:.0%} of its roofline; {row.bound} bounds it." if row.roofline else "."
    own, subject = decisions.picks[indices[0]], profile.timer.subject
    picks = [p for p in rivals(problem, profile.planned.machine.devices[own.backend], subject) if p != own]
    picks = sorted(picks, key=lambda pick: pick.family == own.family)[:RIVALS]
    if picks:
        swapped = ([p if i in indices else kept for i, kept in enumerate(decisions.picks)] for p in picks)
        best, gain = profile.best_of(
            [replace(profile.planned, decisions=replace(decisions, picks=(*p,))) for p in swapped]
        )
        if gain.is_real:
            config = " ".join(f"{name}={value}" for name, value in picks[best].items)
            command = subject.tune_command(*["--retune"] * (row.origin == "exact"))
            remedy = f"Another kernel is faster here ({picks[best].family.name}, {config}). Tune: {command}"
            yield Finding("dominant layer", found, remedy, gain, row.name)
            return
    if problem.op == "copy" and problem.layout:
        before, after = len(indices) * profile.beside(indices[0], [problem.bare]).T
        if (gain := Gain.between(before, after, "the layer alone, against a copy that keeps the order")).is_real:
            remedy = "It only changes the layout. Keep the tensor in its order: channels last, for an image."
            yield Finding("dominant layer", found, remedy, gain, row.name)
            return
    tried = f"No other kernel was faster here ({len(picks)} tried), so make" if picks else "Make"
    if row.tuning in (TIMED_DEFAULT, UNMEASURED):
        tried = f"Its kernel has not been searched, so tune first ({subject.tune_command()}). Failing that, make"
    if not (half := reshaping.halved(problem)):
        yield Finding("dominant layer", found, f"{tried} the layer smaller in the model.", None, row.name)
        return
    before, after = len(indices) * profile.beside(indices[0], [half[0]]).T
    if (gain := Gain.between(before, after, "the layer alone")).is_real:
        remedy = f"{tried} the layer smaller, if accuracy allows: {half[1]}."
    else:
        remedy = f"{tried} the layer smaller in the model, but not with {half[1]}, which saves nothing."
    yield Finding("dominant layer", found, remedy, gain, row.name)


def single_rows(profile: Profile) -> Iterator[Finding]:
    network = profile.planned.network
    dense = [indices for problem, indices in network.distinct.items() if reshaping.takes_one_row(problem)]
    indices = max(dense, key=profile.share_of, default=[])
    if profile.share_of(indices) < ROWS_MATTER:
        return
    layer = network.layers[indices[0]]
    repeats = sum(network.layers[index].operands[1] == layer.operands[1] for index in indices)
    rows = repeats if repeats > 1 else BATCH_OF_ROWS
    if not (together := reshaping.with_rows(layer.problem, rows)):
        return
    one, many = profile.beside(indices[0], [together]).T
    weights = f"{layer.operands[1].type.bytes / 1e6:.3g} MB"
    found = f"{layer.name} ({layer.problem.text}) is a dense layer fed one row at a time, so it reads its {weights} "
    found += f"of weights for every row. It takes {profile.share_of(indices):.0%} of the layers' time."
    if repeats > 1:
        remedy = f"The model applies it {repeats} times. Stack those rows, and apply it once."
        gain = Gain.between(rows * one, many, f"{rows} rows through the layer alone")
    else:
        remedy = f"If the application has several rows, such as time steps or requests, pass them {rows} at a time."
        gain = Gain.between(one, many / rows, "one row through the layer alone")
    if gain.is_real:
        yield Finding("one row at a time", found, remedy, gain, layer.name)


def _lanes(profile: Profile, index: int) -> int:
    """The CPU's own width, since a narrower vector leaves the rest of the unit idle too."""
    pick = profile.planned.decisions.picks[index]
    return profile.planned.machine.cpu.lanes if pick.backend == CPU else max(pick.values("lanes").values(), default=1)


def wasted_lanes(profile: Profile) -> Iterator[Finding]:
    """The layer that wastes most is timed at the next whole number of vectors below and above."""
    network, wasteful = profile.planned.network, []
    for problem, indices in network.distinct.items():
        if channels := reshaping.vector_channels(problem):
            lanes = _lanes(profile, indices[0])
            if (waste := 1 - channels / (ceil_div(channels, lanes) * lanes)) >= LEAST_WASTE:
                wasteful.append((waste * profile.share_of(indices), waste, channels, lanes, indices))
    if sum(entry[0] for entry in wasteful) < LANES_MATTER:
        return
    _, waste, channels, lanes, indices = max(wasteful)
    layer, below = network.layers[indices[0]], channels // lanes * lanes
    changed = {n: p for n in (below, below + lanes) if (p := reshaping.with_channels(layer.problem, n))}
    if not changed:
        return
    own, *others = len(indices) * profile.beside(indices[0], list(changed.values())).T
    times, each = dict(zip(changed, others, strict=True)), " in each group" * (reshaping.groups_of(layer.problem) > 1)
    found = f"{layer.name} ({layer.problem.text}) has {counted(channels, 'channel')}{each}, which waste {waste:.0%} "
    found += f"of its {lanes}-lane vectors."
    if more := sum(len(entry[-1]) for entry in wasteful) - 1:
        share = sum(profile.share_of(entry[-1]) for entry in wasteful)
        found += f" With {counted(more, 'more layer')} like it, that is {share:.0%} of the layers' time."
    what = "the layer alone" if len(indices) == 1 else f"the {len(indices)} such layers alone"
    above, remedy, gain = below + lanes, f"Use multiples of {lanes} channels.", None
    if above in times:
        cost = Gain.between(times[above], own, what)
        remedy += f" With {above}, {factor(above / channels)} as many, the layer takes "
        remedy += f"{factor(cost.before_ms / cost.after_ms)} the time."
        gain = Gain.between(own, times[above] * channels / above, f"the same work in full vectors, in {what}")
    fewer = Gain.between(own, times[below], what) if below in times else None
    if fewer and fewer.is_real:
        remedy, gain = f"{remedy} To save time, cut it to {below}.", fewer
    if gain and gain.is_real:
        yield Finding("wasted lanes", found, remedy, gain, layer.name)
