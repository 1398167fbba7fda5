"""What a fleet is asked to tune, checked before any worker hears of it."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from uuid import uuid4

from autotune.backends.backend import backend_named, backend_names
from autotune.backends.device import CPU
from autotune.backends.machine import Machine, check_threads
from autotune.errors import InputError
from autotune.fleet.orders import Source
from autotune.graph import Graph
from autotune.models import ZOO, InputShapes
from autotune.models.ranges import several_sizes
from autotune.ops import Array, Problem, format_shape
from autotune.ops.formats import NO_FORMAT_ALONE
from autotune.planning.model import Model
from autotune.runtime.sources import Sources
from autotune.selection.plan_keys import check_placement
from autotune.tuning.api import read_graph, read_subject
from autotune.tuning.samples import Inputs, checked_samples, checked_tolerance, values_digest
from autotune.tuning.settings import Settings, checked_settings


@dataclass(eq=False)
class Subject:
    """A model at one size, or operators by themselves."""

    name: str
    source: Source
    read: Graph | Model
    samples: Sequence[Mapping[str, Array]]
    notes: Sequence[str]
    values_digest: str
    work: float
    """Its operations, which tell roughly how long refining it takes."""
    name_in_orders: str = field(default_factory=lambda: uuid4().hex)

    @property
    def model(self) -> Model:
        """Simplified on first use, so that workers can start on one model while the next is."""
        if isinstance(self.read, Graph):
            self.read = Model(self.read)
        return self.read


@dataclass(frozen=True)
class FleetRequest:
    subjects: Sequence[Subject]
    settings: Settings
    files: Sources
    backend: str = CPU
    """What a worker must have to take part."""

    def part_of(self, machine: Machine) -> Machine | None:
        return narrowed(machine, self.settings) if self.backend in machine.devices else None


def narrowed(machine: Machine, settings: Settings) -> Machine:
    """The part of a worker's machine that is to be used."""
    cpu = replace(machine.cpu, threads=min(settings.threads or machine.cpu.threads, machine.cpu.threads))
    machine = replace(machine, beside=None) if settings.placement == CPU else machine
    return replace(machine, cpu=cpu).in_precision(settings.precision)


def checked_request(
    models: Sequence[Any],
    *,
    device: str = "auto",
    cache: str | None = None,
    overlay: str | None = None,
    input_shapes: InputShapes | None = None,
    outputs: Sequence[str] | None = None,
    inputs: Sequence[Inputs] = (),
    **options: Any,
) -> FleetRequest:
    """From the options of `autotune tune`. `device` selects among the workers."""
    settings, sizes = checked_settings(**options), several_sizes(input_shapes)
    if device not in ("auto", *backend_names()):
        names = " or ".join(backend_names())
        raise InputError(f"in a fleet, give {device} to `autotune worker`; here --device is {names}")
    if inputs and len(sizes) > 1:
        raise InputError("a fleet takes samples of one size; tune each size by itself, or leave out --input")
    check_threads(settings.threads)
    backend = check_placement(settings.placement, device)
    able = [name for name in backend_names() if settings.precision in backend_named(name).precisions]
    backend = able[0] if backend == "auto" and settings.precision == "fp16" else CPU if backend == "auto" else backend
    placement = CPU if device == CPU else settings.placement
    tolerance = checked_tolerance(settings.precision, settings.tolerance)
    if tolerance and backend == CPU and all(isinstance(given, Problem) for given in models):
        raise InputError(NO_FORMAT_ALONE)
    subjects, narrow = list[Subject](), dict[str, Subject]()
    for given, size in itertools.product(models, sizes):
        read: Graph | Model
        if isinstance(given, Problem):
            graph, read = read_subject(given, size, outputs, inputs)
        else:
            graph = read = read_graph(given, size, outputs, inputs)
        samples = checked_samples(graph, inputs)
        name = graph.name + f" at {', '.join(map(format_shape, graph.input_shapes.values()))}" * (len(sizes) > 1)
        source: Source = (replace(graph, head=None), None, None)
        if isinstance(given, Problem) or given in ZOO:
            source = ([given] if isinstance(given, Problem) else given, graph.input_shapes if inputs else size, outputs)
        values, work = values_digest(graph, samples, tolerance), sum(node.problem.flops for node in graph.nodes)
        subjects.append(subject := Subject(name, source, read, samples, graph.notes, values, work))
        first = narrow.setdefault(subject.model.digest, subject) if tolerance else subject
        if first is not subject and first.model.checksum != subject.model.checksum:
            cause = f"{first.name} and {name} differ only in their weights, and a cache holds one narrow plan for both"
            raise InputError(f"{cause}; tune each into a cache of its own")
    settings = replace(settings, placement=placement, tolerance=tolerance)
    return FleetRequest(subjects, settings, Sources.of(cache, overlay), backend)
