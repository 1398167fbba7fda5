"""Which plans a library carries: those of the cache's devices, and baselines for every other processor."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

from autotune.backends.backend import backend_named, backend_names
from autotune.backends.cpu.device import CpuDevice
from autotune.backends.device import CPU
from autotune.backends.machine import Machine, find_machine
from autotune.backends.opencl.device import OPENCL, OpenclDevice
from autotune.backends.opencl.stand_ins import machine_like
from autotune.backends.opencl.vendors import Traits
from autotune.bundles.sizes import Sized
from autotune.cache import Contents
from autotune.errors import InputError, unknown_name
from autotune.families import Pick, families_for
from autotune.families.catalogue import lowest_estimate
from autotune.families.python import PythonFamily
from autotune.ops import Problem
from autotune.ops.dims import FixedSizeError
from autotune.ops.formats import FORMATS
from autotune.ops.limits import refusal
from autotune.ops.shapes import volume
from autotune.planning.binding import flatten
from autotune.planning.model import Model
from autotune.planning.open_plans import plan_open
from autotune.planning.plan import Planned
from autotune.planning.planner import decide
from autotune.planning.stored import stored_device, stored_machine
from autotune.remote.address import is_remote
from autotune.remote.board import reach_machine
from autotune.selection.lookup import Knowledge
from autotune.selection.plan_keys import check_placement

PORTABLE = "generic"
ARCHITECTURES = {"avx512": "x86_64", "avx2": "x86_64", "neon": "aarch64"}
"""Of each instruction set that is not portable."""
BASELINE_THREADS = 4
_USUAL = (("avx2", ()), ("avx2", ("vnni",)), ("neon", ()), ("neon", ("dotprod",)))
_MEASURED = ("exact", "stale")


@dataclass(frozen=True)
class Carried:
    planned: Planned
    is_baseline: bool = False
    opened: Planned | None = None
    """In a library for all sizes, what runs. `planned` is then its plan at the largest that was tuned."""

    @property
    def running(self) -> Planned:
        return self.opened or self.planned

    @property
    def cpu(self) -> CpuDevice:
        return self.planned.machine.cpu

    @property
    def uses_opencl(self) -> bool:
        return any(pick.backend == OPENCL for pick in self.planned.decisions.picks)

    @property
    def vendor(self) -> Traits | None:
        """Of a plan that is for any of a vendor's GPUs."""
        device = self.planned.machine.beside
        return device.traits if isinstance(device, OpenclDevice) and device.is_stand_in else None

    @property
    def precision(self) -> str:
        return self.planned.machine.precision if self.planned.is_narrow else "fp32"

    @property
    def tuned_layers(self) -> int:
        return sum(reason in _MEASURED for reason in self.planned.decisions.reasons)

    @property
    def name(self) -> str:
        if self.is_baseline:
            return " ".join((self.cpu.instruction_set, *self.running.features, "baseline"))
        opencl, formats = self.planned.machine.beside, [name for name in FORMATS if name in self.planned.formats]
        narrow = f" in {' and '.join(formats)}" if self.planned.is_narrow and formats else ""
        if opencl and self.vendor:
            return f"{self.vendor.name} GPUs like {opencl.name}{narrow}"
        return self.cpu.name + (f" + {opencl.name}" if opencl and self.uses_opencl else "") + narrow


