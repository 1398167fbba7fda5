"""What a fleet is asked to tune, checked before any worker hears of it."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from autotune.backends.device import CPU, OPENCL, TORCH
from autotune.backends.machine import PRECISIONS, Machine, check_threads
from autotune.errors import InputError, unknown_name
from autotune.families import all_families
from autotune.families.space_files import read_overrides
from autotune.fleet.orders import Settings, Source
from autotune.models import ZOO, InputShapes
from autotune.models.ranges import several_sizes
from autotune.ops import Array, Problem, format_shape
from autotune.planning.footprint import parse_size
from autotune.planning.planner import Model
from autotune.runtime.sources import Sources
from autotune.selection.plan_keys import check_placement
from autotune.tuning.api import SAMPLERS, read_subject
from autotune.tuning.budget import parse_budget
from autotune.tuning.family_search import SearchSettings
from autotune.tuning.measure.pacing import parse_interval
from autotune.tuning.samples import Inputs, checked_samples, checked_tolerance, shapes_of, values_digest


@dataclass(frozen=True, eq=False)
class Subject:
    """A model at one size, or operators by themselves."""

    name: str
    source: Source
    model: Model
    samples: Sequence[Mapping[str, Array]]
    notes: Sequence[str]
    precise: tuple[float, str] | None
    """In fp16, the tolerance and a digest of the values."""


@dataclass(frozen=True)
class FleetRequest:
    subjects: Sequence[Subject]
    settings: Settings
    budget: float
    files: Sources
    retune: bool = False
    backend: str = CPU
    """What a worker must have to take part."""

    def part_of(self, machine: Machine) -> Machine | None:
        return self.settings.narrowed(machine) if self.backend in machine.devices else None


def checked_request(
    models: Sequence[Any],
    *,
    budget: float | str,
    device: str = "auto",
    placement: str = "auto",
    cache: str | None = None,
    overlay: str | None = None,
    threads: int | None = None,
    input_shapes: InputShapes | None = None,
    outputs: Sequence[str] | None = None,
    precision: str = "fp32",
    inputs: Sequence[Inputs] = (),
    tolerance: float | None = None,
    interval: str | None = None,
    retune: bool = False,
    shipped: bool = True,
    max_memory: str | None = None,
    spaces: str | None = None,
    with_scipy: bool = False,
    sampler: str = "model",
    seed: int = 0,
) -> FleetRequest:
    """From the options of `autotune tune`. `device` selects among the workers."""
    seconds = parse_budget(budget)
    if device not in ("auto", CPU, OPENCL, TORCH):
        raise InputError(f"in a fleet, give {device} to `autotune worker`; here --device is cpu, opencl or torch")
    for what, name, known in (("sampler", sampler, SAMPLERS), ("precision", precision, PRECISIONS)):
        if name not in known:
            raise unknown_name(what, name, known)
    check_threads(threads)
    backend = check_placement(placement, device)
    backend = backend if backend != "auto" else OPENCL if precision == "fp16" else CPU
    placement = CPU if device == CPU else placement
    tolerance = checked_tolerance(precision, tolerance, backend == OPENCL and placement != CPU)
    overrides = read_overrides(spaces, {key: f.space for key, f in all_families().items()}) if spaces else {}
    if with_scipy:
        overrides.setdefault("cpu/scipy", all_families()["cpu/scipy"].space)
    settings = Settings(
        placement,
        threads,
        precision,
        tolerance,
        None if max_memory is None else parse_size(max_memory),
        1e3 * parse_interval(interval),
        overrides,
        SearchSettings(sampler, seed + retune * int(time.time())),
        shipped,
    )
    sizes, subjects = several_sizes(input_shapes), dict[str, Subject]()
    if inputs and len(sizes) > 1:
        raise InputError("a fleet takes samples of one size; tune each size by itself, or leave out --input")
    for model in models:
        for size in sizes:
            subject = _read(model, size or shapes_of(inputs), outputs, inputs, tolerance, len(sizes) > 1)
            subjects.setdefault(subject.model.digest, subject)  # those that differ only in weights have one plan
    return FleetRequest(list(subjects.values()), settings, seconds, Sources.of(cache, overlay), retune, backend)


def _read(
    given: Any,
    size: InputShapes | None,
    outputs: Sequence[str] | None,
    inputs: Sequence[Inputs],
    tolerance: float | None,
    name_size: bool,
) -> Subject:
    graph, model = read_subject(given, size, outputs)
    samples = checked_samples(graph, inputs)
    name = graph.name + f" at {', '.join(map(format_shape, graph.input_shapes.values()))}" * name_size
    source: Source = (replace(graph, head=None), None, None)
    if isinstance(given, Problem) or given in ZOO:
        source = ([given] if isinstance(given, Problem) else given, size, outputs)
    precise = (tolerance, values_digest(graph, samples)) if tolerance else None
    return Subject(name, source, model, samples, graph.notes, precise)
