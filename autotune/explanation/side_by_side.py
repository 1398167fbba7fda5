"""One model on the devices of a merged cache, from what their tunes stored. No device need be attached."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from autotune.backends.device import CPU, Device
from autotune.cache import Contents, Key
from autotune.errors import InputError, counted
from autotune.explanation.words import LABELS, duration, factor, side_name
from autotune.planning.inherited import with_inherited
from autotune.planning.model import Model
from autotune.planning.stored import stored_machine

FLIP = 1.05  # times from different tunes are not paired, so a smaller lead means nothing


@dataclass(frozen=True)
class DeviceTimes:
    """One backend of one machine, as a plain cost table in milliseconds."""

    machine: str
    backend: str
    device: str
    wall_ms: float | None
    operators: Mapping[str, float]
    layers: Mapping[str, float] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return f"{self.machine} {LABELS[self.backend]}"

    @property
    def kernel_ms(self) -> float:
        return sum(self.operators.values())


@dataclass(frozen=True)
class Flip:
    kind: str
    """`operator` or `layer`."""
    name: str
    sentence: str


@dataclass(frozen=True)
class SideBySide:
    model: str
    notices: list[str]
    sentences: list[str]
    columns: list[DeviceTimes]
    flips: list[Flip]


def side_by_side(model: str, columns: Sequence[DeviceTimes], notices: Sequence[str] = ()) -> SideBySide:
    """Wall time decides where every column has one. Then come the operators and layers that go against it."""
    by_wall = all(column.wall_ms for column in columns)

    def total(column: DeviceTimes) -> float:
        return (column.wall_ms if by_wall else None) or column.kernel_ms

    machines: defaultdict[str, list[DeviceTimes]] = defaultdict(list)
    for column in sorted(columns, key=total):
        machines[column.machine].append(column)
    best = [own[0] for own in machines.values()]
    clock = "" if by_wall else " in kernel time"
    sentences = [
        f"{best[0].label} is fastest{clock}: {duration(total(best[0]))} against {duration(total(other))} for "
        f"{other.label}, {factor(total(other) / total(best[0]))} as fast."
        for other in best[1:]
    ]
    pairs = {machine: own for machine, own in machines.items() if len(own) > 1}
    for machine, (first, second, *_) in pairs.items():
        is_trap = second.kernel_ms < first.kernel_ms
        trap = f", although the kernels are faster on {side_name(second.backend)}" * is_trap
        times = f"{duration(total(first))} against {duration(total(second))}"
        sentences.append(f"On {machine}, {side_name(first.backend)} wins{clock}: {times}{trap}.")
    if len({own[0].backend for own in pairs.values()}) > 1:
        sentences.append("The winning backend flips between these machines, so each needs its own plan.")
    contests = [*((best[0], other) for other in best[1:]), *((own[0], own[1]) for own in pairs.values())]
    flips = [flip for kind in ("operator", "layer") for pair in contests for flip in _flips(kind, *pair)]
    return SideBySide(model, list(notices), sentences, list(columns), flips)


def _flips(kind: str, winner: DeviceTimes, loser: DeviceTimes) -> list[Flip]:
    ours, theirs = (column.operators if kind == "operator" else column.layers for column in (winner, loser))
    flipped = [name for name, ms in ours.items() if name in theirs and ms > FLIP * theirs[name]]
    return [
        Flip(kind, name, f"{duration(theirs[name])} on {loser.label} against {duration(ours[name])} on {winner.label}")
        for name in sorted(flipped, key=lambda name: theirs[name] - ours[name])
    ]


def from_cache(model: Model, contents: Contents, wanted: Sequence[str] = ()) -> SideBySide:
    """`wanted` picks machines by a part of a device's name or key."""
    tuned = _tuned_machines(model, contents := with_inherited(contents, model))
    held = ", ".join(tuned) or "none"
    for word in wanted:
        if not any(_matches(word, name, own) for name, own in tuned.items()):
            raise InputError(f"no device like {word!r} has tuned {model.graph.name} in this cache; it has: {held}")
    tuned = {name: own for name, own in tuned.items() if not wanted or any(_matches(w, name, own) for w in wanted)}
    sides = [(name, device, wall) for name, own in tuned.items() for device, wall in own.values()]
    if len(sides) < 2:
        remedy = "tune it on each, and join the files with `autotune cache merge`"
        raise InputError(f"comparing needs {model.graph.name} tuned on two devices, and the cache has {held}; {remedy}")

    layers = [layer for layer in model.layer_by_layer.layers if not layer.problem.falls_back]
    times = {}
    for problem in {layer.problem for layer in layers}:
        records = [contents.records.get(Key(d.key, d.core_set, problem.text)) for _, d, _ in sides]
        if all(own and own[0].time_ms for own in records):
            times[problem] = [own[0].time_ms for own in records if own]
    if not times:
        raise InputError(f"the devices have measured no layer of {model.graph.name} in common; finish their tunes")
    columns = []
    for number, (name, device, wall) in enumerate(sides):
        operators: defaultdict[str, float] = defaultdict(float)
        by_name: defaultdict[str, float] = defaultdict(float)
        for layer in (layer for layer in layers if layer.problem in times):
            operators[layer.problem.op] += times[layer.problem][number]
            by_name[layer.name] += times[layer.problem][number]
        columns.append(DeviceTimes(name, device.backend, device.name, wall, dict(operators), dict(by_name)))
    emulated = dict.fromkeys(device.name for _, device, _ in sides if device.caution)
    notices = [f"{name} is OpenCL on the CPU, not a GPU; its times say nothing about a GPU's." for name in emulated]
    shown = {device.key for _, device, _ in sides}
    tunes = (key for key in contents.jobs if key.model == model.digest and shown & {*key.machine.split("+")})
    if len({job.interval_ms for job in filter(None, map(contents.jobs.get, tunes))}) > 1:
        notices.append("The tunes had different --interval settings, so their wall times do not compare fairly.")
    if missing := sum(layer.problem not in times for layer in layers):
        notices.append(f"The tables leave out {counted(missing, 'layer')} that not every device has measured.")
    return side_by_side(model.graph.name, columns, notices)


