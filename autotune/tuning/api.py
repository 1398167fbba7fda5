"""`autotune.tune`: checks a request, finds what is left of it to do, and runs the tuner."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from autotune.backends.cpu.compiler import require_compiler
from autotune.backends.device import description_of
from autotune.backends.machine import Machine
from autotune.backends.opencl.discovery import GPU_DRIVER_HELP
from autotune.cache import Contents, Store
from autotune.custom.source_family import SourceFamily
from autotune.errors import InputError, unknown_name
from autotune.families import all_families
from autotune.families.space import Space
from autotune.families.space_files import read_overrides
from autotune.graph import Graph
from autotune.models import InputShapes, read_model
from autotune.models.ranges import several_sizes
from autotune.models.torch_model import with_torch_options
from autotune.ops import Problem
from autotune.planning.footprint import parse_size
from autotune.planning.planner import Model
from autotune.remote.board import Board, check_runs_on, reach_machine
from autotune.runtime.picker import reload_pickers
from autotune.runtime.sources import Sources
from autotune.selection.lookup import Knowledge
from autotune.tuning.added import (
    Files,
    check_added,
    check_references,
    is_kernel_file,
    load_files,
    named_problem,
    sides_for,
)
from autotune.tuning.budget import Clock, parse_budget
from autotune.tuning.jobs import NOTHING_TO_DO, REPAIRING, JobStatus
from autotune.tuning.lone import lone_model
from autotune.tuning.measure.pacing import parse_interval
from autotune.tuning.report import Progress, Report
from autotune.tuning.samples import Inputs, checked_samples, checked_tolerance, shapes_of, values_digest
from autotune.tuning.series import combined, in_series

DEFAULT_BUDGET = 120.0
SAMPLERS = ("model", "tpe", "random")


def tune(
    model: str | os.PathLike[str] | Graph | Problem | Sequence[Problem] | Any = None,
    device: str = "auto",
    budget: float | str = DEFAULT_BUDGET,
    cache: str | os.PathLike[str] | None = None,
    threads: int | None = None,
    input_shapes: InputShapes | None = None,
    placement: str = "auto",
    *,
    op: str | None = None,
    shape: str | Sequence[Any] | None = None,
    kernel: Files = None,
    example_inputs: Any = None,
    weights: str | os.PathLike[str] | None = None,
    outputs: Sequence[str] | None = None,
    precision: str = "fp32",
    inputs: Inputs | Sequence[Inputs] | None = None,
    tolerance: float | None = None,
    interval: float | str | None = None,
    retune: bool = False,
    shipped: bool = True,
    max_memory: int | str | None = None,
    overlay: str | os.PathLike[str] | None = None,
    spaces: str | os.PathLike[str] | None = None,
    with_scipy: bool = False,
    sampler: str = "model",
    seed: int = 0,
    storage: str | None = None,
    progress: Progress | None = None,
    only_retime: bool = False,
) -> Report:
    """Search the fastest way to run each layer of a zoo model, a file or a torch module, and store it in the cache.

    The same call resumes an interrupted one and does nothing after a finished one; a larger `budget` goes on.
    After a change of driver, compiler or kernel, it times the stored best few again. With an `overlay`, the results go
    there, and `cache` is only read. `only_retime` never searches. `with_scipy` lets scipy compete for sparse
    operators.

    In a model's place, `op` and `shape` name one operator. `kernel` is a kernel's YAML file, or several; alone, it is
    tuned at the sizes that it gives.

    `inputs` are samples to check the plan on. With `precision="fp16"`, OpenCL stores halves, but for the layers
    that would take the outputs' relative error on those samples past `tolerance`.

    With an `interval`, in seconds or as text such as `33ms`, plans are judged at one run in that time, idle in between.

    report = autotune.tune("model.onnx", device="opencl", budget=60, cache="app.atc")
    report.latency_ms["tuned"]
    """
    model, example_inputs, weights = with_torch_options(model, example_inputs, weights), None, None
    if len(several_sizes(input_shapes)) > 1:
        return _tune_sizes(**locals())
    progress = progress or Progress()
    clock, seconds = Clock(progress.started or time.monotonic()), parse_budget(budget)
    limit = None if max_memory is None else parse_size(max_memory)
    interval_ms = 1e3 * parse_interval(interval)
    if sampler not in SAMPLERS:
        raise unknown_name("sampler", sampler, SAMPLERS)
    if is_kernel_file(model) and kernel is None:
        model, kernel = None, model
    files = Sources.of(cache, overlay)
    named = load_files(kernel, files)
    sourced = [family for family in named if isinstance(family, SourceFamily)]
    for family in sourced:
        family.leave_to_caches()
    if model is not None and (op is not None or shape is not None):
        raise InputError("op and shape stand in a model's place; leave out the model, or set its input_shapes")
    model = named_problem(op, shape, named) if model is None else model
    device, placement = sides_for(model, named, device, placement)
    machine = reach_machine(device, threads, placement, progress.note).in_precision(precision)
    tolerance = checked_tolerance(precision, tolerance, bool(machine.opencl) and placement != "cpu")
    given = [inputs] if isinstance(inputs, Mapping) else list(inputs or ())
    overrides = read_overrides(spaces, {key: f.space for key, f in all_families().items()}) if spaces else {}
    if with_scipy:
        overrides.setdefault("cpu/scipy", all_families()["cpu/scipy"].space)
    graph, simplified = read_subject(model, input_shapes or shapes_of(given), outputs)
    samples = checked_samples(graph, given)
    check_runs_on(simplified, machine)
    check_spaces(simplified, machine, overrides, str(spaces))
    check_added(simplified, named, machine, placement)
    overrides = {**{family.key: family.space for family in sourced}, **overrides}
    require_compiler(machine.cpu.target)
    if storage:
        from autotune.tuning.study import open_storage

        open_storage(storage)  # a bad URL is reported before any work
    below, store = Store(files.cache).read_whole() if overlay else Contents(), Store(files.overlay or files.cache)
    contents = below.under(store.open_for_tuning({d.key: description_of(d) for d in machine.devices.values()}))
    notes = [*(machine.notes if isinstance(machine, Board) else ()), *graph.notes]
    notes = with_cautions(notes, machine, placement, on_noise=bool(tolerance and not samples))
    for note in notes:
        progress.note(note)

    precise = (tolerance, values_digest(graph, samples)) if tolerance else None  # other weights may overflow
    knowledge = Knowledge(contents, shipped)
    status = JobStatus.of(
        simplified,
        machine,
        placement,
        knowledge,
        budget=seconds,
        spaces=overrides,
        limits=(limit, precise, interval_ms),
        interval_ms=interval_ms,
        retune=retune,
    )
    if status.is_done:
        progress.note(NOTHING_TO_DO)
        notes.append(NOTHING_TO_DO)
        return status.stored_report(model=graph.name, cache=str(store.path), notes=notes, seconds=clock.elapsed)

    # Only now: a tune with nothing to do should not wait for optuna.
    from threadpoolctl import threadpool_limits

    from autotune.tuning.family_search import SearchSettings
    from autotune.tuning.request import Request
    from autotune.tuning.stages.tuner import Tuner

    job, clock.allowed = status.job, status.seconds_left
    if job.spent_seconds:
        progress.note(f"going on from {job.spent_seconds:.0f} s of earlier tuning")
    if status.repair:
        notes.append(REPAIRING)
        progress.note(notes[-1])
    settings = SearchSettings(sampler, seed + retune * int(time.time()), storage)
    request = Request(
        simplified,
        machine,
        placement,
        store,
        knowledge,
        overrides,
        settings,
        job,
        limit,
        retune,
        files,
        status.repair or only_retime,
        tolerance,
    )
    with clock.phase("whole model"):
        checks = [(x, graph.reference(x)) for x in samples or map(graph.random_inputs, range(3 if tolerance else 1))]
    check_references(graph, checks)
    del graph  # its weights have been folded into others
    try:
        with threadpool_limits(1), clock.phase("other"):  # BLAS threads would spin on while the worker is timing
            report = (tuner := Tuner(request, clock, progress)).run(checks)
    finally:
        reload_pickers()
    store.save(jobs={status.key: status.finished(report, tuner.history, clock.elapsed)})
    return replace(report, seconds=clock.elapsed, phases=dict(clock.phases), notes=[*notes, *report.notes])


def _tune_sizes(
    model: Any, input_shapes: InputShapes, budget: float | str, progress: Progress | None, **settings: Any
) -> Report:
    """Each size gets an equal share of the budget. Times in the report are means over the sizes."""
    progress, seconds, sizes = progress or Progress(), parse_budget(budget), several_sizes(input_shapes)
    progress.started = progress.started or time.monotonic()
    shapes = [
        read_model(model, size, settings["outputs"]).input_shapes for size in sizes
    ]  # a bad size is named before any is tuned

    given = [settings["inputs"]] if isinstance(settings["inputs"], Mapping) else list(settings["inputs"] or ())
    if any(list(shapes_of([x]).values()) not in [list(size.values()) for size in sizes] for x in given):
        raise InputError("a sample has none of the sizes that are tuned; add its shape with --input-shape")

    def one(size: Any, share: float, part: Progress) -> Report:
        settings["inputs"] = [x for x in given if list(shapes_of([x]).values()) == list(size.values())]
        return tune(model, budget=share, input_shapes=size, progress=part, **settings)

    reports = in_series([partial(one, size) for size in sizes], seconds, progress, optional=False)
    report = combined(reports, reports[0].model, mean=True)
    return replace(
        report, sizes=[{"inputs": s, "latency_ms": r.latency_ms} for s, r in zip(shapes, reports, strict=True)]
    )


def read_subject(model: Any, input_shapes: InputShapes | None, outputs: Sequence[str] | None) -> tuple[Graph, Model]:
    problems = [model] if isinstance(model, Problem) else model
    if isinstance(problems, list | tuple) and problems and all(isinstance(problem, Problem) for problem in problems):
        if outputs:
            raise InputError("only a model can be cut at outputs; give --model, or leave out --outputs")
        return lone_model(problems)
    graph = read_model(model, input_shapes, outputs)
    return graph, Model(graph)


def with_cautions(notes: Sequence[str], machine: Machine, placement: str, *, on_noise: bool) -> list[str]:
    found = list(notes)
    if machine.opencl and machine.opencl.is_cpu and placement != "cpu":
        found.insert(0, f"{machine.opencl.name} is OpenCL on the CPU, not a GPU; to tune a GPU, {GPU_DRIVER_HELP}")
    if on_noise:
        found.append("fp16 is checked on random noise, which may hide an overflow; give real samples with --input")
    return found


def check_spaces(model: Model, machine: Machine, overrides: Mapping[str, Space], path: str) -> None:
    """Refuse at once a user's space that cannot be enumerated, or that is empty for every layer."""
    problems = model.network().distinct
    for key, space in overrides.items():
        family = all_families()[key]
        device, served = machine.devices.get(family.backend), list(filter(family.applies, problems))
        if device and served and not sum(len(family.points(problem, device, space)) for problem in served):
            raise InputError(f"{path} leaves {key} no valid configuration for any layer; loosen its constraints")
