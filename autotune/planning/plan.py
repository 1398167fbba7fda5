"""A plan: the decisions for a model, and the steps, transfers and buffer offsets that follow from them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from autotune.backends.device import CPU, Device
from autotune.backends.kernel import Kernel
from autotune.backends.launch import Run, Transfer, Workspace
from autotune.backends.machine import Machine
from autotune.cache import StoredLayer, StoredPlan
from autotune.families import Launch, Pick, families_for
from autotune.families.fingerprint import source_of
from autotune.graph.graph import Cache
from autotune.graph.layers import Layer, Network
from autotune.graph.sites import Fusions
from autotune.graph.view import View
from autotune.ops.arithmetic import reads_bytes
from autotune.ops.dims import FixedSizeError, Scope, most, stage_of
from autotune.ops.operators.loops import loops_of
from autotune.ops.problem import SIZE
from autotune.planning.memory import ALIGNMENT, Lifetime, arena_offsets, open_offsets, shared_slots, threaded_offsets
from autotune.planning.precision import narrowed

StepsOf = Callable[[Pick, int, Layer, Device], Sequence[Run]]


def steps_of(pick: Pick, index: int, layer: Layer, device: Device) -> Sequence[Run]:
    return pick.steps(index, layer, device)


@dataclass(frozen=True)
class Decisions:
    picks: tuple[Pick, ...]
    """The alternative at each of the network's `kernel_sites`."""
    reasons: tuple[str, ...]
    """For each layer, where its pick came from."""
    fusions: Fusions = field(default_factory=Fusions)
    cores: str = ""
    flush_period: int | None = None
    """None is the usual one of its device."""
    in_fp32: frozenset[str] = frozenset()
    """On a device that stores a narrower float, the names of the layers that keep full precision."""


@dataclass(frozen=True)
class Planned:
    network: Network
    machine: Machine
    """With the set of cores to run on."""
    decisions: Decisions
    caution: str = ""
    """Why it is not in the precision that was asked for."""

    def plan(self, runs: StepsOf = steps_of) -> "Plan":
        """Whoever makes many similar plans passes a function that remembers."""
        decisions = self.decisions
        return make_plan(self.network, self.machine, decisions.picks, self.flush_period, decisions.in_fp32, runs)

    @property
    def flush_period(self) -> int:
        if self.decisions.flush_period is not None:
            return self.decisions.flush_period
        devices = self.machine.devices
        return max((devices[pick.backend].flush_period for pick in self.decisions.picks), default=0)

    @property
    def features(self) -> list[str]:
        """The processor's optional instructions that its kernels use."""
        return sorted({name for pick in self.decisions.picks for name in pick.family.features(pick.config)})

    @property
    def formats(self) -> list[str]:
        """What each layer computes in."""
        found = []
        for layer, pick in zip(self.network.layers, self.decisions.picks, strict=True):
            stored = "fp32" if layer.name in self.decisions.in_fp32 else self.machine.devices[pick.backend].precision
            own = pick.family.format_of(pick.config) if stored == "fp32" else stored
            found.append("int8" if reads_bytes(layer.problem) else own)
        return found

    @property
    def is_narrow(self) -> bool:
        """Whether it computes in narrower numbers than the model's own."""
        leaves_cpu = any(pick.backend != CPU for pick in self.decisions.picks)
        is_lossy = any(pick.backend != CPU and pick != pick.plain("lossy") for pick in self.decisions.picks)
        return bool(self.decisions.fusions.formats or (self.machine.narrow and leaves_cpu) or is_lossy)

    @property
    def usual_error(self) -> float:
        """How far its outputs may be from the truth on noise, with all its kernels right."""
        types = (layer.result.dtype for layer in self.network.layers)
        return 0.05 if self.is_narrow or any(dtype.is_narrow_float or dtype.is_byte for dtype in types) else 5e-4

    @property
    def is_stale_beside(self) -> bool:
        """Whether a layer off the CPU was measured with another kernel or driver."""
        pairs = zip(self.decisions.picks, self.decisions.reasons, strict=True)
        return any(pick.backend != CPU and reason == "stale" for pick, reason in pairs)

    @property
    def runs_on_cpu_too(self) -> bool:
        """A user's operator may have no kernel for it."""
        problems = (layer.problem for layer in self.network.layers)
        return all(families_for(problem, CPU) for problem in problems if problem.operator.added)

    def deciding(self, **changes: Any) -> "Planned":
        return replace(self, decisions=replace(self.decisions, **changes))

    def stored(self, weights: str = "") -> StoredPlan:
        network, decisions, layers = self.network, self.decisions, []
        for site, layer, pick in zip(network.kernel_sites, network.layers, decisions.picks, strict=True):
            source = "-" if layer.problem.falls_back else source_of(pick, layer, self.machine.devices[pick.backend])
            layers.append(StoredLayer(pick.family.key, pick.config, source, site))
        return StoredPlan(
            tuple(layers),
            decisions.fusions.declined,
            decisions.cores,
            self.flush_period,
            in_fp32=tuple(index for index, layer in enumerate(network.layers) if layer.name in decisions.in_fp32),
            fusions={site.id: choice for site, choice in network.fusions.items()},
            weights=weights,
        )


