"""`autotune cache check`: how much of a model a cache covers on a machine, and what it lacks."""

from collections import Counter
from dataclasses import dataclass, replace

from autotune.backends.device import CPU
from autotune.backends.machine import Machine
from autotune.cache import Contents, ModelKey, database
from autotune.cache.binaries import all_binaries
from autotune.cache.bundle import reading_bundle
from autotune.errors import CheckError, InputError
from autotune.planning.coverage import FALLBACK, Coverage, Gap, coverage_of, gaps, useful_budget, was_busy
from autotune.planning.inherited import with_inherited
from autotune.planning.model import Model
from autotune.planning.plan import Planned
from autotune.planning.planner import decide
from autotune.planning.stored import stored_machine
from autotune.runtime.builder import Builder
from autotune.runtime.sources import Sources
from autotune.selection.lookup import Knowledge


@dataclass(frozen=True)
class Checked:
    model: str
    inputs: dict[str, tuple[int, ...]]
    machine: str
    threads: int
    layers: int
    covered: int
    """The layers that run a kernel with a current measurement, or a pin."""
    origins: dict[str, int]
    gaps: list[Gap]
    coverage: Coverage
    useful_budget: float | None
    """As in the report of the model's last tune."""
    busy: bool
    """It has only been tuned beside other programs."""


def check_intact(sources: Sources) -> None:
    """Every checksum, where an application looks only at those of what it loads."""
    try:
        if damaged := all_binaries(sources.cache).count(None):
            raise database.damaged(sources.cache, f"{damaged} of its binaries do not match their checksums")
        if database.is_bundle(sources.cache):
            with reading_bundle(sources.cache) as bundle:
                bundle.check_arrays()
    except InputError as error:
        raise CheckError(str(error)) from None


def tuned_machines(contents: Contents, model: Model) -> list[tuple[Machine, str]]:
    """Each machine that anything was tuned on, with the placement that was asked for. Where this model was
    tuned, only its own precisions count."""

    def place(key: ModelKey) -> object:
        return key.devices, key.threads, key.placement

    own = [key for key in contents.jobs if key.model == model.digest]
    others = [key for key in contents.jobs if place(key) not in map(place, own)]
    keys = sorted({ModelKey("", *key[1:]) for key in (*own, *others)})
    return [(machine, key.placement) for key in keys if (machine := stored_machine(contents, key))]


def check_model(model: Model, machine: Machine, side: str, knowledge: Knowledge, sources: Sources) -> Checked:
    planned = decide(model, machine, side, knowledge)
    found = gaps(planned, knowledge)
    if planned.caution:
        found.append(Gap("", CPU, 0, "default", planned.caution))
    elif machine.beside and side != CPU and machine.beside.key not in knowledge.contents.links:
        found.append(Gap("", machine.beside.backend, 0, "default", "this device is not in the cache"))
    elif (
        machine.beside
        and side != CPU
        and model.key(machine, side) not in with_inherited(knowledge.contents, model).plans
    ):
        found.append(Gap("", machine.beside.backend, 0, "default", "the model is not tuned on this device"))
    if sources.brings_code and not found:
        found = _without_code(planned, sources)
    coverage = coverage_of(model, planned, knowledge)
    layers = sum(row["layers"] for row in coverage.values())
    name = " and ".join(device.name for device in machine.devices.values())
    name += f" at precision {machine.precision}" * (machine.precision != "fp32")
    return Checked(
        model=model.graph.name,
        inputs=model.graph.input_shapes,
        machine=name,
        threads=machine.cpu.threads,
        layers=layers,
        covered=layers - coverage[FALLBACK]["layers"] - sum(gap.layers for gap in found),
        origins=dict(Counter(planned.decisions.reasons)),
        gaps=found,
        coverage=coverage,
        useful_budget=useful_budget(model, planned, knowledge),
        busy=was_busy(model, planned, knowledge),
    )


def _without_code(planned: Planned, sources: Sources) -> list[Gap]:
    """A bundle's promise is a start with no compiler."""
    cpu, launches = replace(planned.machine.cpu, driver=""), planned.plan().launches
    kernels = {launch.kernel for launch in launches if launch.kernel.backend == CPU and launch.is_native}
    names = {kernel: {kernel.symbol, kernel.released_symbol} for kernel in kernels}
    # The bundle as its own overlay keeps this machine's built kernels out of the search.
    builder = Builder(planned.machine, replace(sources, overlay=sources.overlay or sources.cache))
    held = {symbol for binary in builder.stored(cpu, set().union(*names.values())) for symbol in binary.symbols}
    absent = {kernel for kernel in kernels if held.isdisjoint(names[kernel])}
    pairs = zip(planned.network.layers, launches, strict=True)
    lacking = Counter(layer.problem.text for layer, launch in pairs if launch.kernel in absent)
    return [Gap(text, CPU, count, "exact", "the bundle has no code for it") for text, count in lacking.items()]