def carried_plans(
    model: Model,
    knowledge: Knowledge,
    devices: Sequence[str],
    placement: str,
    precision: str,
    architecture: str,
    like: Sequence[str] = (),
) -> list[Carried]:
    """`devices` are keys or names in the cache; none means all that know this model. `architecture` is the one that
    the library is built for first. `like` names GPUs that are not attached."""
    check_placement(placement, "auto")
    for name, other in product((placement, *devices), map(backend_named, backend_names())):
        if not other.is_native and re.split("[:-]", name.strip().lower())[0] in (other.name, *other.aliases):
            remedy = "tune and export with cpu or opencl"
            raise InputError(f"a C library cannot run layers in {other.name} ({name}); {remedy}")
    here = find_machine(CPU).in_precision(precision)
    chosen = {key for text in devices for key in _device_keys(knowledge.contents, text)}
    found: dict[object, Carried] = {}
    machines = _machines(model, knowledge.contents, chosen, placement)
    # For each machine the first counts: that in the precision which is asked for, and fp32 last.
    for machine, side in sorted(machines, key=lambda e: (e[0].precision != precision, e[0].precision == "fp32")):
        is_allowed = machine.precision in ("fp32", precision) or precision == "auto"
        if (machine.beside and machine.beside.backend != OPENCL) or not is_allowed:
            continue
        is_as_tuned = machine.beside and precision != "auto"  # fp16 beside the CPU would run unchecked
        plan = Carried(decide(model, machine if is_as_tuned else machine.in_precision(precision), side, knowledge))
        beside = machine.beside.key if machine.beside and plan.uses_opencl else None
        if chosen or plan.tuned_layers or side == OPENCL:
            found.setdefault((machine.cpu.key, machine.cpu.threads, beside), plan)
    plans = [*found.values(), *_stand_ins(model, knowledge, like, placement, precision)]
    if placement == OPENCL and not any(plan.uses_opencl for plan in plans):
        if chosen:
            raise InputError("placement opencl needs an OpenCL device; name one of the cache's with --device")
        plans.append(Carried(decide(model, find_machine(OPENCL).in_precision(precision), OPENCL, knowledge)))
    if not any(not plan.uses_opencl for plan in plans) and here.cpu.target.startswith(architecture):
        plans.append(Carried(decide(model, here, CPU, knowledge)))
    for pick in (pick for plan in plans for pick in plan.planned.decisions.picks):
        if isinstance(pick.family, PythonFamily):
            raise InputError(f"a C library cannot run {pick.family}, which is Python code; pin another family")
        if pick.family.added:
            raise InputError(f"a C library holds only built-in kernels, and not {pick.family}; pin another family")
    return plans + list(_baselines(model, knowledge, plans, architecture))


def _stand_ins(
    model: Model, knowledge: Knowledge, like: Sequence[str], placement: str, precision: str
) -> list[Carried]:
    machines = dict.fromkeys(machine_like(name, placement).in_precision(precision) for name in like)
    return [Carried(decide(model, machine, OPENCL, knowledge)) for machine in machines]


def opened_plans(sized: Sized, carry: Callable[[Model], list[Carried]], knowledge: Knowledge) -> list[Carried]:
    """Each with the kernels that its devices have at the other sizes too. Raises FixedSizeError."""

    def place(plan: Carried) -> object:
        return plan.cpu.key, plan.cpu.threads, plan.uses_opencl and plan.planned.machine.devices[OPENCL].key

    digests = {key.model for key in knowledge.contents.plans}
    models = sorted(sized.models, key=lambda model: volume(model.graph.input_shapes))
    *smaller, largest = map(carry, [model for model in models if model.digest in digests] or models[-1:])
    others, model, plans = [plan for own in smaller for plan in own if not plan.is_baseline], None, []
    for plan in largest:
        anchors = [other.planned for other in others if place(other) == place(plan) and not plan.is_baseline]
        model, axes = sized.open(model, is_native=True)
        opened = plan_open(model, axes, [*anchors, plan.planned], knowledge, caches=False)
        flatten(opened.plan(), opened.network.constants)
        if cause := refusal(model.graph.input_shapes, axes.guards, sized.sizes[0]):
            raise FixedSizeError(f"its plan for the others does not serve the first size ({cause})")
        plans.append(replace(plan, opened=opened))
    return plans