_Tuned = dict[str, tuple[Device, float | None]]
"""A machine's backends, each with its device and its wall time."""


def _matches(word: str, name: str, own: _Tuned) -> bool:
    texts = (name, *(text for device, _ in own.values() for text in (device.name, device.key)))
    return any(word.strip().lower() in text.lower() for text in texts)


def _tuned_machines(model: Model, contents: Contents) -> dict[str, _Tuned]:
    """By a name that tells them apart. A tune of the CPU alone joins those of the same CPU with a device."""
    keys = {key for key in (*contents.jobs, *contents.plans) if key.model == model.digest}
    # The layers are compared in fp32 on the CPU, so a narrow plan's wall time would not be theirs.
    keys = {key for key in keys if key.precision == "fp32" or len(key.devices) > 1}
    hosts: dict[tuple[str, int], tuple[Device, float | None]] = {}
    beside: defaultdict[tuple[str, int], _Tuned] = defaultdict(dict)
    for key in sorted(keys, key=lambda key: (getattr(contents.jobs.get(key), "date", ""), key)):
        if not (machine := stored_machine(contents, key)):
            continue
        job, plan, host = contents.jobs.get(key), contents.plans.get(key), (machine.cpu.key, key.threads)
        walls = job.report.get("latency_ms", {}) if job else {}
        if key.placement in ("auto", CPU) and key.precision in ("fp32", "fp16"):
            known, wall = hosts.get(host, (machine.cpu, None))
            hosts[host] = machine.cpu.on_cores(plan.cores) if plan else known, walls.get(CPU, wall)
        if device := machine.beside:
            wall = beside[host].get(device.key + device.core_set, (device, None))[1]
            beside[host][device.key + device.core_set] = device, walls.get(device.backend, wall)
    found: dict[str, _Tuned] = {}
    everyone = sorted({*hosts, *beside})
    names = {host: str(contents.devices[host[0]].get("name")) for host in everyone}
    for host in everyone:
        twins = [other for other in everyone if names[other] == names[host]]
        name = names[host] + f" {host[0][4:10]}" * any(other[0] != host[0] for other in twins)
        name += f" ({counted(host[1], 'thread')})" * any(other[1] != host[1] for other in twins)
        own: _Tuned = {CPU: hosts[host]} if host in hosts else {}
        if not beside[host]:
            found[name] = own
        for side in beside[host].values():
            several = f" with {side[0].name} {side[0].core_set}".rstrip() * (len(beside[host]) > 1)
            found[name + several] = own | {side[0].backend: side}
    return found