@dataclass(frozen=True)
class Plan:
    """Sizes and offsets are in bytes."""

    machine: Machine
    inputs: Mapping[str, View]
    outputs: Mapping[str, View]
    steps: tuple[Run | Transfer, ...]
    arena: Mapping[str, int]
    """The offset of each intermediate buffer on the host."""
    arena_size: int
    slots: Mapping[str, int]
    """The device buffer that holds each buffer."""
    slot_sizes: tuple[int, ...]
    flush_period: int
    axes: Scope | None = None
    """Where its sizes are open. It then has several launches for a layer, of which each run takes one."""
    stages: tuple[tuple[int, int], ...] = ()
    """Each one's first step, and the arena's size in it."""
    caches: tuple[Cache, ...] = ()

    @property
    def launches(self) -> list[Launch]:
        return [step.launch for step in self.steps if isinstance(step, Run)]

    @property
    def scratch(self) -> int:
        """For each thread."""
        return max((launch.scratch_bytes for launch in self.launches), default=0)

    @property
    def kernels(self) -> list[Kernel]:
        return [launch.kernel for launch in self.launches if launch.is_native]


def make_plan(
    network: Network,
    machine: Machine,
    picks: Sequence[Pick],
    flush_period: int = 0,
    in_fp32: Collection[str] = (),
    runs: StepsOf = steps_of,
) -> Plan:
    on_device = [pick.backend != CPU for pick in picks]
    network = narrowed(network, machine.narrow, on_device, in_fp32) if machine.narrow else network
    steps: list[Run | Transfer] = []
    sides: dict[int | str, set[bool]] = {name: {False} for name in network.inputs}  # True for the device's memory
    stages = [0]
    read_sizes = {view.buffer: False for name, view in network.outputs.items() if name.startswith(SIZE)}

    def bring(source: int | str, side: bool) -> None:
        if side not in sides[source]:
            sides[source].add(side)
            steps.append(Transfer(network.made_by(source), to_device=side))

    is_apart = [machine.devices[pick.backend].separate for pick in picks]
    read_on_host = {
        s for layer, apart in zip(network.layers, is_apart, strict=True) if not apart for s in layer.sources
    }
    awaited: list[int] = []  # they come back with the next wait, so that none of them needs one of its own
    for index, (layer, pick) in enumerate(zip(network.layers, picks, strict=True)):
        while awaited and not is_apart[index]:
            bring(awaited.pop(0), False)
        if is_apart[index] and (index in read_on_host or index in network.output_layers):
            awaited.append(index)
        for source in layer.sources:
            bring(source, is_apart[index])
        steps += runs(pick, index, layer, machine.devices[pick.backend])
        sides[index] = {is_apart[index]}
        if layer.result.buffer in read_sizes:
            bring(index, False)
            read_sizes[layer.result.buffer] = True
            stages += [len(steps)] * ([*read_sizes.values(), False].index(False) + 1 - len(stages))
    for index in network.output_layers:
        bring(index, False)

    host, device = (_lifetimes(network, machine, steps, on_host) for on_host in (True, False))
    ends = (*network.inputs.values(), *network.outputs.values())
    bound = {view.buffer for view in ends if not stage_of(*view.shape)}
    host = {name: lifetime for name, lifetime in host.items() if name not in bound}
    for view in (view for view in network.outputs.values() if view.buffer in host):  # copied out after the run
        host[view.buffer] = replace(host[view.buffer], last=len(steps))
    for end, first in loops_of(network.axes).items() if network.axes else ():
        for name, life in host.items():  # every turn reads what was made before the loop
            if life.first < stages[first] <= life.last < stages[end]:
                host[name] = replace(life, last=stages[end] - 1)
    slots, sizes = shared_slots(device)
    sizes = [-(-size // ALIGNMENT) * ALIGNMENT for size in sizes]  # kernels read whole slices and texels
    plan = Plan(machine, network.inputs, network.outputs, tuple(steps), {}, 0, slots, (*sizes,), flush_period)
    if network.axes is None:
        arena, arena_size = (threaded_offsets if machine.cpu.threads > 1 else arena_offsets)(host)
        return replace(plan, arena=arena, arena_size=arena_size)
    _check_stages(network, steps, stages)
    arena, arena_sizes = open_offsets(host, len(stages))
    own = tuple(zip(stages, arena_sizes, strict=True))
    return replace(plan, arena=arena, arena_size=arena_sizes[-1], stages=own, axes=network.axes, caches=network.caches)


def _check_stages(network: Network, steps: Sequence[Run | Transfer], firsts: Sequence[int]) -> None:
    """Until a size is read, the runtime works out every address as if it were 0."""
    for stage, (first, end) in enumerate(pairwise(firsts)):
        for layer in (network.layers[step.layer] for step in steps[first:end] if isinstance(step, Run)):
            for view in (*layer.operands, layer.result):
                if stage_of(view.offset, *view.shape, *view.strides, network.buffer_sizes.get(view.buffer, 0)) > stage:
                    raise FixedSizeError(f"layer {layer.name!r} runs before the place of its tensors is known")


def _lifetimes(
    network: Network, machine: Machine, steps: Sequence[Run | Transfer], on_host: bool
) -> dict[str, Lifetime]:
    lifetimes: dict[str, Lifetime] = {}
    for number, step in enumerate(steps):
        if isinstance(step, Run) and machine.devices[step.launch.backend].separate == on_host:
            continue
        for view in step.launch.arguments if isinstance(step, Run) else (step.view,):
            if isinstance(view, Workspace) or (isinstance(view, View) and view.buffer in network.buffer_sizes):
                known = lifetimes.get(view.buffer) or Lifetime(network.buffer_sizes.get(view.buffer, 0), number, number)
                size = known.size
                if isinstance(step, Run) and (
                    (end := step.launch.end_of(view)) != view.end or isinstance(view, Workspace)
                ):
                    size = most(size, end * view.dtype.bytes)
                lifetimes[view.buffer] = Lifetime(size, known.first, number, stage_of(size))
    return lifetimes