def _device_keys(contents: Contents, text: str) -> list[str]:
    """By address, key, backend or name, or else by a part of a key or a name."""
    if is_remote(text):
        if (key := reach_machine(text, None, CPU).cpu.key) not in contents.devices:
            raise InputError(f"the cache does not know {text}; tune on it first")
        return [key]
    names = {key: str(description.get("name", "")) for key, description in contents.devices.items()}
    wanted = text.strip().lower()
    keys = [key for key, name in names.items() if wanted in (key, key.partition("-")[0], name.lower())]
    keys = keys or [key for key, name in names.items() if wanted and (key.startswith(wanted) or wanted in name.lower())]
    if keys or wanted in ("auto", CPU):
        return keys
    if not names:
        raise InputError(f"the cache has no device {text!r}, nor any other; tune first, or leave out --device")
    raise unknown_name("device", text, {*names, *names.values()})


def _machines(model: Model, contents: Contents, chosen: set[str], placement: str) -> Iterator[tuple[Machine, str]]:
    """Each machine with the side to plan for, and then its CPU alone, for when the device is missing."""
    # A device with no plan of this model may have tuned its layers in another, as when --outputs cuts a model.
    own = sorted(key for key in contents.plans if key.model == model.digest)
    keys = own + sorted(key for key in contents.plans if all(key.machine != held.machine for held in own))
    sides: dict[tuple[str, int], tuple[Machine, set[str]]] = {}
    for key in keys:
        if machine := stored_machine(contents, key):
            sides.setdefault((key.machine, key.threads), (machine, set()))[1].add(key.placement)
    for cpu in (stored_device(contents, name) for name in contents.devices):  # an interrupted tune leaves no plan
        if isinstance(cpu, CpuDevice) and not any(cpu.key in held for held, _ in sides):
            sides[cpu.key, cpu.threads] = Machine(cpu), {CPU}
    for machine, stored in sides.values():
        if chosen and chosen.isdisjoint(device.key for device in machine.devices.values()):
            continue
        if machine.beside and placement != CPU:
            yield machine, placement if "auto" in stored else OPENCL
        yield Machine(machine.cpu), CPU


def _baselines(model: Model, knowledge: Knowledge, plans: Sequence[Carried], architecture: str) -> Iterator[Carried]:
    """The portable one, and the usual instructions of each architecture where no other plan has just those."""
    held = {(plan.cpu.instruction_set, tuple(plan.planned.features)) for plan in plans if not plan.uses_opencl}
    architectures = {architecture, *(ARCHITECTURES.get(plan.cpu.instruction_set) for plan in plans)}
    usual = [(name, features) for name, features in _USUAL if ARCHITECTURES[name] in architectures]
    threads = max([BASELINE_THREADS, *(plan.cpu.threads for plan in plans)])
    has_bytes = any(node.problem.dtype.is_byte for node in model.graph.nodes)
    for name, features in (*usual, (PORTABLE, ())):
        if (name, features) in held or (features and not has_bytes):
            continue
        cpu = CpuDevice.baseline(name, threads, features)
        planned = decide(model, Machine(cpu), CPU, knowledge)
        picks, layers = planned.decisions.picks, planned.network.layers
        if name == PORTABLE or any(ARCHITECTURES.get(other) == ARCHITECTURES[name] for other, _ in held):
            picks = tuple(_lean(pick, layer.problem, cpu) for pick, layer in zip(picks, layers, strict=True))
        decisions = replace(planned.decisions, picks=picks, reasons=("default",) * len(picks))
        if (planned := replace(planned, decisions=decisions)).features == list(features):
            yield Carried(planned, is_baseline=True)


@cache
def _lean(pick: Pick, problem: Problem, cpu: CpuDevice) -> Pick:
    """A plan that will seldom run should not fill the file with Winograd's weights, which are four times the size."""
    offers = filter(None, (lowest_estimate(family, problem, cpu) for family in families_for(problem, CPU)))
    picks = [pick, *(other for _, other in sorted(offers, key=lambda offer: offer[0]))]
    floats = [other.family.weight_floats(problem, other.config) for other in picks]
    return next(other for other, size in zip(picks, floats, strict=True) if size <= 1.5 * min(floats))
